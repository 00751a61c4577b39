"""Writes that overlap on PostgreSQL, and what their keys keep apart."""

import asyncio
import threading
import time

import pytest

from app.store import messages, runs, tables, threads
from app.store.database import open_database, writers_needed
from app.store.transactions import DatabaseUnavailable

pytestmark = pytest.mark.databases("postgresql")


@pytest.fixture
async def both(home, database):
    """Two processes' ways into one database."""
    async with open_database(home, database.url, 4) as one, open_database(home, database.url, 4) as other:
        yield one, other


async def until_one_waits(database):
    while not await asyncio.to_thread(
        database.sql, "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"
    ):
        await asyncio.sleep(0.01)


async def overlapping(database, first, second):
    """Hold the first write open until the second waits for it, or has ended. Each is a way in, keys and a change."""
    made, go = threading.Event(), threading.Event()

    def held_open(db):
        first[2](db)
        db.fetch("SELECT 1")
        made.set()
        go.wait(60)

    earlier = asyncio.ensure_future(first[0].write_on(first[1], held_open))
    await asyncio.to_thread(made.wait, 60)
    later, waits = (
        asyncio.ensure_future(second[0].write_on(*second[1:])),
        asyncio.ensure_future(until_one_waits(database)),
    )
    await asyncio.wait([later, waits], return_when=asyncio.FIRST_COMPLETED)
    waits.cancel()
    go.set()
    await earlier
    return await later


async def test_writes_that_share_no_key_overlap(both):
    together = threading.Barrier(8, timeout=60)

    def meet(db):
        db.fetch("SELECT 1")
        return together.wait()

    places = await asyncio.gather(*(each.write_on([f"key-{n}"], meet) for n, each in enumerate(both * 4)))
    assert sorted(places) == list(range(8))


async def test_those_that_share_one_or_have_none_lose_no_update(both):
    def count_on(db):
        threads.record_briefing(db, "counter", str(int(threads.briefed_team(db, "counter") or 0) + 1))

    keys = [None if n % 5 == 0 else [f"own-{n}", "shared"] for n in range(60)]
    await asyncio.gather(*(both[n % 2].write_on(each, count_on) for n, each in enumerate(keys)))
    assert await both[0].read(threads.briefed_team, "counter") == "60"


async def test_in_one_process_they_keep_their_order_also_through_a_write_that_waits(both):
    done = []

    def note(_db, name, seconds=0):
        time.sleep(seconds)
        done.append(name)

    asked = [(["a"], "slow", 0.1), (["a", "b"], "behind it"), (["b"], "behind that"), (None, "alone"), (["c"], "last")]
    await asyncio.gather(*(both[0].write_on(keys, note, *rest) for keys, *rest in asked))
    assert done == [name for _, name, *_ in asked]


async def test_a_run_is_never_put_behind_one_that_ends_meanwhile(both, database):
    one, other = both
    columns = {"owner": "ada", "conversation_id": "talk", "summary": {"thread_ids": {}}, "last_event": 1}
    await one.write(runs.add, "ahead", "Why?", durable=True, **columns)
    ending = one, ["ahead"], lambda db: runs.set_columns(db, "ahead", status="succeeded")
    position = await overlapping(database, ending, (other, ["next"], lambda db: runs.position(db, "ada", "talk", [])))
    assert position["behind"] is None


async def test_a_message_goes_with_the_last_of_two_threads_that_are_deleted_at_once(both, database):
    one, other = both
    await one.write(threads.create, "ada", {"first": {}, "second": {}})
    said = {"id": "m", "content": "Text"}
    await one.write(lambda db: threads.append(db, messages.add(db, "ada", said, ["first", "second"])))
    await overlapping(
        database,
        (one, ["first"], lambda db: threads.remove(db, "first")),
        (other, ["second"], lambda db: threads.remove(db, "second")),
    )
    assert await one.read(lambda db: db.rows(tables.messages.select())) == []


async def test_a_statement_that_fails_unseen_undoes_its_write_and_leaves_the_connection_usable(both):
    def fail_late(db):
        threads.record_briefing(db, "kept", "no")
        db.execute(tables.briefings.insert(), {"thread_id": "broken", "roster": None})
        db.execute(tables.secrets.insert(), {"name": "never", "value": "prepared"})

    for _ in range(8):
        with pytest.raises(Exception, match="not-null"):
            await both[0].write_on((), fail_late)
    await both[0].write_on((), lambda db: db.execute(tables.secrets.insert(), {"name": "now", "value": "prepared"}))
    assert await both[0].read(threads.briefed_team, "kept") is None


@pytest.mark.parametrize(
    ("seconds", "free", "writers"), [(0.0001, 90, 2), (0.0018, 90, 4), (0.1, 200, 16), (0.1, 5, 1)]
)
async def test_a_distant_database_gets_more_writers_where_it_has_connections_free(
    both, monkeypatch, seconds, free, writers
):
    assert await both[0].read(writers_needed) >= 1
    monkeypatch.setattr("app.store.database._round_trip_seconds", lambda db: seconds)
    monkeypatch.setattr("app.store.database._FREE_CONNECTIONS", f"SELECT {free}")
    assert await both[0].read(writers_needed) == writers


async def test_an_accounts_own_limit_on_connections_counts_too(home, database, monkeypatch):
    monkeypatch.setattr("app.store.database._round_trip_seconds", lambda db: 0.1)
    database.administer("ALTER DATABASE {} CONNECTION LIMIT 15")
    async with open_database(home, database.url, 1) as opened:
        assert await opened.read(writers_needed) == 2


async def test_just_after_a_failure_a_write_still_waits_its_turn(both, database):
    one, other = both
    with pytest.raises(DatabaseUnavailable):
        await other.read(lambda db: db.fetch("SELECT * FROM missing"))
    holding = threading.Event()

    def hold(db):
        db.fetch("SELECT 1")
        holding.set()
        time.sleep(0.4)

    first = asyncio.ensure_future(one.write_on(["key"], hold))
    await asyncio.to_thread(holding.wait, 60)
    assert await other.write_on(["key"], threads.record_briefing, "thread", "roster")
    await first


async def test_a_replica_that_freezes_in_the_middle_of_a_long_write_loses_its_locks(both, database):
    one, other = both
    frozen, thawed = threading.Event(), threading.Event()

    def freeze(db):
        if not frozen.is_set():
            db.fetch("SELECT 1")
            db.driver.pgconn.send_query_params(
                b"SELECT $1::text IS NULL", [b"long" * 50_000]
            )  # libpq sends this by itself.
            frozen.set()
            thawed.wait(60)

    first = asyncio.ensure_future(one.write_on(["key"], freeze))
    await asyncio.to_thread(frozen.wait, 60)
    try:
        assert await other.write(threads.record_briefing, "thread", "roster")
    finally:
        thawed.set()
        await asyncio.gather(first, return_exceptions=True)
