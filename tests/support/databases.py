"""The databases that tests run on, and what a test does in one past Muster."""

import os
import sqlite3
import uuid
from contextlib import closing, contextmanager

import psycopg
import pytest

POSTGRES_URL = os.environ.get("MUSTER_TEST_POSTGRES_URL")
"""Of an account that may create databases. Read now, as each test starts with no MUSTER_* variable."""


class Sqlite:
    name = "sqlite"
    url = None

    def __init__(self, home):
        self.file = home / "data/muster.db"

    def sql(self, statement):
        with closing(sqlite3.connect(self.file, timeout=30, isolation_level=None)) as db:
            return db.execute(statement).fetchall()

    def count(self, table):
        return self.sql(f"SELECT count(*) FROM {table}")[0][0]


class Postgres(Sqlite):
    name = "postgresql"

    def __init__(self):
        self._name = f"test_{uuid.uuid4().hex}"
        self.url = f"{POSTGRES_URL.rpartition('/')[0]}/{self._name}"

    def sql(self, statement):
        return _execute(self.url, statement)

    def administer(self, statement):
        _execute(POSTGRES_URL, statement.format(self._name))

    @contextmanager
    def away(self):
        """Meanwhile it has dropped its connections, and takes no new ones."""
        self.administer("ALTER DATABASE {} ALLOW_CONNECTIONS false")
        self.administer("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{}'")
        try:
            yield
        finally:
            self.administer("ALTER DATABASE {} ALLOW_CONNECTIONS true")


def _execute(url, statement):
    with psycopg.connect(url, autocommit=True) as db:
        cursor = db.execute(statement)
        return cursor.fetchall() if cursor.description else []


@contextmanager
def opened(name, home):
    if name == "sqlite":
        yield Sqlite(home)
        return
    if not POSTGRES_URL:
        assert not os.environ.get("CI"), "CI runs the tests under .ci/servers"
        pytest.skip("needs PostgreSQL: run `make test-servers`")
    database = Postgres()
    database.administer("CREATE DATABASE {}")
    os.environ["MUSTER_DATABASE_URL"] = database.url
    os.environ["MUSTER_LIMITS__DATABASE_WRITERS"] = "3"  # As on a distant one, where writes overlap.
    try:
        yield database
    finally:
        database.administer("DROP DATABASE {} WITH (FORCE)")
