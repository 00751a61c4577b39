"""`muster run` and `muster agents`, and the coordinator's flags of `muster serve`."""

import asyncio
import json
import os
import re
import signal
import sys
from pathlib import Path

import pytest

from app.adapters.cli import main
from muster import __version__
from tests.support.processes import MUSTER, run_muster, started
from tests.support.scripted_model import USAGE, dispatches, every_time, refuses, replies, stalls
from tests.support.teams import echoes, have_ended, on_model, python, sleeper, sleepers_ids


@pytest.fixture
def muster(capsys):
    """Calls `main` in this process, and gives the exit status, the output and the error."""

    def call(*arguments):
        try:
            code, said = main(arguments), ""
        except SystemExit as ending:
            code, said = (1, ending.code) if isinstance(ending.code, str) else (ending.code, "")
        printed = capsys.readouterr()
        return code, printed.out, printed.err + said

    return call


@pytest.fixture
def write(home):
    def to_file(**config):
        (home / "team.json").write_text(json.dumps(config))
        return "--config", "team.json"

    return to_file


def test_the_plain_output(muster):
    code, out, _ = muster(
        "run", "--demo", "--prompt", "Hi\x1b[2J", "--strategy", "sequential", "--order", "beta", "--usage", "--trace"
    )
    heads = re.findall("^[=-].*", out, re.M)
    assert (code, heads) == (
        0,
        ["== strategy: sequential ==", "--- step 1 ---", "== FINAL ==", "== USAGE ==", "== TRACE =="],
    )
    _, step, final, usage, trace = re.split("^[=-].*\n", out, flags=re.M)[1:]
    assert (json.loads(step)["agent"], final) == ("beta", "beta processed: Hi[2J\n")
    assert (json.loads(usage)["cache_hits"], json.loads(trace)["spans"]) == (0, 1)


def test_json_with_three_rounds_for_any_strategy_and_a_trace_after_it(muster):
    _, out, _ = muster("run", "--agents", "a, b", "--prompt", "文", "--strategy", "BROADCAST", "--json", "--trace")
    result, _, trace = out.partition("== TRACE ==\n")
    assert result == json.dumps(json.loads(result), ensure_ascii=False, indent=2) + "\n"
    assert (len(json.loads(result)["rounds"]), json.loads(trace)["spans"]) == (3, 6)


def test_the_flags_reach_the_run_and_beat_the_config(muster, write):
    config = write(agents=echoes(*"abc"), coordinator={"strategy": "relay", "rounds": 2})

    def rounds(*flags):
        return json.loads(muster("run", *config, "--prompt", "x", "--json", *flags)[1])["rounds"]

    assert [record["kind"] for record in rounds()] == ["relay"] * 2
    judged = rounds(
        "--strategy", "auto", "--rounds", "1", "--judge", "c", "--context-max-chars", "4", "--context-window", "1"
    )
    assert (len(judged), judged[1]["agent"], len(judged[1]["response"])) == (2, "c", len("c echo: …1234"))
    assert list(rounds("--strategy", "supervisor", "--supervisor", "b", "--workers", "c")[1]["assigned"]) == ["c"]


def test_the_team_flags_in_their_order(muster, write):
    flags = [*write(agents=echoes("own")), "--demo", "--agents", "x,y"]
    teams = [
        [json.loads(line)["name"] for line in muster("agents", *flags[start:])[1].splitlines()] for start in (0, 2, 3)
    ]
    assert teams == [["own"], ["alpha", "beta"], ["x", "y"]]
    assert [each["has_handler"] for each in json.loads(muster("agents", "--demo", "--json")[1])] == [True, True]


def test_the_demo_answers_a_configs_model_calls_with_no_key(muster, write):
    config = write(agents=[{"name": "a", "kind": "deepseek"}])
    assert "[scripted demo]" in muster("run", *config, "--demo", "--prompt", "x", "--rounds", "1")[1]


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        ("run --demo", 2, "--prompt"),
        ("run --demo --prompt x --strategy duel", 2, "Unknown strategy"),
        ("run --prompt x", 1, "No team"),
        ("agents", 1, "No team"),
        ("run --config missing.yaml --prompt x", 1, "missing.yaml"),
        ("run --demo --prompt x --judge ghost", 1, "ghost"),
        ("serve --role s3cret", 1, "ROLE:TOKEN"),
        ("serve --role s3cret:user", 1, "unknown roles"),
        ("serve --role user:", 1, "empty token"),
        ("serve --token s3cret密", 1, "characters that no key or token has"),
        ("run --config=~/missing.yaml --prompt x", 1, f"{Path.home()}/missing.yaml"),
        ("serve --history .", 1, "cannot keep the history"),
    ],
)
def test_exit_statuses(muster, arguments, code, said):
    status, out, error = muster(*arguments.split())
    assert (status, out, said in error, "s3cret" in error.replace("user:s3cret", "")) == (code, "", True, False)


async def test_a_failed_agent_is_no_failure_and_a_failed_run_prints_no_answer(write, model):
    flags = ["run", *write(agents=on_model(model, "a", "b")), "--prompt", "x", "--strategy", "sequential"]
    model.script(a=refuses(500), b=[replies("B"), every_time(stalls())])
    partial, failed = await run_muster(*flags), await run_muster(*flags, "--order", "b", "--timeout", "0.5")
    assert (partial.code, partial.stdout.endswith("== FINAL ==\nB\n")) == (0, True)
    assert (failed.code, "FINAL" in failed.stdout, failed.stderr) == (1, False, "Error: b failed: timeout\n")


