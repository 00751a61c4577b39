"""The generated client: programs on it compile strictly, and work against a live server."""

import asyncio
import json
import os
import re
import shutil
from pathlib import Path

import pytest

from tests.support.docs import blocks, lacking, need
from tests.support.processes import ROOT, run
from tests.support.proxy import proxy_to
from tests.support.scripted_model import HANG_UP, Reply, calls, chunk, dispatches, ending, says

CLIENT = ROOT / "clients/typescript"
_ANY = re.compile(r"^(?!\s*(/?\*|//)).*\bany\b", re.M)


@pytest.fixture
def compiled(home):
    """Builds the client from today's document, and gives a function that compiles a program beside it."""
    need("node", "npm")
    if not (CLIENT / "node_modules").is_dir():
        lacking("needs the client's packages: run `make client`")

    async def compile_program(source):
        built = await run("npm", "run", "build", cwd=CLIENT)
        assert built.code == 0, built.stdout + built.stderr
        (home / "node_modules").mkdir()
        (home / "node_modules/muster-client").symlink_to(CLIENT)
        (home / "program.mts").write_text(source, encoding="utf-8")
        options = ("--strict", "--target", "es2022", "--module", "nodenext")
        done = await run(str(CLIENT / "node_modules/.bin/tsc"), *options, "program.mts")
        assert done.code == 0, done.stdout
        sources = (source, *(file.read_text(encoding="utf-8") for file in (CLIENT / "src").glob("*.ts")))
        assert [found[0] for text in sources for found in _ANY.finditer(text)] == []
        return shutil.which("node"), "program.mjs"

    return compile_program


async def test_a_program_does_a_router_job_a_durable_run_and_a_coordinator_run(compiled, gateway, model, stack):
    command = await compiled(Path(__file__).with_name("program.ts").read_text(encoding="utf-8"))
    proxy, go = await stack.enter_async_context(proxy_to(gateway.url)), asyncio.Event()
    cut_in_two = Reply([chunk(content="你好"), go, chunk(content="世界"), *ending()])
    broken = Reply([chunk(content="Half"), HANG_UP])
    model.script(dispatches(researcher="Dig"), says("Routed"), dispatches(writer="Draft"), says("Durable"))
    model.script(calls("ask_user", {"question": "Of what?"}), says("4711"), broken)
    model.script(researcher=says("Facts"), writer=[cut_in_two, says("Coordinated")])
    running = asyncio.create_task(run(*command, proxy.url, "token-ada"))
    await model.called("writer")
    await asyncio.sleep(0.3)
    await proxy.fail(None)
    go.set()
    done = await running
    assert done.code == 0, done.stderr
    assert json.loads(done.stdout) == [
        "Routed",
        {"written": "你好世界", "final": "Durable"},
        ["租金.txt", "The rent is 4711", 4711],
        ["ok", "Coordinated"],
        ["upstream error", None],
        ["run not found", 404],
    ]


async def test_the_documented_program_prints_the_answer(compiled, gateway, model):
    [source] = blocks("docs/guides/http.md", "ts")
    declared = "declare const process: { env: Record<string, string | undefined> };\n"
    command = await compiled(declared + source.replace("http://127.0.0.1:8000", gateway.url))
    model.script(says("Because."))
    assert (await run(*command, env=os.environ | {"MUSTER_TOKEN": "token-ada"})).stdout.endswith("Because.\n")
