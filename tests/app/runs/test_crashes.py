"""Real processes are killed, and others go on with their runs."""

import asyncio
import json
import signal
from collections import Counter
from contextlib import closing

import psycopg
import pytest

from tests.support import clock
from tests.support.client import LEADER, eventually
from tests.support.scripted_model import dispatches, dispatches_in_text, says

pytestmark = pytest.mark.databases


def stalls():
    return says("LostLost", after=asyncio.Event())


@pytest.fixture
def restart(configure, spawn):
    configure(specialists=["supervisor", "researcher", "writer"])

    async def restart_gateway(gateway, run, number=signal.SIGKILL):
        await gateway.stop(number)
        clock.advance(clock.LIMIT)
        successor = await spawn()
        run.client = run.team.client = successor.client()
        return successor

    return restart_gateway


def calls_by_agent(model):
    return Counter(call.agent for call in model.calls)


async def assert_each_message_once(run):
    for agent in run.team.threads:
        messages = await run.team.messages(agent)
        assert len({message["id"] for message in messages}) == len(messages)
        assert not [message for message in messages if "Lost" in str(message["content"])]
    counts = [len(await run.team.notices("writer", kind)) for kind in ("request", "dispatch", "result", "failure")]
    assert (counts, len(await run.team.notices(LEADER, "result"))) == ([1, 1, 1, 0], 2)


async def test_a_run_is_killed_at_each_stage_and_pays_only_for_the_calls_in_flight(spawn, restart, model):
    model.script(stalls(), dispatches(researcher="Dig", writer="Draft"), stalls(), says("42"))
    model.script(researcher=says("Facts"), writer=[stalls(), says("Text")])
    gateway = await spawn()
    run = await gateway.client().start("researcher", "writer", approve_plans=True)

    await run.until("turn.delta")
    gateway = await restart(gateway, run)

    await run.until("plan.proposed")
    gateway = await restart(gateway, run)
    assert (await run.get())["status"] == "waiting"
    await run.decide()

    await run.until("turn.finished", agent="researcher")
    await model.called("writer")
    gateway = await restart(gateway, run)

    await run.until("turn.delta", agent=LEADER)
    await restart(gateway, run)

    done = await run.outcome()
    assert (done["status"], done["stop_reason"], done["final"]) == ("succeeded", "answered", "42")
    assert [turn["attempt"] for turn in done["turns"]] == [2, 1, 2, 2]
    assert [run.streamed(turn) for turn in done["turns"]] == ["", "Facts", "Text", "42"]
    assert calls_by_agent(model) == {"leader": 4, "researcher": 1, "writer": 2}
    assert (model.calls[-1].text.count("Why?"), sorted(model.calls[-1].results)) == (1, ["Facts", "Text"])
    assert (await run.client.ok("GET", "/api/usage"))["total"]["calls"] == 4
    await assert_each_message_once(run)


async def test_a_turn_and_its_event_are_stored_together_or_not_at_all(ada, model, database):
    go = asyncio.Event()
    model.script(dispatches(researcher="Dig", writer="Draft"), says("42"))
    model.script(researcher=says("Facts", after=go), writer=says("Text", after=go))
    run = await ada.start("researcher", "writer")
    while len(run.of("turn.delta")) < 2:
        await run.until("turn.delta")
    database.sql("ALTER TABLE run_events RENAME TO elsewhere")
    go.set()
    await asyncio.sleep(0.6)
    assert (database.count("turns WHERE state = 'succeeded'"), await run.team.notices(LEADER, "result")) == (1, [])
    database.sql("ALTER TABLE elsewhere RENAME TO run_events")

    done = await run.outcome()
    assert [(turn["attempt"], run.streamed(turn)) for turn in done["turns"][1:]] == [
        (1, "Facts"),
        (1, "Text"),
        (1, "42"),
    ]
    assert done["usage"]["total"]["total_tokens"] == 60
    await assert_each_message_once(run)


