import asyncio
import signal

import pytest

from tests.support import clock
from tests.support.client import eventually
from tests.support.scripted_model import every_time, replies, says, stalls, times_out
from tests.support.teams import echoes, on_model

pytestmark = pytest.mark.databases


async def test_past_a_limit_a_run_is_refused_and_turns_count_too(start, model):
    gateway = await start(specialists=["writer"], limits={"turns_per_caller": 1, "runs": 1})
    ada, bob, go = gateway.client(), gateway.client("bob"), asyncio.Event()
    team = await ada.init("writer")
    model.script(writer=[says("Turn", after=go), says("Run", after=go), says("Later")])
    turn = await team.open("writer")
    refused = await ada.post("/run", json={"type": "run", "prompt": "x"})
    assert (refused.status_code, refused.json()["error"], refused.headers["retry-after"]) == (
        429,
        "too many concurrent runs",
        "1",
    )
    running = asyncio.create_task(bob.run())
    await model.called("writer", 2)
    assert (await gateway.client("root").try_run())[0] == 429
    go.set()
    await asyncio.gather(turn.aread(), running)
    assert (await ada.run())["final"] == "Later"


async def test_no_timeout_is_longer_than_a_turn(start, model):
    model.script(a=times_out())
    ada = (await start(agents=on_model(model, "a"), limits={"turn_seconds": clock.LIMIT})).client()
    result = await ada.run(timeout=600)
    assert result["rounds"][0]["responses"] == {"a": {"error": "timeout"}}


async def test_an_empty_team_is_the_callers_to_mend(start):
    status, body = await (await start(agents=[])).client().try_run()
    assert (status, "no agents" in body["detail"]) == (400, True)


async def test_a_run_that_outlasts_the_grace_period_is_interrupted(configure, spawn, model):
    configure(agents=on_model(model, "a"), limits={"shutdown_grace_seconds": 0.2})
    model.script(a=stalls())
    gateway = await spawn()
    running = asyncio.create_task(gateway.client().try_run())
    await model.called("a")
    gateway.process.process.send_signal(signal.SIGTERM)
    status, body = await running
    assert (status, body["error"], await gateway.process.process.wait()) == (503, "interrupted", 0)


async def test_the_trace_of_a_run_whose_process_died_does_not_stay_running(configure, spawn, start, model):
    config = {"agents": on_model(model, "a")}
    configure(**config)
    model.script(a=stalls())
    doomed = await spawn()
    running = asyncio.create_task(doomed.client().try_run())
    await model.called("a")
    await doomed.crash()
    await asyncio.gather(running, return_exceptions=True)
    ops = (await start(**config)).client("ops")

    async def lost():
        return [trace for trace in (await ops.ok("GET", "/runs"))["runs"] if trace["status"] == "error"]

    assert "stopped before it ended" in (await eventually(lost))[0]["error"]


async def test_a_result_that_cannot_be_stored_is_returned_with_a_warning(start, model, database):
    ada = (await start(agents=on_model(model, "a"))).client()
    model.script(a=every_time(replies("Paid for")))
    database.sql("DROP TABLE memories")
    result = await ada.run()
    assert (result["final"], "could not be stored" in result["meta"]["warnings"][0]) == ("Paid for", True)


async def test_old_and_surplus_traces_are_removed(start):
    ada = (await start(agents=echoes("a"))).client()
    for prompt in "123":
        await ada.run(prompt)
    for limits, kept in (({"traces": 2}, ["3", "2"]), ({"trace_days": 1e-9}, [])):
        ops = (await start(limits=limits)).client("ops")

        async def pruned(ops=ops, kept=kept):
            return [trace["prompt"] for trace in (await ops.ok("GET", "/runs"))["runs"]] == kept

        assert await eventually(pruned)


async def test_a_trace_keeps_a_stopped_runs_work_unless_it_is_large(start):
    root = (await start(agents=echoes("a"))).client("root")
    for prompt, kept in (("x", True), ("x" * 200_000, False)):
        _, body = await root.try_run(prompt, rounds=2, budget={"max_calls": 1})
        trace = await root.ok("GET", f"/runs/{body['meta']['run_id']}")
        assert (len(body["partial"]), trace["partial"]) == (1, body["partial"] if kept else None)
