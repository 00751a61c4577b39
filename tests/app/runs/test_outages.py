"""A run that has paid for work outlasts its provider's bad minutes."""

import asyncio
import time
from datetime import datetime

import pytest

from tests.support import clock
from tests.support.bank import BANK
from tests.support.client import eventually
from tests.support.scripted_model import (
    HANG_UP,
    TIME_FLIES,
    Reply,
    calls,
    chunk,
    dispatches,
    ending,
    every_time,
    refuses,
    says,
    times_out,
)
from tests.support.tools import with_tools

pytestmark = pytest.mark.databases

PATIENT = {"retries": 2, "backoff": 0.01, "timeout": clock.LIMIT}
HICCUPS = {
    "503 for a while": [refuses(503)] * 3,
    "408, 524 and 529": [refuses(408), refuses(524), refuses(529)],
    "dropped": [Reply([chunk(content="Half"), 0.1, HANG_UP])],
    "stalled": [Reply([chunk(content="Half"), TIME_FLIES])],
    "empty": [Reply(ending())],
}


def waits_of(run):
    return [event for event in run.of("turn.delta", text="") if "waiting" in event]


def timed(reply, times):
    return lambda call: times.append(time.time()) or reply


@pytest.fixture
async def ada(start):
    return (await start(on_model=PATIENT, limits={"stream_after_seconds": 600})).client()


@pytest.mark.parametrize("hiccup", HICCUPS)
async def test_the_leaders_last_call_is_waited_for_and_half_a_reply_is_replaced(ada, model, hiccup):
    model.script(dispatches(writer="Draft"), *HICCUPS[hiccup], says("42"), writer=says("Text"))
    run = await ada.start("writer")
    done = await run.outcome()
    last = done["turns"][-1]
    assert (done["final"], run.streamed(last), len(waits_of(run))) == ("42", "42", len(HICCUPS[hiccup]))
    assert last["attempt"] == (2 if hiccup in ("dropped", "stalled") else 1)
    assert model.calls[-1].messages == model.calls_of("leader")[1].messages
    assert "Half" not in str(await run.team.messages("main-agent"))


async def test_no_turn_calls_a_model_before_its_retry_after_has_passed(start, model):
    ada = (await start(specialists="abc", on_model=PATIENT, limits={"turns_per_caller": 1})).client()
    times = []
    model.script(dispatches(a="1", b="2", c="3"), says("42"), a=refuses(429, retry_after="1"))
    model.script_by_rule(**dict.fromkeys("abc", timed(says("Text"), times)))
    run = await ada.start(*"abc")
    assert ((await run.outcome())["final"], len(times)) == ("42", 3)
    [retry_at] = {datetime.fromisoformat(event["waiting"]["retry_at"]).timestamp() for event in waits_of(run)}
    assert (min(times) >= retry_at - 0.01, "HTTP 429" in waits_of(run)[0]["waiting"]["reason"]) == (True, True)


async def test_a_long_wait_leaves_the_process_and_the_thread_and_outlasts_a_kill(configure, spawn, model):
    configure(on_model=PATIENT, limits={"turns_per_caller": 1})
    times = []
    model.script(dispatches(writer="Draft"), refuses(429, retry_after="100"), says("Aside"), writer=says("Text"))
    gateway = await spawn()
    run = await gateway.client().start("writer")
    retry_at = (await run.until("turn.delta", text=""))["waiting"]["retry_at"]
    waiting = await run.get()
    assert (waiting["status"], waiting["turns"][-1]["waiting"]["retry_at"]) == ("running", retry_at)

    async def holds_no_slot():
        return "muster_work_in_flight 0.0" in (await gateway.client("ops").get("/metrics")).text

    await eventually(holds_no_slot)
    assert (await run.team.turn("main-agent", "Something else?")).text == "Aside"
    await gateway.crash()
    clock.advance(100 - clock.LIMIT - 2)
    model.script_by_rule(leader=timed(says("42"), times))
    run.client = (await spawn()).client()
    assert (await run.outcome())["final"] == "42"
    assert times[0] >= datetime.fromisoformat(retry_at).timestamp()
    assert "answering now:\nWhy?" in model.calls[-1].messages[-1]["content"]


async def test_a_run_can_be_cancelled_as_it_waits(ada, model):
    model.script(dispatches(writer="Draft"), writer=refuses(429, retry_after="60"))
    run = await ada.start("writer")
    await run.until("turn.delta", text="")
    await asyncio.sleep(0.2)
    assert [turn["status"] for turn in (await run.cancel())["turns"]] == ["succeeded", "cancelled"]
    assert len(await run.team.notices("main-agent", "failure")) == 1


