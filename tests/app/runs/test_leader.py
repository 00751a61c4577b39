"""The strategy `leader`, and where it stops."""

import asyncio

import pytest

from tests.support import clock
from tests.support.client import LEADER
from tests.support.scripted_model import HANG_UP, Reply, chunk, dispatches, dispatches_in_text, refuses, says

pytestmark = pytest.mark.databases

LAST_CALL = "No more tasks can be handed out"


def last_calls(model):
    return [LAST_CALL in call.messages[-1]["content"] for call in model.calls_of("leader")]


@pytest.mark.contract
async def test_a_run_takes_the_routers_turns_and_posts_its_notices(ada, model):
    together = asyncio.Barrier(2)
    model.script(dispatches_in_text(researcher="Dig", writer="Draft"), says("四二 "))
    model.script(researcher=says("Facts", after=together), writer=says("Text", after=together))
    run = await ada.start("researcher", "writer")
    done = await run.outcome()

    assert (done["status"], done["stop_reason"], done["final"].strip()) == ("succeeded", "answered", "四二")
    assert done["plan"] == [{"agent": "researcher", "task": "Dig"}, {"agent": "writer", "task": "Draft"}]
    assert [turn["agent"] for turn in done["turns"]] == [LEADER, "researcher", "writer", LEADER]
    assert [run.streamed(turn) for turn in done["turns"][1:3]] == ["Facts", "Text"]
    assert done["usage"]["total"] == {"prompt_tokens": 40, "completion_tokens": 20, "total_tokens": 60}
    assert done["usage"]["agents"][LEADER]["total_tokens"] == 30
    assert [event["type"] for event in run.events if event["type"] != "turn.delta"] == [
        "run.started",
        *("turn.started", "turn.finished", "plan.proposed"),
        *("turn.started", "turn.started", "turn.finished", "turn.finished"),
        *("turn.started", "turn.finished", "run.finished"),
    ]
    assert await run.team.notices("writer", "dispatch") == ["总控智能体给 researcher 派活, 内容为: Dig"]
    assert await run.team.notices("writer", "result") == ["子智能体 researcher 完成 Dig 工作, 交付内容为: Facts"]
    assert sorted(model.calls[-1].results) == ["Facts", "Text"]


@pytest.mark.contract
async def test_thread_ids_continue_a_conversation_under_its_own_leader(ada, model):
    model.script(says("Blue"), says("Still blue"))
    first = await ada.start("writer", message="What colour?", main_agent_name="Chief")
    await first.outcome()
    second = await ada.start(message="And now?", thread_ids=first.team.threads)
    assert ((await second.outcome())["final"], second.team.threads) == ("Still blue", first.team.threads)
    assert await second.team.contents("chief") == ["What colour?", "Blue", "And now?", "Still blue"]


async def test_each_model_goes_to_its_own_part_of_the_team(ada, model):
    for chosen, served in (("model", ["second", "deepseek-chat"]), ("specialist_model", ["deepseek-chat", "second"])):
        model.script(dispatches(writer="Draft"), says("42"), writer=says("Text"))
        await (await ada.start("writer", **{chosen: "second"})).outcome()
        assert [call.body["model"] for call in model.calls[-2:]] == served[::-1]


async def test_a_failed_specialist_is_reported_and_may_be_asked_again(ada, model):
    model.script(dispatches(writer="Draft"), dispatches(writer="Draft"), says("42"))
    model.script(writer=[Reply([chunk(content="Hal"), 0.05, HANG_UP]), says("Text")])
    done = await (await ada.start("writer")).outcome()
    assert (done["status"], done["stop_reason"], len(done["warnings"])) == ("succeeded", "answered", 1)
    broken = done["turns"][1]
    assert (broken["status"], broken["text"], broken["partial"]) == ("failed", "Hal", True)
    assert "Failure of writer:" in model.calls_of("leader")[1].text


async def test_a_failed_leader_fails_the_run_and_its_half_answer_is_no_final(ada, model):
    model.script(Reply([chunk(content="It is"), 0.05, HANG_UP]))
    done = await (await ada.start("writer")).outcome()
    assert (done["status"], done["stop_reason"], done["final"]) == ("failed", None, None)
    assert (done["error"], done["turns"][0]["text"]) == ("upstream error", "It is")


STOPS = {
    "max_rounds": ({"max_rounds": 1}, [dispatches(writer="A")]),
    "repeated": ({}, [dispatches(writer="A"), dispatches(writer="A")]),
    "budget": ({"budget": {"max_calls": 3}}, [dispatches(writer="A")]),
}


@pytest.mark.parametrize("reason", STOPS)
@pytest.mark.parametrize(("last", "final"), [(says("42"), "42"), (dispatches(writer="B"), None), (refuses(500), None)])
async def test_every_stop_gives_the_leader_one_last_call(ada, model, reason, last, final):
    options, plans = STOPS[reason]
    model.script(*plans, last, writer=says("Text"))
    run = await ada.start("researcher", "writer", **options)
    done = await run.outcome()
    assert (done["status"], done["stop_reason"], done["final"]) == ("succeeded" if final else "failed", reason, final)
    assert last_calls(model) == [False] * len(plans) + [True]
    assert "agent_orchestration" not in str([model.calls[-1].body["tools"], model.calls[-1].messages[1:]])
    assert ("plain sentences" in model.calls[-1].text) == (reason == "repeated")
    assert len(await run.team.notices("researcher", "dispatch")) == 1