async def test_two_chains_of_a_supervisor_keep_their_own_answers_through_each_stage(spawn, restart, model):
    """The second chain overtakes the first, so its calls are made in another order than that of the plan."""
    chains = (("r1", "researcher", []), ("r2", "researcher", ["r1"]), ("w1", "writer", []), ("w2", "writer", ["w1"]))
    tasks = [{"id": name, "description": name, "agent": agent, "depends_on": needs} for name, agent, needs in chains]
    overtaken = asyncio.Event()
    model.script(supervisor=[stalls(), says(json.dumps({"tasks": tasks})), stalls(), says("Report")])
    model.script(
        researcher=[says("Of r1", after=overtaken), stalls(), says("Of r2")], writer=[says("Of w1"), says("Of w2")]
    )
    gateway = await spawn()
    run = await gateway.client().start(strategy="supervisor", approve_plans=True)

    await run.until("turn.delta")
    gateway = await restart(gateway, run)
    await run.until("plan.proposed")
    gateway = await restart(gateway, run)
    await run.decide()

    await run.until("turn.finished", text="Of w2")
    overtaken.set()
    await run.until("turn.delta", text="Lost")
    gateway = await restart(gateway, run)
    await run.until("turn.delta", agent="supervisor")
    await restart(gateway, run)

    done = await run.outcome()
    assert done["final"] == "Report"
    assert [(turn["message"], turn["text"]) for turn in done["turns"][1:5]] == [
        (name, f"Of {name}") for name in ("r1", "w1", "w2", "r2")
    ]
    assert all(f"Task {name} ({agent}):\nOf {name}" in model.calls[-1].text for name, agent, _ in chains)
    assert "Of r1" in model.calls_of("researcher")[-1].text
    assert calls_by_agent(model) == {"supervisor": 4, "researcher": 3, "writer": 2}
    assert (await run.client.ok("GET", "/api/usage"))["total"]["calls"] == 6


@pytest.mark.contract("langgraph", "aegra", "deerflow")
async def test_a_turn_that_still_runs_upstream_is_joined_again(spawn, restart, model):
    go = asyncio.Event()
    model.script(dispatches_in_text(researcher="Dig", writer="Draft"), says("42"))
    model.script(researcher=says("Facts"), writer=says("OneTwo", after=go))
    gateway = await spawn()
    run = await gateway.client().start("researcher", "writer")
    while not (run.of("turn.finished", agent="researcher") and run.of("turn.delta", agent="writer")):
        await run.until()
    await restart(gateway, run)
    await run.until("turn.started", attempt=2)
    go.set()
    done = await run.outcome()
    assert (done["final"], done["turns"][2]["text"], run.streamed(done["turns"][2])) == ("42", "OneTwo", "OneTwo")
    assert calls_by_agent(model) == {"leader": 2, "researcher": 1, "writer": 1}
    await assert_each_message_once(run)


async def test_a_budget_is_not_spent_again_after_a_crash(spawn, restart, model):
    model.script(dispatches(researcher="Dig", writer="Draft"), says("42"), researcher=[stalls(), says("Facts")])
    gateway = await spawn()
    run = await gateway.client().start("researcher", "writer", budget={"max_calls": 3})
    await run.until("turn.failed")
    await model.called("researcher")
    await restart(gateway, run)
    done = await run.outcome()
    assert (done["final"], done["stop_reason"], len(await run.team.notices(LEADER, "failure"))) == ("42", "budget", 1)


async def test_a_shutdown_finishes_the_turns_in_flight_and_leaves_the_rest_to_the_next_server(spawn, restart, model):
    go = asyncio.Event()
    model.script(dispatches(writer="Draft"), says("42"), writer=says("Text", after=go))
    gateway = await spawn()
    run = await gateway.client().start("writer")
    await run.until("turn.delta", agent="writer")
    async with run.client.stream("GET", f"{run.path}/events") as reading:
        stopping = asyncio.create_task(gateway.stop(signal.SIGTERM))
        await eventually(lambda: asyncio.sleep(0, "Shutting down" in gateway.process.log))
        go.set()
        assert (await reading.aread()).decode().split("\n\n")[-2].startswith('event: error\ndata: {"error":"shutting')
    assert (await stopping, len(model.calls), "Traceback" in gateway.process.log) == (0, 2, False)
    run.client = (await spawn()).client()
    assert [turn["attempt"] for turn in (await run.outcome())["turns"]] == [1, 1, 1]


async def test_a_run_that_is_interrupted_again_and_again_is_failed(spawn, restart, model, database):
    model.script(stalls())
    gateway = await spawn()
    run = await gateway.client().start("writer")
    await run.until("turn.delta")
    await gateway.crash()
    database.sql("UPDATE runs SET attempt = 25")
    run.client = (await spawn()).client()
    assert (await run.outcome())["detail"] == "The run was interrupted too often."


@pytest.mark.databases("postgresql")
async def test_a_server_stops_though_a_checkpoint_waits_for_a_database_that_is_away(configure, spawn, model, database):
    configure(limits={"shutdown_grace_seconds": 0.1, "runs_per_caller": 1})
    first, go = asyncio.Event(), asyncio.Event()
    model.script(writer=[says("First", after=first), says("Text", after=go)])
    gateway = await spawn()
    # Only a run that is queued has a workflow.
    _, run = [await gateway.client().start("writer", strategy="broadcast") for _ in range(2)]
    first.set()
    await run.until("turn.delta")
    with closing(psycopg.connect(database.url)) as holding:
        holding.execute("LOCK TABLE dbos.operation_outputs")
        go.set()
        await run.until("turn.finished")
        with database.away():
            assert await gateway.stop(signal.SIGTERM) == 0
