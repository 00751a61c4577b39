"""A run says what each turn was for, whose answer won, and what was not done."""

import json

import pytest

from tests.support.client import eventually
from tests.support.scripted_model import dispatches, refuses, says
from tests.support.teams import echoes


def labels(run):
    return [(turn["part"], turn.get("round"), turn.get("task_id")) for turn in run["turns"]]


def not_run(run):
    return [(task["round"], task["task"], task["reason"]) for task in run["tasks_not_run"]]


async def test_a_vote_is_told_with_its_tally_and_the_votes_that_could_not_be_read(start, model):
    ada = (await start(specialists="abc")).client()
    model.script(a=[says("A"), says("vote:b")], b=[says("B"), says("vote: b")], c=[says("C"), says("I like them all")])
    done = await (await ada.start(strategy="consensus")).outcome()
    assert [part for part, *_ in labels(done)] == ["proposal"] * 3 + ["vote"] * 3
    assert done["winner"] == {
        "agent": "b",
        "decided_by": "vote",
        "reason": "Its proposal got 2 of 2 valid votes.",
        "votes": {"b": 2},
        "unreadable_votes": ["c"],
    }

    model.script(a=[says("A"), says("vote:a"), says("Ruling")], b=[says("B"), says("vote:b")])
    winner = (await (await ada.start("a", "b", strategy="consensus")).outcome())["winner"]
    assert (winner["agent"], winner["decided_by"], "tied" in winner["reason"]) == ("a", "judge", True)


async def test_a_debate_has_rounds_and_a_judge(start):
    done = await (
        await (await start(agents=echoes("a", "b"))).client().start(strategy="debate", rounds=2, judge="b")
    ).outcome()
    assert labels(done) == [("statement", 1, None)] * 2 + [("statement", 2, None)] * 2 + [("judge", None, None)]
    assert done["winner"]["agent"] == "b"


async def test_a_supervisors_tasks_that_were_not_run_have_their_reasons(start, model):
    ada = (await start(specialists=["supervisor", "a"])).client()

    def plan(**needs):
        return says(
            json.dumps({"tasks": [{"id": name, "description": name, "depends_on": on} for name, on in needs.items()]})
        )

    model.script(supervisor=[plan(vague=[]), plan(t1=[], t2=["t1"], t3=[]), says("Report")], a=refuses(500))
    run = await ada.start(strategy="supervisor", approve_plans=True)
    await run.until("plan.proposed")
    await run.decide("reject", feedback="In euros")
    await run.decide(dispatches=(await run.until("plan.proposed"))["dispatches"][:2])
    done = await run.outcome()
    assert labels(done) == [("plan", 1, None), ("plan", 2, None), ("task", 2, "t1"), ("report", None, None)]
    assert not_run(done) == [
        (1, "vague", "The plan was rejected."),
        (2, "t3", "It was edited out of the plan."),
        (2, "t2", "Its dependency t1 did not succeed."),
    ]
    assert ["In euros" in call.text for call in model.calls] == [False, True, True, True]


async def test_a_plan_that_is_cut_off_is_a_warning(start, model):
    ada = (await start(specialists=["supervisor", "a"])).client()
    model.script(supervisor=[says('{"tasks": [{"id": "t1", "description": "Co'), says("Report")], a=says("All of it"))
    [warning] = (await (await ada.start(strategy="supervisor")).outcome())["warnings"]
    assert "cut off" in warning


async def test_a_leaders_tasks_that_were_not_run_have_their_reasons(ada, model):
    model.script(dispatches(researcher="Dig", writer="Draft"), dispatches(writer="More"), researcher=says("Facts"))
    done = await (await ada.start("researcher", "writer", budget={"max_calls": 3})).outcome()
    assert labels(done) == [("lead", 1, None), ("task", 1, "1"), ("task", 1, "2"), ("lead", 2, None)]
    assert not_run(done) == [
        (1, "Draft", "The budget had no room for it."),
        (2, "More", "The leader handed it out in its last call."),
    ]
    assert done["budget"] == {
        "max_calls": 3,
        "max_tokens": None,
        "max_cost": None,
        "max_seconds": None,
        "spent": "max_calls",
    }


@pytest.mark.databases
@pytest.mark.parametrize("strategy", ["leader", "sequential"])
async def test_a_run_reaches_the_counters_and_if_asked_the_history(start, model, home, strategy):
    root = (await start(history={"file": str(home / "history.jsonl"), "durable_runs": True})).client("root")
    model.script(*[dispatches(writer="Draft"), says("Text")] * (strategy == "leader"), writer=says("Text"))
    run = await root.start("writer", strategy=strategy)
    await run.outcome()
    calls = {agent["name"]: agent["health"]["calls"] for agent in (await root.ok("GET", "/status"))["agents"]}
    [record] = (await eventually(lambda: root.ok("GET", "/history")))["records"]
    assert calls == {"researcher": 0, "writer": 1}
    assert record.items() >= {"run_id": run.id, "prompt": "Why?", "final": "Text", "owner": "token:root"}.items()


async def test_by_default_the_history_has_no_durable_run(start, model, home):
    root = (await start(history={"file": str(home / "history.jsonl")})).client("root")
    model.script(says("42"))
    await (await root.start("writer")).outcome()
    assert (await root.ok("GET", "/history"))["records"] == []
