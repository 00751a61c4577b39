"""`muster serve --workers`, as real processes."""

import asyncio
import json
import os
import re
import signal
import sys
from collections import Counter
from contextlib import suppress
from subprocess import PIPE

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.client import eventually, read
from tests.support.processes import MUSTER, run_muster, started
from tests.support.scripted_model import dispatches, says

TWO = ("--workers", "2")
AS_JSON = {"logging": {"format": "json"}}
PLANS = ("muster_turns_total", "succeeded", "leader")


@pytest.fixture(autouse=True)
def temporary(home, monkeypatch):
    """Where the server's temporary files go."""
    (folder := home / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


def lines(gateway, message=""):
    """Fails unless each line of the log is one whole object."""
    return [line for line in map(json.loads, gateway.process.lines) if line["message"].startswith(message)]


async def logged(gateway, message, count=1):
    async def enough():
        return len(found := lines(gateway, message)) >= count and found

    return await eventually(enough)


async def processes(gateway, started_so_far=2):
    """The latest process of each worker."""
    found = await logged(gateway, "Started server process", started_so_far)
    pids = {line["worker"]: int(re.search(r"\d+", line["message"])[0]) for line in found}
    return {worker: psutil.Process(pid) for worker, pid in pids.items()}


async def one_client_each(gateway, name="ada"):
    """Connections go to the workers in turn, and a client keeps its connection."""
    clients = [gateway.client(name), gateway.client(name)]
    for client in clients:
        await client.get("/health")
    return clients


async def scraped(client):
    families = text_string_to_metric_families((await client.get("/metrics")).text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


async def all_gone(workers):
    def lives(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    async def none_lives():
        return not any(map(lives, workers.values()))

    return await eventually(none_lives)


async def refuses_connections(gateway):
    try:
        await gateway.client().get("/health")
    except httpx.TransportError as error:
        return isinstance(error, httpx.ConnectError)
    return False


async def test_a_burst_of_connections_is_shared_evenly_and_the_port_with_nobody(configure, spawn, home):
    configure(**AS_JSON)
    (home / ".env").write_text("MUSTER_WORKERS=2\n")
    gateway = await spawn()
    client = gateway.client()
    await asyncio.gather(*(client.get("/api/models", headers={"connection": "close"}) for _ in range(100)))
    requests = await logged(gateway, "request", 100)
    assert Counter((line["worker"], line["client"]) for line in requests) == {
        ("1", "127.0.0.1"): 50,
        ("2", "127.0.0.1"): 50,
    }
    assert {line["worker"] for line in lines(gateway)} == {"supervisor", "1", "2"}

    for flags in (TWO, ("--workers", "1")):
        second = await run_muster("serve", "--port", gateway.url.rpartition(":")[2], *flags)
        assert (second.code > 0, "already in use" in second.stderr) == (True, True)


LOGS_A_LOT = """
import logging, pathlib, sys
from app.adapters.logs import BatchingHandler
logging.root.addHandler(BatchingHandler(sys.argv[1], pathlib.Path("lock")))
for _ in range(100):
    logging.error(sys.argv[1] * 20_000)
print(flush=True)
input()
"""


async def test_lines_stay_whole_where_both_wait_for_a_full_pipe():
    reading, writing = os.pipe()
    streams = {"stdin": PIPE, "stdout": PIPE, "stderr": writing}
    async with (
        started(sys.executable, "-c", LOGS_A_LOT, "1", **streams) as one,
        started(sys.executable, "-c", LOGS_A_LOT, "2", **streams) as two,
    ):
        os.close(writing)
        await asyncio.gather(one.stdout.readline(), two.stdout.readline())
        with os.fdopen(reading) as log:
            written = await asyncio.to_thread(lambda: [frozenset(log.readline()) for _ in range(200)])
    assert Counter(written) == {frozenset("1\n"): 100, frozenset("2\n"): 100}


@pytest.mark.databases
async def test_a_dead_worker_is_replaced_and_neither_its_runs_nor_its_counts_are_lost(configure, spawn, model):
    configure(limits={"lost_after_seconds": 2}, **AS_JSON)
    gateway = await spawn(*TWO)
    go = asyncio.Event()
    model.script_by_rule(
        leader=lambda call: says("Done") if call.results else dispatches(writer="Draft"),
        writer=lambda call: says("Text", after=go),
    )
    # Each worker's first run, at the same moment.
    runs = await asyncio.gather(*(client.start("writer") for client in await one_client_each(gateway)))
    await model.called("writer", 2)
    operators = await one_client_each(gateway, "ops")

    async def all_agree():
        views = [await scraped(operator) for operator in operators]
        return all(each["muster_work_in_flight",] == 2 and each.get(PLANS) == 2 for each in views) and views[0]

    before = await eventually(all_agree)
    workers = await processes(gateway)
    assert before["process_resident_memory_bytes",] > max(each.memory_info().rss for each in workers.values())

    workers["1"].kill()
    await logged(gateway, "Worker 1 was killed by signal 9.")
    assert [(await gateway.client().get("/ready")).status_code for _ in range(4)] == [200] * 4
    await logged(gateway, "Worker 1 is back.")
    await logged(gateway, "Taking over run")
    go.set()
    for run in runs:
        run.client = gateway.client()
        assert (await run.outcome())["final"] == "Done"

    async def counted():
        after = await scraped(gateway.client("ops"))
        return (
            after.get(("muster_runs_total", "succeeded", "leader")) == 2
            and not after["muster_work_in_flight",]
            and after
        )

    after = await eventually(counted)
    assert (after[PLANS], after["process_cpu_seconds_total",] > before["process_cpu_seconds_total",]) == (4, True)
    assert not [line for line in lines(gateway) if "stack" in line]


IMPATIENT = """
from app.adapters.cli import main
from app.adapters.workers import supervisor
supervisor._MAX_SILENT_SECONDS = 6
main()
"""


async def test_a_worker_that_hangs_is_replaced_and_an_idle_one_is_not(configure, spawn):
    configure(**AS_JSON)
    gateway = await spawn(*TWO, command=(sys.executable, "-c", IMPATIENT, "serve"))
    hung = (await processes(gateway))["1"]
    hung.suspend()
    try:
        await logged(gateway, "Worker 1 is back.")
    finally:
        with suppress(psutil.NoSuchProcess):
            hung.kill()
    assert [line["message"] for line in lines(gateway, "Worker ")] == [
        "Worker 1 hung for 6 s, and was killed. Another starts in 0.5 s.",
        "Worker 1 is back.",
    ]
    assert [(await gateway.client().get("/ready")).status_code for _ in range(4)] == [200] * 4


async def test_what_the_database_holds_is_counted_once(configure, spawn, model):
    configure()
    gateway = await spawn(*TWO)
    team = await gateway.client().init("researcher", "writer")
    go = asyncio.Event()
    model.script(writer=says("Text", after=go), researcher=says("Facts"))
    writing = await team.open("writer")
    await team.turn("researcher")  # Its notice waits for the writer's turn to end.
    for operator in await one_client_each(gateway, "ops") * 2:
        assert (await scraped(operator))["muster_notices_waiting",] == 1
    go.set()
    await read(writing)


async def turn_on_each_worker(gateway, model, go):
    model.script_by_rule(writer=lambda call: says("Text", after=go))
    return [await (await client.init("writer")).open("writer") for client in await one_client_each(gateway)]


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGTERM, 0), (signal.SIGINT, 0), (signal.SIGKILL, -9)])
async def test_every_worker_finishes_its_turns_and_nothing_is_left(configure, spawn, model, temporary, stop, code):
    configure(**AS_JSON)
    gateway, go = await spawn(*TWO), asyncio.Event()
    turns, workers = await turn_on_each_worker(gateway, model, go), await processes(gateway)
    assert list(temporary.iterdir())
    gateway.process.process.send_signal(stop)
    await logged(gateway, "Shutting down", 2)
    assert await refuses_connections(gateway)
    go.set()
    assert [(await read(turn)).text for turn in turns] == ["Text", "Text"]
    assert await gateway.process.process.wait() == code
    await all_gone(workers)
    assert (list(temporary.iterdir()), {line["level"] for line in lines(gateway)}) == ([], {"info"})


