import sys

import pytest

from tests.support.client import RUNS
from tests.support.processes import run
from tests.support.scripted_model import says

LOADED_LATE = """
import sys, app.services
print("dbos" in sys.modules, "sqlalchemy.orm" in sys.modules)
"""


async def test_dbos_is_loaded_late_and_the_orm_that_it_needs_early():
    """Loading the ORM changes how queries are built, so a thread that built one meanwhile could fail."""
    assert (await run(sys.executable, "-c", LOADED_LATE)).stdout == "False True\n"


async def test_where_dbos_cannot_launch_a_run_is_refused_and_our_log_has_the_cause(ada, model, database, caplog):
    database.sql("ALTER TABLE dbos_migrations RENAME COLUMN version TO other")
    refused = await ada.post(RUNS, json={"message": "Why?", "agent_names": ["writer"]})
    assert (refused.status_code, "checkpoints" in refused.json()["detail"], database.count("threads")) == (503, True, 0)
    assert "no such column" in caplog.text
    database.sql("ALTER TABLE dbos_migrations RENAME COLUMN other TO version")
    model.script(says("42"))
    assert (await (await ada.start("writer")).outcome())["final"] == "42"


@pytest.mark.databases("postgresql")
async def test_dbos_takes_any_address_that_the_driver_does(start, model, database, monkeypatch):
    server, _, name = database.url.rpartition("/")
    monkeypatch.setenv("MUSTER_DATABASE_URL", f"{server}?dbname={name}")
    model.script(says("42"))
    assert (await (await (await start()).client().start("writer")).outcome())["final"] == "42"
