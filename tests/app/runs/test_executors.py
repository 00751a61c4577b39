import sys

from tests.support.processes import run

LOADED_LATE = """
import sys, app.services, sqlalchemy.inspection
before, had_dbos = dict(sqlalchemy.inspection._registrars), "dbos" in sys.modules
import app.runs.workflows
print(had_dbos, sqlalchemy.inspection._registrars.get(object) is before.get(object))
"""


async def test_dbos_is_loaded_late_and_that_does_not_change_how_other_threads_build_queries():
    assert (await run(sys.executable, "-c", LOADED_LATE)).stdout == "False True\n"