async def test_a_second_ctrl_c_ends_the_grace_period(configure, spawn, model):
    configure(limits={"shutdown_grace_seconds": 600}, **AS_JSON)
    gateway = await spawn(*TWO)
    turns = await turn_on_each_worker(gateway, model, asyncio.Event())
    gateway.process.process.send_signal(signal.SIGINT)
    await logged(gateway, "Shutting down", 2)
    assert await gateway.stop(signal.SIGINT) == 0
    assert [(await read(turn)).error["error"] for turn in turns] == ["interrupted"] * 2


async def test_a_stop_while_they_start_is_clean(temporary):
    async with started(MUSTER, "serve", "--port", "0", *TWO, stderr=PIPE) as server:

        async def both():
            return len(children := psutil.Process(server.pid).children()) == 2 and dict(enumerate(children))

        workers = await eventually(both)
        server.send_signal(signal.SIGINT)
        assert (await server.wait(), b"Traceback" in await server.stderr.read()) == (0, False)
    await all_gone(workers)
    assert not list(temporary.iterdir())


async def test_one_that_cannot_come_back_is_tried_ever_more_slowly_while_the_other_serves(configure, spawn, database):
    configure(**AS_JSON)
    gateway = await spawn(*TWO)
    database.sql("UPDATE alembic_version SET version_num = '9999'")
    (await processes(gateway))["2"].terminate()
    first, second, *_ = [line["message"] for line in await logged(gateway, "Worker 2", 2)]
    assert first == "Worker 2 exited with status 0. Another starts in 0.5 s."
    assert re.fullmatch(r"Worker 2 could not start: The database was written by a newer .* in 1 s\.", second)
    assert [(await gateway.client().get("/ready")).status_code for _ in range(2)] == [200, 200]
    assert await gateway.stop(signal.SIGTERM) == 0


