import asyncio
import random
import shutil
import socket
import sqlite3
import time
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, NullPool
from sqlalchemy.schema import CreateTable

from app.errors import BadRequest
from app.services import open_store
from app.settings import load_settings
from app.store import runs, tables, threads, tokens
from app.store.database import open_database
from app.store.engines import address_of, make_engine
from app.store.migrate import migrate, run_migrations
from app.store.tables import schema
from app.store.transactions import DatabaseUnavailable
from muster.exceptions import ConfigError
from tests.support.client import LEADER, Team
from tests.support.processes import ROOT, run_muster
from tests.support.scripted_model import says

CATALOG = {
    "sqlite": ["SELECT type, name, tbl_name, CASE type WHEN 'table' THEN '' ELSE sql END FROM sqlite_master"],
    "postgresql": [
        "SELECT relname, relkind, reloptions FROM pg_class WHERE relnamespace = 'public'::regnamespace",
        "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'",
        "SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE NOT tgisinternal",
        "SELECT proname FROM pg_proc WHERE pronamespace = 'public'::regnamespace",
    ],
}


def all_about(db):
    """Every table's definition and rows, and whatever else the database holds. The order of columns is left out."""
    (found := MetaData()).reflect(db)
    facts = [row for query in CATALOG[db.dialect.name] for row in db.exec_driver_sql(query)]
    for table in found.tables.values():
        definition = str(CreateTable(table).compile(db)).splitlines()
        facts += [(table.name, line.strip(" \t,")) for line in definition]
        facts += [(table.name, sorted(row.items())) for row in db.execute(table.select()).mappings()]
    return sorted(map(str, facts))


@pytest.mark.databases
def test_the_migrations_make_the_schema_and_a_new_database_is_made_the_same_without_them(home, database):
    made = []
    for make in (run_migrations, migrate):
        (folder := home / make.__name__).mkdir()
        (folder / "muster.db").touch()
        with make_engine(address_of(folder, database.url), poolclass=NullPool).connect() as db:  # It rolls back.
            make(db)
            assert compare_metadata(MigrationContext.configure(db), schema) == []
            made.append(all_about(db))
    assert made[0] == made[1]


async def test_the_file_is_private(home):
    async with open_database(home / "a b%"):
        assert (home / "a b%/muster.db").stat().st_mode & 0o777 == 0o600


async def test_a_database_of_the_first_revision_opens_whole(start, model, home):
    (home / "data").mkdir()
    with closing(sqlite3.connect(home / "data/muster.db")) as db:
        db.executescript((ROOT / "tests/data/revision-0001.sql").read_text(encoding="utf-8"))
    ada = (await start()).client()
    found = await ada.ok("POST", "/api/threads/search")
    assert await ada.ok("POST", "/api/threads/search", {"metadata": found[0]["metadata"]}) == found[:1]
    team = Team(ada, {thread["metadata"]["agent_name"]: thread["thread_id"] for thread in found})
    model.script(says("Done"))
    assert await team.contents("writer") == ["Draft", "Text"]
    assert (await team.turn(LEADER)).status == []
    assert "Text" in model.calls[0].results
    model.script(says("Again"))
    assert (await (await ada.start(thread_ids=team.threads)).outcome())["final"] == "Again"


@pytest.mark.databases
async def test_processes_that_start_together_migrate_once():
    runs = await asyncio.gather(*(run_muster("token", "--name", f"n{number}") for number in range(4)))
    assert [(done.code, done.stderr) for done in runs] == [(0, "")] * 4


@pytest.mark.databases
async def test_a_failed_transaction_leaves_nothing(home, database):
    def half(db):
        tokens.add(db, "id", "name", "user")
        raise KeyError

    async with open_database(home, database.url or f"sqlite:///{home}/other.db") as opened:
        with pytest.raises(KeyError):
            await opened.write(half)
        assert await opened.read(tokens.oldest_first) == []


@pytest.mark.databases
async def test_processes_that_read_and_then_write_lose_no_update(home, database):
    def count_on(db):
        tokens.add(db, str(len(tokens.oldest_first(db))), "name", "user")

    async with open_database(home, database.url) as one, open_database(home, database.url) as other:
        await asyncio.gather(*(each.write(count_on) for each in (one, other) * 20))
        assert sorted(int(row.id) for row in await one.read(tokens.oldest_first)) == list(range(40))


@pytest.mark.databases("postgresql")
async def test_a_write_is_made_again_after_a_dropped_connection_but_not_after_an_unanswered_commit(database):
    tries = []

    def add(db, token_id):
        tries.append(token_id)
        if tries == ["early"]:
            db.fetch("SELECT pg_terminate_backend(pg_backend_pid())")
        tokens.add(db, token_id, "name", "user")

    async with open_store(load_settings()) as opened:
        await opened.write(add, "early")
        database.sql(
            "CREATE FUNCTION hang_up() RETURNS trigger LANGUAGE plpgsql AS "
            "'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()); RETURN NULL; END';"
            "CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON tokens INITIALLY DEFERRED "
            "FOR EACH ROW EXECUTE FUNCTION hang_up()"
        )
        with pytest.raises(DatabaseUnavailable, match="cannot be reached"):
            await opened.write(add, "late")
        assert tries == ["early", "early", "late"]
        await opened.check_ready()


async def test_a_server_that_is_not_there_is_named_without_its_password(home):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"postgresql://muster:CANARY@127.0.0.1:{closed.getsockname()[1]}/muster"
        with pytest.raises(ConfigError, match=r"postgresql://muster@127.*Check database_url") as refusal:
            await open_database(home, url).__aenter__()
    assert "CANARY" not in str(refusal.value)


