"""The coordinator's strategies as runs."""

import asyncio

import pytest

from tests.support import clock
from tests.support.client import RUNS
from tests.support.scripted_model import refuses, says
from tests.support.teams import echoes

pytestmark = pytest.mark.databases


async def test_each_strategy_answers_as_it_does_on_the_run_route(start):
    ada = (await start(agents=echoes("a", "b", "c"))).client()
    for strategy in ("broadcast", "sequential", "debate", "supervisor", "consensus", "relay", "auto"):
        options = {"strategy": strategy, "rounds": 2, "order": "c, a", "judge": "b"}
        direct = await ada.run("Why?", session_id=strategy, **options)
        run = await ada.start(**options)
        done = await run.outcome()
        assert (done["final"], done["strategy"]) == (direct["final"], direct["strategy"])
        assert len(done["turns"]) > 1
        assert all(run.streamed(turn) == turn["text"] for turn in done["turns"])


async def test_they_take_a_callers_own_agents_and_a_teams_specialists(gateway, ada, model):
    await ada.ok("POST", "/api/agents", {"name": "poet", "soul": "I am poet."})
    team = await ada.init("poet", "writer")
    model.script(poet=says("Verse"), writer=says("Prose"))
    done = await (await ada.start(strategy="sequential", thread_ids=team.threads, model="second")).outcome()
    assert (done["final"], done["thread_ids"], len(done["warnings"])) == ("Prose", {}, 1)
    assert [(call.agent, call.body["model"]) for call in model.calls] == [("poet", "second"), ("writer", "second")]
    asked = {"message": "Why?", "agent_names": ["poet"], "strategy": "broadcast"}
    assert (await gateway.client("bob").post(RUNS, json=asked)).status_code == 400


@pytest.mark.contract("langgraph", "aegra", "deerflow")
async def test_on_a_remote_upstream_they_take_the_configured_agents(ada, model, upstream):
    await upstream.make_agent("outsider")
    asked = {"message": "Why?", "agent_names": ["outsider"], "strategy": "broadcast"}
    assert "configured" in (await ada.post(RUNS, json=asked)).json()["detail"]
    model.script(writer=says("Text"))
    assert "Text" in (await (await ada.start("writer", strategy="broadcast")).outcome())["final"]


async def test_a_failed_call_is_a_warning_unless_it_leaves_no_answer(ada, model):
    model.script(researcher=[refuses(500), says("Facts")], writer=[says("Text"), refuses(500)])
    partly = await (await ada.start(strategy="broadcast")).outcome()
    assert (partly["status"], partly["warnings"]) == ("succeeded", ["A call of researcher failed."])
    failed = await (await ada.start(strategy="sequential")).outcome()
    assert (failed["status"], failed["final"], "writer failed" in failed["detail"]) == ("failed", None, True)


async def test_a_spent_budget_fails_the_run_and_the_configs_is_the_ceiling(start):
    ada = (await start(agents=echoes("a", "b", "c"), coordinator={"budget": {"max_calls": 2}})).client()
    done = await (await ada.start(strategy="sequential", budget={"max_calls": 9})).outcome()
    assert (done["status"], done["stop_reason"], done["final"]) == ("failed", "budget", None)
    assert [turn["error"] for turn in done["turns"]] == [None, None, "budget exceeded"]


async def test_a_deadline_and_a_cancel_each_close_the_models_stream(ada, model):
    model.script(writer=[says("HalfHalf", after=asyncio.Event())] * 2)
    run = await ada.start("writer", strategy="broadcast")
    await run.until("turn.delta")
    assert (await run.cancel())["turns"][0]["text"] == "Half"
    run = await ada.start("writer", strategy="broadcast", run_timeout=clock.LIMIT)
    await run.until("turn.delta")
    clock.advance(clock.LIMIT)
    late = await run.outcome()
    assert (late["stop_reason"], late["turns"][0]["text"]) == ("budget", "Half")
    await asyncio.wait_for(asyncio.gather(*(call.abandoned.wait() for call in model.calls)), 30)
