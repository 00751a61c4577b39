"""The server as a real process: its start, its signals and its death."""

import asyncio
import json
import re
import resource
import signal
import sys

import httpx
import pytest

from muster.strategies.choice import NAMES
from reference.flags import all_commands
from tests.support.client import LEADER, Team, eventually, read
from tests.support.processes import MUSTER, run, run_muster
from tests.support.scripted_model import says

LOGIN = "/api/v1/auth/login/username"
UVICORN = (sys.executable, "-m", "uvicorn", "app.main:app")
LISTING_IMPORTS = (sys.executable, "-X", "importtime", "-m", "app.adapters.cli")


async def test_with_nobody_configured_an_admin_token_is_kept_and_not_logged(spawn, home):
    first = await spawn()
    command = re.search(r"run: (.*)", first.process.log)[1]
    token = (await run("sh", "-c", command)).stdout.strip()
    assert token not in first.process.log
    assert (home / "data/admin-token").stat().st_mode & 0o777 == 0o600
    assert (await first.client(None).post(LOGIN, json={"username": "ada"})).status_code == 401
    await (await spawn()).client(token=token).ok("POST", "/api/agents", {"name": "a", "shared": True})
    assert (home / "data/admin-token").read_text().strip() == token


async def test_tokens_are_made_and_revoked_under_a_running_server(gateway, home):
    token = (await run_muster("token", "--name", "ci", "--role", "readonly")).stdout.strip()
    ci = gateway.client(token=token)
    assert [(await ci.get("/api/models")).status_code, (await ci.post("/api/threads")).status_code] == [200, 403]
    assert (await run_muster("token", "--list")).stdout.startswith("ci\treadonly\t")
    assert (await run_muster("token", "--revoke", "ci")).code == 0
    assert (await ci.get("/api/models")).status_code == 401
    assert (await run_muster("token", "--revoke", "ci")).code == 1
    assert not (home / "data/admin-token").exists()


async def test_a_hashed_password_logs_in(start):
    hashed = (await run_muster("hash-password", stdin="\ufeffpässword \r\n")).stdout.strip()
    gateway = await start(auth={"users": [{"username": "ada", "password_hash": hashed}]})
    assert await gateway.client(None).ok("POST", LOGIN, {"username": "ada", "password": "pässword "})


@pytest.mark.parametrize("flags", [("--config", "wrong.yaml"), ("--data-dir", "wrong.yaml")])
async def test_a_server_that_cannot_start_says_why_in_one_line(home, flags):
    (home / "wrong.yaml").write_text("language: fr")
    done = await run_muster("serve", "--port", "0", *flags)
    assert (done.code, done.stderr.count("\n"), done.stderr.startswith("Error: wrong.yaml")) == (1, 1, True)


@pytest.mark.skipif(sys.platform != "linux", reason="reads another process's limits, which only Linux allows")
async def test_the_server_makes_room_for_its_turns_sockets(spawn):
    gateway = await spawn(command=("sh", "-c", 'ulimit -S -n 256; exec "$0" serve "$@"', MUSTER))
    assert resource.prlimit(gateway.process.process.pid, resource.RLIMIT_NOFILE)[0] > 256


def imported(log):
    """With their packages, as the log leaves out a module that `importlib` is asked for."""
    names = {line.rpartition("|")[2].strip() for line in log.splitlines() if line.startswith("import time:")}
    return names | {name.partition(".")[0] for name in names}


async def test_help_imports_nothing_that_it_does_not_show():
    done = await run(*LISTING_IMPORTS, "--help")
    assert ("hash-password" in done.stdout, "typer" in (loaded := imported(done.stderr))) == (True, True)
    assert loaded & {"asyncio", "pydantic", "markdown_it", "pygments", "fastapi", "sqlalchemy", "app.settings"} == set()


@pytest.mark.parametrize("command", [(), ("run",), ("runs", "decide")])
async def test_help_is_as_typer_alone_shows_it_and_loads_no_engine(command):
    plain = "from app.adapters.cli.root import cli; cli(prog_name='muster')"
    done = await run(*LISTING_IMPORTS, *command, "--help")
    assert done.stdout == (await run(sys.executable, "-c", plain, *command, "--help")).stdout != ""
    assert "muster.agents" not in imported(done.stderr)


def test_help_names_every_strategy():
    [flag] = [each for each in dict(all_commands())["muster run"].params if each.name == "strategy"]
    assert flag.help.partition(".")[0] == ", ".join(NAMES)