def files_in(folder):
    """But for SQLite's shared memory, an index of the log that every reader writes to."""
    return {file.name: file.read_bytes() for file in folder.iterdir() if not file.name.endswith("-shm")}


@pytest.mark.databases
async def test_every_command_refuses_a_database_of_a_newer_version_and_changes_nothing(home, database, configure):
    def stored():
        if not database.url:
            return None
        names = database.sql("SELECT schemaname, tablename FROM pg_tables WHERE schemaname IN ('public', 'dbos')")
        return {table: database.sql(f"SELECT xmin::text, * FROM {'.'.join(table)}") for table in names}

    configure(auth={})
    async with open_store(load_settings()):
        pass
    database.sql("UPDATE alembic_version SET version_num = '9999'")
    before = files_in(home / "data"), stored()
    for command in ("serve --port 0", "token --name ada", "forget token:ada --yes", "ask Why", "mcp", "doctor"):
        done = await run_muster(*command.split())
        said = done.stdout + done.stderr
        assert (done.code > 0, "newer Muster" in said, "Traceback" in said) == (True, True, False), (command, said)
        assert (files_in(home / "data"), stored()) == before, command


@pytest.mark.parametrize("journal_mode", ["delete", "wal"])
async def test_a_newer_versions_backup_or_unfolded_log_stays_as_it_is(home, journal_mode):
    (home / "live").mkdir()
    with closing(sqlite3.connect(home / "live/muster.db")) as db:
        db.executescript(
            f"PRAGMA journal_mode = {journal_mode}; CREATE TABLE alembic_version AS SELECT '9' version_num"
        )
        copy = shutil.copytree(home / "live", home / "a ?#%")
    before = files_in(copy)
    with pytest.raises(ConfigError, match="newer Muster"):
        await open_database(copy).__aenter__()
    assert files_in(copy) == before


async def test_a_sqlite_that_is_too_old_is_named(home, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(ConfigError, match=r"needs 3\.35"):
        await open_database(home).__aenter__()


@pytest.mark.databases("postgresql")
async def test_a_database_in_a_narrow_encoding_is_named(home, database):
    database.administer("DROP DATABASE {}")
    database.administer("CREATE DATABASE {} TEMPLATE template0 ENCODING 'LATIN1' LOCALE 'C'")
    with pytest.raises(ConfigError, match="LATIN1"):
        await open_database(home, database.url).__aenter__()


@pytest.mark.databases
async def test_a_value_that_a_column_cannot_hold_is_a_bad_request_and_no_failure_of_the_database(database, caplog):
    refused = [
        (threads.record_briefing, "\ud800", "A key"),
        (threads.record_briefing, "A text", "\ud800"),
        (threads.create, "ada", {"json": {"half": "\ud800"}}),
        (threads.create, "ada", {"json": {"huge": 2**64}}),
        (runs.newest, "ada", 2**63, 1),
    ]
    only_on_sqlite = [
        (threads.record_briefing, "\x00", "A key"),
        (threads.record_briefing, "A text", "\x00"),
        (threads.record_briefing, random.Random(0).randbytes(2000).hex(), "A key past the size of an index's row"),
    ]
    most = 65_535 if database.url else 10
    async with open_store(load_settings()) as opened:
        if not database.url:
            for query, thread_id, roster in only_on_sqlite:
                await opened.write(query, thread_id, roster)
                assert await opened.read(threads.briefed_team, thread_id) == roster
            await opened.write(lambda db: db.driver.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, most))
        for query, *values in [*refused, *(only_on_sqlite if database.url else ()), (threads.find, ["a"] * (most + 1))]:
            with pytest.raises(BadRequest, match="cannot take this"):
                await opened.write(query, *values)
        assert "The database failed" not in caplog.text
        [kept] = await opened.write(threads.create, "ada", {"json": {"\x00": "\x00"}})
        assert kept.metadata == {"\x00": "\x00"}


async def test_a_file_that_is_no_database_is_named_and_left_alone(home):
    (home / "muster.db").write_text("My notes. " * 100)
    with pytest.raises(ConfigError, match=r"muster\.db: cannot open"):
        await open_database(home).__aenter__()
    assert (home / "muster.db").read_text() == "My notes. " * 100


@pytest.mark.databases
async def test_writes_that_queue_up_keep_their_order_and_one_that_raises_undoes_only_itself(home):
    def note(db, number):
        threads.record_briefing(db, f"thread-{number}", str(number))
        if number == 3:
            raise LookupError(number)
        return threads.briefed_team(db, f"thread-{number - 1}")

    async with open_store(load_settings()) as database:
        slow = database.write(lambda _: time.sleep(0.1))
        _, *results = await asyncio.gather(slow, *(database.write(note, n) for n in range(6)), return_exceptions=True)
        assert list(map(str, results)) == ["None", "0", "1", "3", "None", "4"]
        assert [await database.read(threads.briefed_team, f"thread-{n}") for n in (2, 3, 4)] == ["2", None, "4"]


@pytest.mark.databases
async def test_an_answer_is_stored_once_and_lasts_as_long_as_any_thread_that_has_heard_it(ada, team, model):
    async def copies():
        async with open_store(load_settings()) as database:
            return str(await database.read(lambda db: db.rows(tables.messages.select()))).count("<answer>")

    model.script(writer=says("<answer>"))
    await team.turn("writer")
    for name in ("writer", "researcher"):
        await ada.ok("DELETE", f"/api/threads/{team.threads[name]}")
        assert ((await team.notices(LEADER, "result"))[0].endswith(": <answer>"), await copies()) == (True, 1)
    await ada.ok("DELETE", f"/api/threads/{team.threads[LEADER]}")
    assert await copies() == 0
