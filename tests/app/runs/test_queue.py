"""Runs past a caller's share of a process wait in DBOS's queue."""

import asyncio

import pytest
from dbos import DBOS

from app.runs.queue import DbosQueue
from tests.support import clock
from tests.support.client import RUNS
from tests.support.processes import run_muster
from tests.support.scripted_model import every_time, says

pytestmark = pytest.mark.databases


async def test_one_callers_queue_holds_up_no_other_caller_and_no_command_takes_from_it(start, model):
    gateway = await start(limits={"runs_per_caller": 2, "turns_per_caller": 6})
    ada, go = gateway.client(), asyncio.Event()
    model.script(says("Asked"), researcher=says("Bob's"), writer=every_time(says("Ada's", after=go)))
    runs = [await ada.start("writer", strategy="broadcast") for _ in range(6)]
    refused = await ada.post(RUNS, json={"message": "Why?", "agent_names": ["writer"]})
    assert (refused.status_code, (await runs[-1].get())["status"]) == (429, "running")

    assert (await (await gateway.client("bob").start("researcher", strategy="broadcast")).outcome())["final"] == "Bob's"
    assert "Answer:\nAsked" in (await run_muster("ask", "Why?")).stdout
    assert ((await runs.pop().cancel())["turns"], len(model.calls_of("writer"))) == ([], 2)
    go.set()
    assert [(await run.outcome())["final"] for run in runs] == ["Ada's"] * 5
    assert len(model.calls_of("writer")) == 5


async def test_queued_runs_outlast_a_kill(configure, spawn, model):
    configure(limits={"runs_per_caller": 1})
    go = asyncio.Event()
    model.script(writer=every_time(says("Text", after=go)))
    gateway = await spawn()
    runs = [await gateway.client().start("writer", strategy="broadcast") for _ in range(3)]
    await model.called("writer")
    await gateway.crash()
    go.set()
    successor = (await spawn()).client()
    for run in runs:
        run.client = successor
    assert ([(await run.outcome())["final"] for run in runs], len(model.calls)) == (["Text"] * 3, 4)


async def test_a_run_that_ends_during_a_sweep_is_not_taken_for_a_missed_one(start, model, monkeypatch):
    go, has_ended, swept = asyncio.Event(), asyncio.Event(), asyncio.Queue()
    list_workflows, sweep = DBOS.list_workflows_async, DbosQueue.sweep

    async def list_slowly(**wanted):
        if "PENDING" in wanted.get("status", ()) and model.calls:  # The sweep has just read that the run is running.
            go.set()
            await has_ended.wait()
        return await list_workflows(**wanted)

    async def sweep_and_tell(queue):
        await sweep(queue)
        if has_ended.is_set():
            swept.put_nowait(await list_workflows())

    monkeypatch.setattr(DBOS, "list_workflows_async", list_slowly)
    monkeypatch.setattr(DbosQueue, "sweep", sweep_and_tell)
    monkeypatch.setattr("app.runs.worker._SWEEP_SECONDS", 0.05)
    model.script(says("42", after=go))
    await (await (await start()).client().start("writer")).outcome()
    has_ended.set()
    assert await swept.get() == []


async def test_a_sweep_starts_a_run_that_was_stored_and_never_scheduled(start, model, monkeypatch):
    monkeypatch.setattr("app.runs.worker.RunWorker.schedule", lambda *_, **__: None)
    model.script(says("42"))
    run = await (await start()).client().start("writer")
    assert (await clock.hurried(run.outcome()))["final"] == "42"


async def test_a_wake_up_that_falls_due_as_the_server_stops_logs_no_error(start, model, monkeypatch, caplog):
    destroy = DBOS.destroy

    def destroy_slowly():
        destroy()
        clock.advance(clock.LIMIT)

    monkeypatch.setattr(DBOS, "destroy", destroy_slowly)
    monkeypatch.setattr("app.runs.workflows._WAKE_SECONDS", clock.LIMIT)
    gateway, go = await start(limits={"runs_per_caller": 1}), asyncio.Event()
    model.script(every_time(says("42", after=go)))
    runs = [await gateway.client().start("writer") for _ in range(2)]
    go.set()
    assert [(await run.outcome())["final"] for run in runs] == ["42"] * 2
    await gateway.stack.aclose()
    assert [record.message for record in caplog.records if record.levelname == "ERROR"] == []
