"""From the Dockerfile's install steps to a whole job, with no engine. It installs from the package index."""

import asyncio
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support.client import LEADER, Client, eventually, read
from tests.support.compose import check_out, services_in
from tests.support.docs import blocks, need
from tests.support.images import Builder
from tests.support.processes import run
from tests.support.scripted_model import calls, dispatches, says
from tests.support.stack import Stack

PYTHON = os.environ.get("MUSTER_TEST_IMAGE_PYTHON")

pytestmark = pytest.mark.skipif(not PYTHON, reason="needs a Python 3.12 at MUSTER_TEST_IMAGE_PYTHON")


@pytest.fixture
async def deployed(configure, home):
    need("bash", "curl", "pg_config")
    check_out(home)
    writer = {"name": "writer", "kind": "model", "system_prompt": "I am writer.", "skills": ["haiku"]}
    researcher = {"name": "researcher", "kind": "model", "system_prompt": "I am researcher."}
    configure(on_model={"api_key": "${DEEPSEEK_API_KEY}"}, agents=[researcher, writer], auth={})
    (home / "skills/haiku").mkdir(parents=True)
    (home / "skills/haiku/SKILL.md").write_text(blocks("docs/guides/tools.md", "markdown")[0])
    (home / ".env").write_text("POSTGRES_PASSWORD='a@b/c:%41 $HOME #?+'\nDEEPSEEK_API_KEY=sk-from-env\n")
    python = Path(shutil.which(PYTHON) or PYTHON).resolve(strict=True)
    # Not pytest's folder, which other users cannot enter.
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        open_to_all = all(each.stat().st_mode & 0o001 for each in python.parents)
        yield Stack(await services_in(home), Builder(folder, python), folder, can_change_user=open_to_all)


async def test_the_stack_does_a_job_lets_a_turn_finish_at_a_stop_and_keeps_its_data(deployed, model, stack):
    assert [name for name in ("gateway", "aegra", "postgres") if await deployed.is_healthy(name)] == []
    async with deployed.up():
        model.script(dispatches(researcher="Find", writer="Write"), says("The answer"))
        model.script(researcher=says("<facts>"), writer=[calls("load_skill", {"name": "haiku"}), says("<verse>")])
        docker = (
            f'docker() {{ while [ "$1" != gateway ]; do shift; done; {deployed.exec_prefix("gateway")} "${{@:2}}"; }}'
        )
        documented = deployed.local(blocks("docs/guides/deployment.md", "bash")[1])
        done = await run("bash", "-ec", f'{docker}\n{documented}\necho "$MUSTER_TOKEN"')
        assert (done.code, '"researcher"' in done.stdout, "The answer" in done.stdout) == (0, True, True), done
        assert all(part in model.calls[-1].text for part in ("<facts>", "<verse>"))
        assert "five, seven and five" in model.calls_of("writer")[-1].text
        assert {call.headers["authorization"] for call in model.calls} == {"Bearer sk-from-env"}
        checkup = await run("sh", "-c", f"{deployed.exec_prefix('gateway')} muster doctor")
        assert checkup.code == 0, checkup.stdout

        async with Client(deployed.url) as nobody:
            assert (await nobody.get("/api/agents")).status_code == 401
        me = await stack.enter_async_context(Client(deployed.url, done.stdout.split()[-1]))
        team, go_on = await me.init("researcher"), asyncio.Event()
        model.script(researcher=says("<late facts>", after=go_on))
        response = await team.open("researcher")
        await model.called("researcher", 2)
        deployed.processes["gateway"].terminate()

        async def is_stopping():
            return not await deployed.is_healthy("gateway")

        await eventually(is_stopping)
        go_on.set()
        assert (await read(response)).text == "<late facts>"
        assert await asyncio.to_thread(deployed.processes["gateway"].wait) == 0

    async with deployed.up():
        model.script(says("Still here"))
        assert (await team.turn(LEADER)).status == []
        assert model.calls[-1].text.count("<late facts>") == 1