async def test_a_failure_at_the_start_is_one_line(home, temporary):
    (home / "file").touch()
    done = await run_muster("serve", "--port", "0", "--data-dir", "file", *TWO)
    assert (done.code, done.stderr.count("\n"), done.stderr.startswith("Error: file")) == (1, 1, True)
    assert not list(temporary.iterdir())


@pytest.mark.parametrize("value", ["0", "two", "1.5", "-1", "257"])
async def test_a_wrong_number_of_workers_is_refused(value):
    done = await run_muster("serve", "--port", "0", env=os.environ | {"MUSTER_WORKERS": value})
    assert (done.code, done.stderr.count("\n"), "MUSTER_WORKERS" in done.stderr) == (1, 1, True)


async def test_they_share_one_first_token_one_key_and_one_history(spawn, home):
    gateway = await spawn(*TWO, "--demo", "--history", "history.jsonl")
    token = (home / "data/demo/admin-token").read_text().strip()
    admin = gateway.client(token=token)
    await asyncio.gather(*(admin.run() for _ in range(20)))
    records = [json.loads(line) for line in (home / "history.jsonl").read_text().splitlines()]
    assert [record["index"] for record in records] == list(range(1, 21))
    assert len((await run_muster("token", "--list", "--demo")).stdout.splitlines()) == 1
    assert (gateway.process.log.count("admin token"), "encryption key" in gateway.process.log) == (1, False)


async def test_an_agents_program_cannot_write_into_the_workers_metrics(configure, spawn):
    script = 'echo "<$PROMETHEUS_MULTIPROC_DIR>"'
    configure(agents=[{"name": "probe", "kind": "cli", "command": "sh", "args": ["-c", script], "stdin": True}])
    gateway = await spawn(*TWO)
    assert "<>" in (await gateway.client().run())["final"]