async def test_a_fallback_is_tried_before_any_wait(start, model):
    config = with_tools([], writer=[], first=[], second=[])
    config["agents"][2]["model"] = "second"
    config["agents"].append({"name": "chain", "kind": "fallback", "backends": ["first", "second"]})
    ada = (await start(**config, on_model=PATIENT)).client()
    model.script(
        writer=says("Text"), first=[refuses(503), refuses(503), says("Back")], second=[says("B"), refuses(500)]
    )
    run = await ada.start(strategy="sequential", order=["writer", "chain", "chain"])
    assert [turn["text"] for turn in (await run.outcome())["turns"]] == ["Text", "B", "Back"]
    assert ([call.agent for call in model.calls[1:]], len(waits_of(run))) == (["first", "second"] * 2 + ["first"], 1)


@pytest.mark.parametrize(
    ("config", "fields", "replies"),
    [
        ({"on_model": {"retries": 0}}, {}, [refuses(503)]),
        ({}, {}, [refuses(429, retry_after="601")]),
        ({}, {"budget": {"max_seconds": 50}}, [refuses(429, retry_after="60")]),
        ({}, {}, [refuses(429, code="insufficient_quota")]),
        ({}, {}, [Reply(ending())] * 3),
        ({"limits": {"provider_wait_seconds": 0.5}}, {}, [every_time(refuses(503))]),
    ],
    ids=["no retries", "too long", "past the budget", "no balance", "always empty", "never back"],
)
async def test_where_waiting_cannot_help_the_run_fails(start, model, config, fields, replies):
    ada = (await start(**{"on_model": PATIENT} | config)).client()
    model.script(dispatches(writer="Draft"), *replies, writer=says("Text"))
    done = await (await ada.start("writer", **fields)).outcome()
    assert (done["status"], done["error"], done["final"]) == ("failed", "upstream error", None)


async def test_a_run_that_has_paid_for_nothing_and_a_single_turn_only_retry_quickly(ada, model):
    model.script(*[refuses(503)] * 3, writer=[refuses(529), times_out(), refuses(408)])
    run = await ada.start("writer")
    assert ((await run.outcome())["status"], waits_of(run)) == ("failed", [])
    assert (await run.team.refusal("writer"))[0] == 502


async def test_a_call_that_has_no_budget_to_wait_still_gets_its_quick_retries(ada, model):
    model.script(dispatches(writer="Draft"), refuses(503), says("42"))
    assert (await (await ada.start("writer", budget={"max_tokens": 15})).outcome())["final"] == "42"


async def test_while_a_task_waits_the_next_on_its_thread_sees_its_tool_calls(start, model):
    ada = (await start(on_model=PATIENT | {"backoff": 60}, **with_tools([BANK], clerk=["bank"]))).client()
    model.script(calls("agent_orchestration", {"dispatches": [["clerk", "Refund A1"], ["clerk", "Refund B2"]]}))
    model.script(clerk=[calls("bank__refund", {}), refuses(503), says("B2 is done")])
    run = await ada.start("clerk")
    await run.until("turn.finished", agent="clerk")
    assert "refund is done" in model.calls[-1].text
    [wait] = waits_of(run)
    turn = f"/api/threads/{run.team.threads['clerk']}/runs/{wait['turn_id']}"
    assert (await ada.post(f"{turn}/cancel")).status_code == 409
    await run.cancel()
    assert (await run.team.contents("clerk")).count("refund is done") == 1


async def test_tasks_that_share_a_thread_and_a_budget_go_on_after_a_kill(configure, spawn, model):
    configure(on_model={"retries": 2, "backoff": 2})
    plan = {"dispatches": [["writer", "One"], ["writer", "Two"], ["researcher", "Dig"]]}
    dear = Reply([chunk(content="Facts"), *ending(usage={"prompt_tokens": 400, "completion_tokens": 50})])
    model.script(calls("agent_orchestration", plan), says("42"), researcher=dear)
    model.script(writer=[refuses(503), says("Lost", after=asyncio.Event()), says("A"), says("B")])
    gateway = await spawn()
    run = await gateway.client().start("writer", "researcher", budget={"max_tokens": 1000})
    await run.until("turn.finished", agent="researcher")
    await model.called("writer", 2)
    await gateway.crash()
    run.client = (await spawn()).client()
    assert (await run.outcome())["final"] == "42"
