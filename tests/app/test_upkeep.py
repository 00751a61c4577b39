import asyncio

import pytest

from app.store.tables import schema
from tests.support import clock
from tests.support.client import RUNS, eventually
from tests.support.processes import run_muster
from tests.support.scripted_model import dispatches_in_text, every_time, says

pytestmark = pytest.mark.databases

DAYS = clock.LIMIT / 86_400


@pytest.mark.contract
async def test_finished_runs_and_idle_threads_expire_and_those_in_use_stay(start, model):
    ada = (await start(retention={"run_days": DAYS, "thread_days": DAYS})).client()
    go = asyncio.Event()
    model.script(
        dispatches_in_text(writer="Draft"), says("Old"), says("42"), writer=[says("Slow", after=go), says("Text")]
    )
    waiting = await ada.start("writer", approve_plans=True)
    await waiting.until("plan.proposed")
    busy = await ada.new_thread()
    reading = await ada.open_run(busy, "writer", "Hi")
    await (await ada.start("writer")).outcome()

    async def only_those_in_use():
        threads = {thread["thread_id"] for thread in await ada.ok("POST", "/api/threads/search")}
        runs = [run["run_id"] for run in (await ada.ok("GET", RUNS))["runs"]]
        return (threads, runs) == ({busy, *waiting.team.threads.values()}, [waiting.id])

    assert not await only_those_in_use()
    clock.advance(clock.LIMIT)
    await eventually(only_those_in_use)
    go.set()
    await reading.aread()
    await waiting.decide()
    assert (await waiting.outcome())["final"] == "42"


async def test_one_callers_data_is_deleted_to_the_last_row_while_the_server_runs(gateway, model, database):
    async def work(client, secret):
        await client.ok("POST", "/api/agents", {"name": "poet", "soul": secret})
        await client.run(secret)
        await client.run(secret, session_id="s")
        await (await client.start("writer", message=secret)).outcome()

    def tables_with(text):
        return [table for table in schema.tables if text in str(database.sql(f"SELECT * FROM {table}"))]

    ada, bob = gateway.client(), gateway.client("bob")
    model.script(says("42"), says("42"), says("Half", after=asyncio.Event()))
    model.script(researcher=every_time(says("Facts")), writer=every_time(says("Text")))
    await work(ada, "ADA'S")
    await work(bob, "BOB'S")
    await (await ada.start("writer")).until("turn.delta")
    bobs = tables_with("token:bob"), tables_with("BOB")

    assert "Did you mean token:ada?" in (await run_muster("forget", "ada", "--yes")).stderr
    unsure = await run_muster("forget", "token:ada")
    assert (unsure.code, "runs: 2, threads: 4, agents: 2" in unsure.stderr, bool(tables_with("ADA"))) == (1, True, True)
    assert (await run_muster("forget", "token:ada", "--yes")).code == 0
    assert (tables_with("token:ada"), tables_with("ADA"), model.calls[-1].abandoned.is_set()) == ([], [], True)
    assert (tables_with("token:bob"), tables_with("BOB")) == bobs
