"""A database that is full, locked, lost or damaged, under a server that has a turn and a run in flight."""

import asyncio
import re
import resource
import sqlite3
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import psycopg
import pytest

from app.store import engines
from tests.support.client import LEADER, RUNS, Team, eventually, read
from tests.support.proxy import proxy_to
from tests.support.scripted_model import dispatches, says

LIMITS = {"lost_after_seconds": 0.6}


@contextmanager
def full(gateway, database):
    """No file of the server's can grow, or be written past its first byte."""
    pid, kind = gateway.process.process.pid, resource.RLIMIT_FSIZE
    before = resource.prlimit(pid, kind)
    resource.prlimit(pid, kind, (1, before[1]))
    yield "disk is full"
    resource.prlimit(pid, kind, before)


@contextmanager
def moved(gateway, database, name="muster.db"):
    file = database.file.with_name(name)
    elsewhere = file.rename(file.with_name("elsewhere"))
    yield "deleted or replaced"
    assert not file.exists()
    elsewhere.rename(file)


def without_its_log(gateway, database):
    return moved(gateway, database, "muster.db-wal")


@contextmanager
def damaged(gateway, database):
    assert database.sql("PRAGMA wal_checkpoint(TRUNCATE)") == [(0, 0, 0)]
    whole = database.file.read_bytes()
    with database.file.open("r+b", buffering=0) as file:
        file.write(b"?" * len(whole))
        yield "damaged"
        file.seek(0)
        file.write(whole)


@contextmanager
def locked(gateway, database):
    if database.url:
        with psycopg.connect(database.url) as other:
            other.execute("LOCK alembic_version, threads, turns, runs IN EXCLUSIVE MODE")
            yield "locked"
    else:
        with closing(sqlite3.connect(database.file, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            yield "locked"


@contextmanager
def away(gateway, database):
    with database.away():
        yield "cannot be reached"


async def until_ready(client):
    async def is_ready():
        return (await client.get("/ready")).status_code == 200

    await eventually(is_ready)


async def live_through(fault, gateway, database, model, home):
    """Returns the team, whose writer has answered once before the fault and once after it."""
    ada, go = gateway.client(), asyncio.Event()
    team = await ada.init("writer")
    model.script(dispatches(researcher="Look"), says("42"), researcher=says("Found", after=go))
    model.script(writer=[says("Before"), says("Lost", after=go), says("After")])
    assert (await team.turn("writer", "First")).status
    run = await ada.start("researcher")
    await run.until("turn.delta", agent="researcher")
    in_flight = await team.open("writer", "Second")

    with fault(gateway, database) as cause:
        go.set()
        errors = [(await read(in_flight)).error]
        refusals = await asyncio.gather(
            ada.get("/ready"),
            ada.post("/api/threads", json={}),
            ada.post(RUNS, json={"message": "Why?", "agent_names": ["writer"]}),
            team.open(LEADER),
        )
        for refusal in refusals:
            await refusal.aread()
            assert refusal.status_code == 503, refusal.text
            errors.append(refusal.json())
        for error in errors:
            assert (error["error"], cause in str(error)) == ("database unavailable", True), error
            assert not [private for private in (home.name, "127.0.0.1", "test_") if private in str(error)]
        assert (await ada.get("/health")).status_code == 200

    await until_ready(ada)
    assert (await run.outcome())["final"] == "42"
    assert (await team.turn("writer", "Third")).status
    assert len(await team.notices(LEADER, "failure")) == 1
    return team


async def test_a_file_that_is_full_lost_or_damaged_refuses_work_and_loses_none(configure, spawn, database, model, home):
    configure(limits=LIMITS)
    gateway = await spawn()
    faults = [*([full] if hasattr(resource, "prlimit") else []), moved, without_its_log, damaged]
    teams = [await live_through(fault, gateway, database, model, home) for fault in faults]
    await gateway.stop()
    assert database.sql("PRAGMA integrity_check") == [("ok",)]
    ada = (await spawn()).client()
    for team in teams:
        assert await Team(ada, team.threads).contents("writer") == ["First", "Before", "Second", "Third", "After"]


@pytest.mark.databases
async def test_a_database_that_is_locked_or_away_refuses_work_and_loses_none(start, database, model, home, monkeypatch):
    monkeypatch.setattr(engines, "MAX_LOCK_SECONDS", 0.5)
    gateway = await start(limits=LIMITS)
    for fault in (locked, away) if database.url else (locked,):
        team = await live_through(fault, gateway, database, model, home)
        assert await team.contents("writer") == ["First", "Before", "Second", "Third", "After"]


@pytest.mark.databases("postgresql")
async def test_a_postgresql_that_is_frozen_gives_a_503_and_loses_nothing(start, stack, database, model, monkeypatch):
    proxy = await stack.enter_async_context(proxy_to(database.url))
    monkeypatch.setenv("MUSTER_DATABASE_URL", re.sub(r":\d+/", f":{urlsplit(proxy.url).port}/", database.url))
    ada, go = (await start()).client(), asyncio.Event()
    model.script(dispatches(writer="Draft"), says("42"), writer=says("Text", after=go))
    run = await ada.start("writer")
    await run.until("turn.delta", agent="writer")

    with proxy.frozen():
        go.set()
        refusals = await asyncio.gather(ada.get(run.path), *(ada.post("/api/threads", json={}) for _ in range(10)))
        assert {(each.status_code, each.json()["error"]) for each in refusals} == {(503, "database unavailable")}
    await until_ready(ada)
    assert (await run.outcome())["final"] == "42"
