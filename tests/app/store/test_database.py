import asyncio
import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from app.store import tokens
from app.store.database import open_database
from app.store.tables import schema
from muster.exceptions import ConfigError
from tests.support.client import LEADER, Team
from tests.support.processes import ROOT, run_muster
from tests.support.scripted_model import says


async def test_the_migrations_make_the_schema_in_a_private_file(home):
    async with open_database(home / "a b%") as database:
        assert await database.read(lambda db: compare_metadata(MigrationContext.configure(db), schema)) == []
    assert (home / "a b%/muster.db").stat().st_mode & 0o777 == 0o600


async def test_a_database_of_the_first_revision_opens_whole(start, model, home):
    (home / "data").mkdir()
    with closing(sqlite3.connect(home / "data/muster.db")) as db:
        db.executescript((ROOT / "tests/data/revision-0001.sql").read_text(encoding="utf-8"))
    ada = (await start()).client()
    found = await ada.ok("POST", "/api/threads/search")
    team = Team(ada, {thread["metadata"]["agent_name"]: thread["thread_id"] for thread in found})
    model.script(says("Done"))
    assert await team.contents("writer") == ["Draft", "Text"]
    assert (await team.turn(LEADER)).status == []
    assert "交付内容为: Text" in model.calls[0].text


async def test_processes_that_start_together_migrate_once():
    runs = await asyncio.gather(*(run_muster("token", "--name", f"n{number}") for number in range(4)))
    assert [(done.code, done.stderr) for done in runs] == [(0, "")] * 4


async def test_a_failed_transaction_leaves_nothing(home):
    def half(db):
        tokens.add(db, "id", "name", "user")
        raise KeyError

    async with open_database(home, f"sqlite:///{home}/other.db") as database:
        with pytest.raises(KeyError):
            await database.write(half)
        assert await database.read(tokens.oldest_first) == []


async def test_a_database_of_a_newer_version_is_refused(home):
    async with open_database(home):
        pass
    with closing(sqlite3.connect(home / "muster.db")) as db, db:
        db.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(ConfigError, match="newer Muster"):
        await open_database(home).__aenter__()


async def test_a_file_that_is_no_database_is_named_and_left_alone(home):
    (home / "muster.db").write_text("My notes. " * 100)
    with pytest.raises(ConfigError, match=r"muster\.db: cannot open"):
        await open_database(home).__aenter__()
    assert (home / "muster.db").read_text() == "My notes. " * 100
