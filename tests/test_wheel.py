import sys

import pytest

from tests.support.processes import run
from tests.support.wheel import use_wheel


@pytest.fixture
async def site(home):
    return await use_wheel(home)


async def test_a_wheel_carries_all_that_the_demo_needs(site):
    where = await run(sys.executable, "-c", "from app.settings.loading import PACKAGED; print(PACKAGED)")
    assert where.stdout.strip() == str(site / "app/packaged")
    done = await run(sys.executable, "-m", "app.adapters.cli", "ask", "--demo", "Why?")
    assert (done.code, "3 results" in done.stdout) == (0, True), done.stderr


async def test_and_the_console_and_the_api_docs(site, spawn):
    client = (await spawn("--demo", command=(sys.executable, "-m", "app.adapters.cli", "serve"))).client(None)
    for path in ("/", "/console/run/run.css", "/console/words/zh.js", "/docs/swagger-ui.css", "/openapi.json"):
        assert (await client.get(path)).status_code == 200, path


PROGRAM = """
import asyncio, app, muster
from muster import strategies

async def main():
    coordinator = muster.build_coordinator({"agents": [{"name": "a", "kind": "echo"}, {"name": "b"}]})
    print(*(coordinator.run("x", name)["meta"]["status"] for name in strategies.STRATEGIES))

print(app.OWNER, muster.__file__)
asyncio.run(main())
"""


async def test_the_library_works_from_a_wheel_under_a_loop_and_beside_a_programs_own_app(site, home):
    (home / "app").mkdir()
    (home / "app/__init__.py").write_text("OWNER = 'theirs'")
    (home / "program.py").write_text(PROGRAM)
    done = await run(sys.executable, "program.py")
    assert (done.stdout.split(), done.stderr) == (["theirs", str(site / "muster/__init__.py"), *["ok"] * 6], "")
    assert (site / "muster/py.typed").exists()