async def test_a_spent_budget_prints_the_finished_work_and_cache_saves_calls(write, model):
    config = write(agents=on_model(model, "a"), coordinator={"budget": {"max_calls": 2}})
    model.script(a=replies("x"))
    done = await run_muster("run", *config, "--prompt", "x", "--cache", "--json")
    printed = json.loads(done.stdout)
    assert (done.code, "max_calls" in done.stderr, len(printed["partial"])) == (1, True, 2)
    assert printed["meta"]["usage"] == {"total": USAGE, "agents": {"a": USAGE}, "cache_hits": 1}


@pytest.mark.parametrize(
    ("command", "number", "code"), [("run", "SIGTERM", 143), ("run", "SIGHUP", 129), ("ask", "SIGTERM", 143)]
)
async def test_a_signal_ends_the_programs_of_a_command(configure, model, home, command, number, code):
    configure(agents=[{"name": "a"} | sleeper()])
    model.script(*[dispatches(a="Go")] * (command == "ask"))
    question = ["--prompt", "x"] if command == "run" else ["x"]
    async with started(MUSTER, command, *question) as process:
        pids = await sleepers_ids(home)
        process.send_signal(getattr(signal, number))
        assert (await process.wait(), await have_ended(pids)) == (code, True)


async def test_a_cli_agent_works_on_the_servers_own_loop(configure, spawn, home):
    configure(agents=[{"name": "a"} | python("print(len(sys.stdin.read()))", stdin=True), {"name": "b"} | sleeper()])
    ada = (await spawn()).client()
    assert (await ada.run("x" * 2**20, "sequential", order=["a"]))["final"] == str(2**20)
    running = asyncio.create_task(ada.run("x"))
    pids = await sleepers_ids(home)
    running.cancel()
    assert await have_ended(pids)


def test_mocks_need_no_config_so_another_projects_is_left_alone(muster, home):
    (home / "config.yaml").write_text("language: python")
    assert [muster("agents", *flags)[0] for flags in (["--demo"], ["--agents", "a"], [])] == [0, 0, 1]


def test_a_file_of_the_replaced_package_loads_with_warnings(muster, write, caplog):
    agents = [{"name": "Critic"}, {"name": "critic", "url": "n/a", "kind": "echo"}, {"name": "Critic", "role": "Later"}]
    listed = json.loads(muster("agents", "--json", *write(agents=agents, coordinator={"strategy": ""}))[1])
    assert [(each["name"], each["role"]) for each in listed] == [("Critic", "Later"), ("critic", None)]
    assert ("twice" in caplog.text, "agents[1].url is ignored" in caplog.text) == (True, True)
    assert "limits.rounds" in muster("agents", *write(coordinator={"rounds": 51}))[2]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
async def test_output_to_a_full_disk_fails_without_a_stack():
    with Path("/dev/full").open("wb") as full:
        async with started(MUSTER, "doctor", "--demo", stdout=full.fileno(), stderr=asyncio.subprocess.PIPE) as process:
            said = await process.stderr.read()
            assert await process.wait() != 0
    assert (said.startswith(b"Error: [Errno 28] No space left"), b"Traceback" in said) == (True, False)


def test_the_version(muster):
    assert muster("--version") == (0, f"muster {__version__}\n", "")


async def test_serve_takes_the_runners_flags(spawn, home):
    os.environ |= {"DS_AGENT_ROLES": '{"user": "stale", "operator": "o"}', "DS_HISTORY_FILE": "unused.jsonl"}
    flags = "--demo --token unused --role user:u:1 --history h.jsonl --history-prompt-limit 1 --history-final-limit 0"
    flags += " --session-ttl 60 --max-sessions 3 --max-runs 9"
    gateway = await spawn(*flags.split(), command=(sys.executable, "-m", "app.adapters.http"))
    assert (await gateway.client(token="u:1").run("Hi"))["final"] == "alpha received: Hi\n\nbeta processed: Hi"
    assert [(await gateway.client(token=token).get("/agents")).status_code for token in ("unused", "stale")] == [
        401,
        401,
    ]
    ops = gateway.client(token="o")
    [record] = (await ops.ok("GET", "/history"))["records"]
    assert (record["prompt"], record["final"], sorted(file.name for file in home.glob("*.jsonl"))) == (
        "H…",
        "",
        ["h.jsonl"],
    )
    assert (await ops.ok("GET", "/sessions")).items() >= {"ttl": 60, "max_sessions": 3}.items()
    assert "server" not in (await ops.get("/health")).headers


@pytest.mark.parametrize("command", [(MUSTER, "serve"), (sys.executable, "-m", "uvicorn", "app.main:app")])
async def test_the_variables_give_an_admin_token_and_a_history_and_the_log_masks_keys(spawn, home, command):
    os.environ |= {"DS_AGENT_TOKEN": "lone", "DS_HISTORY_FILE": "h.jsonl"}
    gateway = await spawn(command=command)
    admin = gateway.client(token="lone")
    assert (await admin.register(*echoes("a")))[0] == 200
    for key in ("sk-hidden", "ghp-hidden", "pypi-hidden", "last"):
        assert (await admin.ok("GET", f"/health?key={key}"))["history"] == "on"
        await admin.get(f"/key={key}")
    gateway.process.process.terminate()
    await gateway.process.process.wait()
    assert (gateway.process.log.count('path="/key=***"'), "hidden" in gateway.process.log) == (3, False)
