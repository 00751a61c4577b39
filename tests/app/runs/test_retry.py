"""A retry pays only for what the failed run had not finished."""

import asyncio
import json

import pytest

from tests.support.bank import BANK, ledger
from tests.support.client import LEADER, eventually
from tests.support.scripted_model import calls, dispatches, dispatches_in_text, refuses, says
from tests.support.tools import results_in, uses, with_tools

pytestmark = pytest.mark.databases


@pytest.mark.contract
async def test_only_the_failed_call_is_made_and_billed_again(ada, model):
    model.script(dispatches_in_text(researcher="Dig", writer="Draft"), refuses(401), says("42"))
    model.script(researcher=says("Facts"), writer=says("Text"))
    failed = await ada.start("researcher", "writer", metadata={"ticket": "17"})
    first = await failed.outcome()
    retry = await failed.retry()
    done = await retry.outcome()
    assert (done["final"], done["retry_of"], done["usage"]["total"]["total_tokens"]) == ("42", failed.id, 15)
    assert [turn.get("reused", False) for turn in done["turns"]] == [True, True, True, False]
    assert [done[name] for name in ("conversation_id", "metadata", "plan")] == [
        first[name] for name in ("conversation_id", "metadata", "plan")
    ]
    assert retry.streamed(done["turns"][1]) == "Facts"
    assert [len(await retry.team.notices("writer", kind)) for kind in ("request", "dispatch", "result")] == [1, 1, 1]
    assert (await ada.ok("GET", "/api/usage"))["total"]["total_tokens"] == 60


async def test_only_a_failed_or_cancelled_run_is_retried_and_only_once(gateway, ada, model):
    model.script(refuses(401), says("42"))
    failed = await ada.start("writer")
    await failed.outcome()
    assert (await gateway.client("bob").post(f"{failed.path}/retry")).status_code == 404
    assert (await ada.post(f"{failed.path}/retry", json={"budjet": {}})).status_code == 400
    assert (await ada.post(f"{failed.path}/retry", json={"model": "ghost"})).json()["error"] == "unknown model"
    retries = await asyncio.gather(*(failed.retry(model="second") for _ in range(4)))
    assert ({each.id for each in retries}, (await retries[0].outcome())["final"]) == ({(await failed.retry()).id}, "42")
    assert (model.calls[-1].body["model"], await failed.team.contents(LEADER)) == ("second", ["Why?", "42"])
    assert (await ada.post(f"{retries[0].path}/retry")).status_code == 409


@pytest.mark.parametrize("strategy", ["leader", "sequential"])
async def test_tool_calls_are_reused_or_keep_their_keys(start, model, strategy):
    ada = (await start(**with_tools([BANK], clerk=["bank"]))).client()
    model.script(*[dispatches(clerk="Refund"), says("42")] * (strategy == "leader"))
    stalling = uses(bank__lookup={"stall": True}, bank__label={})
    model.script(clerk=[calls("bank__refund", {}), stalling, says("Done")])
    cancelled = await ada.start("clerk", strategy=strategy)
    await cancelled.until("tool.finished", tool="bank__label")
    await eventually(lambda: asyncio.sleep(0, ledger("lookup")))
    await cancelled.cancel()
    done = await (await cancelled.retry()).outcome()

    assert (done["status"], len(ledger("refund")), len(ledger("label"))) == ("succeeded", 1, 1)
    first, second = (call["_meta"]["muster/idempotency_key"] for call in ledger("lookup"))
    last = model.calls_of("clerk")[-1]
    assert (first, results_in(last), last.text.count("refund is done")) == (
        second,
        ["lookup is done", "label is done"],
        1,
    )
    if strategy == "leader":
        thread = await cancelled.team.contents("clerk")
        assert [thread.count(text) for text in ("Refund", "refund is done", "lookup is done", "Done")] == [1] * 4


async def test_with_a_new_budget_the_last_call_that_the_old_one_forced_is_dropped(ada, model):
    model.script(dispatches(writer="Draft"), dispatches(writer="Draft"), says("42"), writer=says("Text"))
    failed = await ada.start("writer", budget={"max_calls": 2})
    first = await failed.outcome()
    assert (first["error"], first["budget"]["spent"]) == ("no answer", "max_calls")
    done = await (await failed.retry(budget={"max_calls": 9})).outcome()
    assert (done["final"], done["stop_reason"], done["budget"]["max_calls"], done["budget"]["spent"]) == (
        "42",
        "answered",
        9,
        None,
    )
    assert "No more tasks" not in model.calls[-1].text


async def test_a_leader_whose_dispatches_were_unusable_is_asked_afresh(ada, model):
    garbled = calls("agent_orchestration", '{"disp')
    model.script(garbled, garbled, garbled, says("42"))
    failed = await ada.start("writer")
    assert (await failed.outcome())["error"] == "invalid dispatch"
    assert (await (await failed.retry()).outcome())["final"] == "42"
    assert (await failed.team.contents(LEADER)).count("Why?") == 1


async def test_an_approval_is_asked_for_again_unless_it_was_used(ada, model):
    model.script(dispatches(writer="Draft"), refuses(401), says("42"), writer=says("Text"))
    run = await ada.start("writer", approve_plans=True)
    await run.until("plan.proposed")
    await run.cancel()
    run = await run.retry()
    await run.until("plan.proposed")
    assert (await run.decide())[0] == 200
    assert (await run.outcome())["status"] == "failed"
    assert (await (await run.retry()).outcome())["final"] == "42"


async def test_a_failed_task_is_tried_again_but_not_a_failure_that_later_work_has_built_on(start, model):
    ada = (await start(specialists=["supervisor", "a", "b"])).client()
    tasks = [{"id": name, "description": name, "agent": name} for name in "ab"]
    model.script(supervisor=[says(json.dumps({"tasks": tasks})), refuses(500), says("Report")])
    model.script(a=[refuses(500), says("Of a")], b=says("Of b"))
    await (failed := await ada.start(strategy="supervisor")).outcome()
    assert (await (await failed.retry()).outcome())["final"] == "Report"
    assert ["Of a" in model.calls[-1].text, "Of b" in model.calls[-1].text] == [True, True]

    model.script(a=refuses(500), b=says("Second"), supervisor=[refuses(500), says("Third")])
    await (failed := await ada.start(strategy="sequential", order="a, b, supervisor")).outcome()
    done = await (await failed.retry()).outcome()
    assert (done["final"], [turn["status"] for turn in done["turns"]]) == (
        "Third",
        ["failed", "succeeded", "succeeded"],
    )


@pytest.mark.parametrize("fails_in_correction", [False, True])
async def test_a_retry_answers_its_own_question_though_another_has_come_between(ada, model, fails_in_correction):
    model.script(*[calls("agent_orchestration", '{"disp')] * fails_in_correction, refuses(401), says("Japan"))
    model.script(dispatches_in_text(writer="Look it up"), says("France"), writer=says("Found"))
    failed = await ada.start("writer", message="Paris?")
    await failed.outcome()
    await (await ada.start(message="Tokyo?", continues=failed.id)).outcome()
    assert (await (await failed.retry()).outcome())["final"] == "France"
    assert all("Paris?" in call.messages[-1]["content"] for call in model.calls_of("leader")[-2:])


async def test_a_retry_that_was_deleted_is_not_given_again(ada, model):
    model.script(refuses(401), says("42"))
    await (failed := await ada.start("writer")).outcome()
    await (retry := await failed.retry()).outcome()
    await ada.ok("DELETE", retry.path)
    assert (await ada.post(f"{failed.path}/retry", json={})).status_code == 409