async def test_a_server_starts_and_answers_without_what_only_some_need(configure, spawn, model):
    configure()
    model.script(writer=says("Text"))
    gateway = await spawn(command=(*LISTING_IMPORTS, "serve"))
    assert (await (await gateway.client().init("writer")).turn("writer")).text == "Text"
    assert await gateway.stop(signal.SIGTERM) == 0
    only_for_some = {
        *("alembic", "dbos", "httpx", "jsonschema", "markdown_it", "mcp", "psycopg", "rich", "tenacity"),
        *("opentelemetry.sdk", "app.upstream.remote.upstream", "app.adapters.workers.supervisor"),
    }
    assert imported(gateway.process.log) & {"fastapi", *only_for_some} == {"fastapi"}


async def stopped_listening(gateway):
    try:
        await gateway.client().get("/health")
    except httpx.TransportError:
        return True
    return False


async def test_sigterm_lets_turns_finish_whether_or_not_anyone_reads_them(configure, spawn, start, model):
    configure()
    gateway = await spawn()
    team = await gateway.client().init("researcher", "writer")
    go, later = asyncio.Event(), asyncio.Event()
    model.script(writer=says("Text", after=go), researcher=says("Facts", after=later))
    writing = await team.open("writer")
    await (await team.open("researcher")).aclose()
    gateway.process.process.send_signal(signal.SIGTERM)
    await eventually(lambda: stopped_listening(gateway))
    go.set()
    assert (await read(writing)).status == "子智能体writer完成Go.工作"
    await asyncio.sleep(0.3)
    later.set()
    assert await gateway.process.process.wait() == 0
    assert len(await Team((await start()).client(), team.threads).notices(LEADER, "result")) == 2


@pytest.mark.parametrize("command", [{}, {"command": UVICORN}], ids=["muster serve", "uvicorn"])
async def test_a_turn_that_outlasts_the_grace_period_fails_openly(configure, spawn, start, model, command):
    configure(limits={"shutdown_grace_seconds": 0.3})
    gateway = await spawn(**command)
    team = await gateway.client().init("writer")
    model.script(writer=says("Text", after=asyncio.Event()))
    writing = await team.open("writer")
    gateway.process.process.send_signal(signal.SIGTERM)
    assert (await read(writing)).error["error"] == "interrupted"
    await gateway.process.process.wait()
    assert "Traceback" not in gateway.process.log
    assert len(await Team((await start()).client(), team.threads).notices(LEADER, "failure")) == 1


async def test_after_kill_9_every_acknowledged_turn_is_there_once_and_the_rest_have_failed(configure, spawn, model):
    names = ["stuck", *(f"s{number}" for number in range(8))]
    configure(specialists=names)
    gateway = await spawn()
    team = await gateway.client().init(*names)
    model.script(stuck=says("Never", after=asyncio.Event()), **{name: says(f"<{name}>") for name in names[1:]})
    stuck = await team.open("stuck", "Endless")

    async def until_its_last_frame(name):
        async for line in (await team.open(name)).aiter_lines():
            if line.startswith('data: {"status"'):
                return json.loads(line[6:])
        return None

    assert all(await asyncio.gather(*map(until_its_last_frame, names[1:])))
    await gateway.crash()

    team = Team((await spawn()).client(), team.threads)
    model.script(says("Done"), stuck=says("Now"))
    assert (await team.turn(LEADER)).status == []
    assert 'Failure of stuck on the task "Endless"' in model.calls_of("leader")[0].text
    assert (await team.client.ok("GET", stuck.headers["content-location"]))["status"] == "error"
    for member in team.threads:
        held = "".join(await team.contents(member))
        assert [held.count(f"<{name}>") for name in names[1:]] == [1] * 8
    assert len(await team.notices(LEADER, "failure")) == 1
    assert (await team.turn("stuck")).text == "Now"


async def test_the_demos_runs_are_found_with_its_admin_token_and_its_folders_are_private(spawn, home):
    gateway = await spawn("--demo")
    admin = gateway.client(token=(home / "data/demo/admin-token").read_text().strip())
    started = await admin.start("writer")
    assert (await run_muster("runs", "list", "--demo", "--url", gateway.url)).stdout.startswith(started.id)
    assert [(home / folder).stat().st_mode & 0o777 for folder in ("data", "data/demo")] == [0o700, 0o700]