@pytest.mark.parametrize(
    ("budget", "taken"), [({"max_calls": 4}, 2), ({"max_tokens": 60}, 2), ({"max_cost": 45}, 1), ({"max_calls": 2}, 0)]
)
async def test_specialists_get_only_what_the_last_call_does_not_need(start, model, budget, taken):
    priced = {"price": {"input": 1e6, "output": 1e6}}
    ada = (await start(specialists="abc", on_model=priced)).client()
    model.script(dispatches(a="1", b="2", c="3"), says("42"), **dict.fromkeys("abc"[:taken], says("Text")))
    done = await (await ada.start(*"abc", budget=budget)).outcome()
    assert (done["final"], done["stop_reason"], last_calls(model)) == ("42", "budget", [False, True])
    assert done["usage"]["cost"] == done["usage"]["total"]["total_tokens"] == 15 * (taken + 2)
    refused = [turn for turn in done["turns"] if turn["error"] == "budget exceeded"]
    assert len(refused) == model.calls[-1].text.count("no room for this task") == (3 - taken if taken else 0)


async def test_a_budget_of_one_call_makes_the_first_the_last(ada, model):
    model.script(says("42"))
    done = await (await ada.start("writer", budget={"max_calls": 1})).outcome()
    assert (done["final"], done["stop_reason"], last_calls(model)) == ("42", "budget", [True])


async def test_near_the_end_of_its_time_a_slow_specialist_is_stopped(start, model):
    ada = (await start(on_model={"timeout": 600})).client()
    model.script(dispatches(researcher="Dig", writer="Draft"), says("42"))
    model.script(researcher=says("Facts"), writer=says("HalfHalf", after=asyncio.Event()))
    run = await ada.start("researcher", "writer", budget={"max_seconds": 100})
    while not (run.of("turn.finished", agent="researcher") and run.of("turn.delta", agent="writer")):
        await run.until()
    clock.advance(80)  # The last fifth is kept for the leader.
    done = await run.outcome()
    assert (done["final"], done["stop_reason"]) == ("42", "budget")
    assert [(turn["error"], turn["text"]) for turn in done["turns"][1:3]] == [(None, "Facts"), ("timeout", "Half")]
    assert model.calls_of("writer")[0].abandoned.is_set()


async def test_what_limits_an_answer_is_said(ada, model):
    model.script(says("It beg", finish="length"))
    done = await (await ada.start("writer", budget={"max_cost": 1}, timeout=5)).outcome()
    assert done["turns"][0]["truncated"]
    causes = ("timeout is ignored", "length limit", "no price")
    assert all(cause in warning for cause, warning in zip(causes, done["warnings"], strict=True))


async def test_a_runs_own_turns_wait_at_the_limit_and_other_work_is_refused(start, model):
    ada = (await start(specialists="abc", limits={"turns_per_caller": 1})).client()
    go = asyncio.Event()
    model.script(dispatches(a="1", b="2", c="3"), says("42"), **dict.fromkeys("abc", says("Text", after=go)))
    run = await ada.start(*"abc")
    await run.until("turn.delta")
    refused = await ada.post("/api/multi-agent/runs", json={"message": "Why?", "agent_names": ["a"]})
    assert (refused.status_code, refused.headers["retry-after"], len(model.calls)) == (429, "1", 2)
    go.set()
    assert [turn["status"] for turn in (await run.outcome())["turns"]] == ["succeeded"] * 5


async def test_an_answer_that_is_json_with_an_agent_and_a_task_runs_nothing(start, model):
    ticket = '{"ticket":17,"agent":"support","task":"refund order A1"}'
    model.script(says(ticket))
    done = await (await (await start(specialists=["support"])).client().start("support")).outcome()
    assert (done["final"], done["plan"]) == (ticket, None)


@pytest.mark.contract
async def test_threads_hear_as_the_users_only_what_the_user_wrote(ada, model, upstream):
    model.script(dispatches_in_text(writer="A"), dispatches_in_text(writer="B"), says("42"), writer=says("Text"))
    run = await ada.start("writer", approve_plans=True, max_rounds=2)
    await run.until("plan.proposed")
    await run.decide("reject", feedback="Think again")
    await run.until("plan.proposed")
    await run.decide()
    await run.outcome()
    assert await run.team.notices("writer", "request") == [
        f"总控智能体收到用户消息: {said}" for said in ("Why?", "Think again")
    ]
    thread = await run.team.messages(LEADER)
    assert [
        each["content"] for each in thread if each["type"] == "human" and "kind" not in each["additional_kwargs"]
    ] == ["Why?"]
    assert (LAST_CALL in str(thread)) == (upstream.settings.get("kind", "embedded") != "embedded")
