"""A team as a teammate."""

import asyncio

import pytest

from app.settings import load_settings
from muster.exceptions import ConfigError
from tests.support import clock
from tests.support.bank import BANK, ledger
from tests.support.client import LEADER
from tests.support.scripted_model import TIME_FLIES, calls, dispatches, refuses, says
from tests.support.tools import results_in, uses, with_tools


def nested(**inner):
    """`help` is the team in which `chief` leads `support` and `writer`."""
    config = with_tools([BANK | {"approve": ["refund"]}], support=["bank"], writer=[], chief=[])
    config["agents"].append({"name": "help", "kind": "team", "team": "inner", "description": "Helps."})
    teams = [{"name": "inner", "agent_names": ["support", "writer"], "main_agent_name": "chief"} | inner]
    return config | {"teams": [*teams, {"name": "desk", "agent_names": ["help"]}]}


def hands_on(model, **inner):
    model.script(dispatches(help="Settle A1"), says("Done"), **inner)


@pytest.mark.databases
async def test_its_turns_are_the_runs_and_its_approval_reaches_the_top(start, model):
    ada = (await start(**nested())).client()
    chief = [dispatches(writer="Draft"), dispatches(support="Refund"), says("Settled")]
    hands_on(model, chief=chief, writer=says("A letter"), support=[calls("bank__refund", {}), says("Refunded")])
    run = await ada.start(team="desk", message="At most 5M")
    [entry] = await run.waiting()
    assert (entry["agent"], ledger()) == ("support", [])
    await run.settle(entry, decision="approve")
    done = await run.outcome()

    outer = done["turns"][1]["turn_id"]
    inner = [turn["agent"] for turn in done["turns"] if turn.get("parent") == outer]
    assert inner == ["chief", "writer", "chief", "support", "chief"]
    assert (done["final"], done["plan"], done["warnings"]) == ("Done", [{"agent": "help", "task": "Settle A1"}], [])
    assert (len(ledger()), done["usage"]["total"]["total_tokens"]) == (1, 15 * len(model.calls))
    last = model.calls_of("chief")[-1]
    assert (last.results, "At most 5M" in last.text, "Settle A1" in last.text) == (["A letter", "Refunded"], True, True)
    assert model.calls[-1].results == ["Settled"]


async def test_its_plan_and_its_question_wait_at_the_top(start, model):
    ada = (await start(**nested(approve_plans=True, ask_user=True))).client()
    hands_on(model, chief=[dispatches(support="Refund"), says("Settled")])
    model.script(writer=[uses(ask_user={"question": "How long?"}), says("Short")])
    run = await ada.start(team="desk")
    [plan] = await run.waiting()
    edited = {"dispatches": [{"agent": "writer", "task": "Draft"}]}
    assert (await run.settle(plan, decision="approve", arguments={"dispatches": [{"agent": "x", "task": ""}]}))[
        0
    ] == 400
    await run.settle(plan, decision="approve", arguments=edited)
    await run.settle(await run.until("input.requested", agent="writer"), answer="Two lines")
    assert (await run.outcome())["final"] == "Done"
    assert results_in(model.calls_of("writer")[-1]) == ["The user answers: Two lines"]


async def test_it_spends_the_runs_budget_and_leaves_the_leader_its_last_call(start, model):
    ada = (await start(**nested())).client()
    hands_on(model, chief=[dispatches(writer="Draft", support="Look"), says("Half settled")], writer=says("A letter"))
    done = await (await ada.start(team="desk", budget={"max_calls": 6})).outcome()
    assert (done["final"], done["stop_reason"], model.calls[-1].results) == ("Done", "budget", ["Half settled"])
    assert [turn["agent"] for turn in done["turns"] if turn["error"]] == ["support"]


async def test_one_cancel_stops_it_and_a_retry_repeats_none_of_its_finished_work(start, model):
    ada = (await start(**nested())).client()
    hands_on(model, chief=[dispatches(writer="Draft", support="Look"), says("Settled")], writer=says("A letter"))
    model.script(support=[says("Never", after=asyncio.Event()), says("Found")])
    run = await ada.start(team="desk")
    await run.until("turn.finished", agent="writer")
    stalled = await model.called("support")
    assert [turn["agent"] for turn in (await run.cancel())["turns"] if turn["error"]] == ["help", "support"]
    await asyncio.wait_for(stalled.abandoned.wait(), 30)
    assert (await (await run.retry()).outcome())["final"] == "Done"
    assert model.calls_of("chief")[-1].results == ["A letter", "Found"]


async def test_a_crash_repeats_none_of_it_either(configure, spawn, model):
    configure(**nested(strategy="sequential"))
    hands_on(model, support=says("Found"), writer=[says("Lost", after=asyncio.Event()), says("A letter")])
    run = await (first := await spawn()).client().start(team="desk")
    await model.called("writer")
    await first.crash()
    run.client = (await spawn()).client()
    assert ((await run.outcome())["final"], model.calls[-1].results) == ("Done", ["A letter"])


async def test_its_failure_or_its_timeout_is_told_to_the_leader_and_leaves_no_turn_open(start, model):
    ada = (await start(**nested(), limits={"turn_seconds": clock.LIMIT})).client()
    hands_on(model, chief=refuses(400))
    hands_on(model, chief=dispatches(writer="Draft"), writer=says("Never", after=TIME_FLIES))
    for said in ("gave no answer", "whole limit"):
        await (run := await ada.start(team="desk")).outcome()
        assert said in model.calls[-1].text
        assert run.of("turn.failed")[-1]["agent"] == "help"


async def test_it_also_works_in_a_single_turn_and_under_the_coordinator(start, model):
    ada = (await start(**nested())).client()
    model.script(chief=[dispatches(writer="Draft"), says("Settled")] * 2, writer=[says("A letter")] * 2)
    team = await ada.init("help")
    assert (await team.turn("help", "Settle A1")).text == "Settled"
    assert "Settled" in (await team.notices(LEADER, "result"))[0]
    result = await ada.run(strategy="sequential", order=["help"])
    assert (result["final"], result["meta"]["usage"]["total"]["total_tokens"]) == ("Settled", 45)


async def test_ag_ui_shows_its_members_as_subagents_of_a_subagent(start, model, in_node):
    hands_on(model, chief=[dispatches(support="Refund"), says("Settled")])
    model.script(says("Welcome"), support=[calls("bank__refund", {}), says("Refunded")])
    seen = await in_node("approval", await start(**nested()))
    started = [event for event in seen["runs"][1] if event["type"] == "SUBAGENT_STARTED"]
    assert {event.get("parentSubagentRunId") for event in started} == {None, started[0]["subagentRunId"]}


@pytest.mark.parametrize(
    ("inner", "said"), [({"agent_names": ["help"]}, "help -> help"), ({"name": "other"}, "'inner' is unknown")]
)
def test_a_cycle_or_an_unknown_team_stops_start_up(configure, inner, said):
    configure(**nested(**inner))
    with pytest.raises(ConfigError, match=said):
        load_settings()
