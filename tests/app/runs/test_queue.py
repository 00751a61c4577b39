"""Runs past a caller's share of a process wait in DBOS's queue."""

import asyncio

import pytest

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
