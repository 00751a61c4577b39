import sys

import pytest

from tests.support.client import RUNS
from tests.support.processes import run
from tests.support.scripted_model import says

LOADED_LATE = """
import sys, app.services, sqlalchemy.inspection
before, had_dbos = dict(sqlalchemy.inspection._registrars), "dbos" in sys.modules
import app.runs.workflows
print(had_dbos, sqlalchemy.inspection._registrars.get(object) is before.get(object))
"""


async def test_dbos_is_loaded_late_and_that_does_not_change_how_other_threads_build_queries():
    assert (await run(sys.executable, "-c", LOADED_LATE)).stdout == "False True\n"


async def test_where_dbos_cannot_launch_a_run_is_refused_and_our_log_has_the_cause(ada, model, database, caplog):
    database.sql("CREATE TABLE dbos_migrations (other INTEGER)")
    refused = await ada.post(RUNS, json={"message": "Why?", "agent_names": ["writer"]})
    assert (refused.status_code, "checkpoints" in refused.json()["detail"], database.count("threads")) == (503, True, 0)
    assert "no such column" in caplog.text
    database.sql("DROP TABLE dbos_migrations")
    model.script(says("42"))
    assert (await (await ada.start("writer")).outcome())["final"] == "42"


@pytest.mark.databases("postgresql")
async def test_dbos_takes_any_address_that_the_driver_does(start, model, database, monkeypatch):
    server, _, name = database.url.rpartition("/")
    monkeypatch.setenv("MUSTER_DATABASE_URL", f"{server}?dbname={name}")
    model.script(says("42"))
    assert (await (await (await start()).client().start("writer")).outcome())["final"] == "42"
