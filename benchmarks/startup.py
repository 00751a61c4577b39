"""How long `muster --help` and `muster serve` take to start, each beside its baseline. Exits with 1 on a miss."""

import argparse
import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import psutil

from benchmarks.contenders import DurableMuster, check
from benchmarks.measuring import ROOT, free_port, listening, peak_megabytes, spread
from benchmarks.serving import client_of

RELEASE = "8bad347"
HELP_TARGET, READY_TARGET = 2, 1 / 2
HELP_REPEATS, START_REPEATS = 15, 5
LIBRARIES = (
    "import gc, os; gc.disable(); import aiohttp, fastapi, jose.jwt, prometheus_client, pydantic_settings, "
    "sqlalchemy.orm, typer, uvicorn, uvloop, yaml; os._exit(0)"
)
"""What a server needs for any run, with none of Muster's own code."""


@dataclass(frozen=True)
class Start:
    ready: float
    """Seconds from the command to the first 200 of `/ready`."""
    cpu: float
    megabytes: float
    first_job: float
    """Seconds of the durable team job that follows at once."""


def seconds_of(arguments: Sequence[str], environment: dict[str, str]) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


async def start_server(source: Path, folder: Path, model_url: str, environment: dict[str, str]) -> Start:
    contender, port = DurableMuster(), free_port()
    command = contender.command(folder, port, model_url)
    async with client_of(f"http://127.0.0.1:{port}") as http, asyncio.timeout(120):
        with (folder / "log").open("w") as log:
            start = time.perf_counter()
            server = psutil.Popen(command, cwd=source, env=environment, stdout=log, stderr=log)
        try:
            while not await is_ready(http):
                if server.poll() is not None:
                    check(False, f"the server exited:\n{(folder / 'log').read_text()}")
                await asyncio.sleep(0.01)
            ready, cpu, megabytes = time.perf_counter(), sum(server.cpu_times()[:2]), peak_megabytes(server)
            await contender.prepare(http)
            await contender.job(http)
            return Start(ready - start, cpu, megabytes, time.perf_counter() - ready)
        finally:
            with suppress(psutil.NoSuchProcess):
                server.terminate()
            await asyncio.to_thread(server.wait)


async def is_ready(http: aiohttp.ClientSession) -> bool:
    with suppress(aiohttp.ClientConnectionError):
        async with http.get("/ready") as response:
            return response.status == 200
    return False


def show(what: str, ours: Sequence[float], theirs: Sequence[float], digits: int, target: float | None = None) -> bool:
    """Print a row, and return whether it meets its target."""
    ratio = statistics.median(ours) / statistics.median(theirs)
    met = target is None or ratio <= target
    verdict = "" if target is None else f"{target:g}: {'met' if met else 'MISSED'}"
    print(f"| {what} | {spread(list(ours), digits)} | {spread(list(theirs), digits)} | {ratio:.2f} | {verdict} |")
    return met


async def compare(baseline: Path, scratch: Path) -> bool:
    # Both sides run from cached bytecode, as an installed package does, and neither checkout is written to.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("MUSTER_", "PYTHON"))}
    environment["PYTHONPYCACHEPREFIX"] = str(scratch / "bytecode")
    print("| Measure | Muster | Baseline | Ratio | Target |\n|---|---|---|---|---|")

    # Here and below the sides take turns, and the first round only fills the cache.
    commands = ("-m", "app.adapters.cli", "--help"), ("-c", "import typer")
    _, *pairs = [[seconds_of(each, environment) for each in commands] for _ in range(HELP_REPEATS + 1)]
    met = show("`muster --help`, s, beside `import typer`", *zip(*pairs, strict=True), 3, HELP_TARGET)

    model_url = f"http://127.0.0.1:{(port := free_port())}/v1"
    model = [sys.executable, "-m", "benchmarks.model_server", "--port", str(port)]
    starts: dict[str, list[list[Start]]] = {"a new": [], "an existing": []}
    libraries = []
    async with listening(model, port, scratch / "model.log"):
        for _ in range(START_REPEATS + 1):
            sides = [(source, Path(tempfile.mkdtemp(dir=scratch))) for source in (ROOT, baseline)]
            for rounds in starts.values():
                rounds.append([await start_server(*side, model_url, environment) for side in sides])
            libraries.append(seconds_of(("-c", LIBRARIES), environment))
    for kind, (_, *rounds) in starts.items():
        for field, label, digits, target in (
            ("ready", f"Start to `/ready` on {kind} data folder, s, beside 0.1.0", 2, READY_TARGET),
            ("cpu", "CPU by then, s", 2, None),
            ("megabytes", "Peak memory by then, MB", 0, None),
            ("first_job", "The first durable job after that, s", 2, None),
        ):
            ours, theirs = ([getattr(start, field) for start in side] for side in zip(*rounds, strict=True))
            met &= show(label, ours, theirs, digits, target)
    released = [theirs.ready for _, theirs in starts["an existing"][1:]]
    show("Importing only the libraries that any run needs, s, beside the start of 0.1.0", libraries[1:], released, 2)
    return met


def released_checkout(folder: Path) -> Path:
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
    subprocess.run(["tar", "-x"], cwd=folder, input=archive, check=True)
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, help="a checkout of release 0.1.0. Default: one made from git")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        checkout = flags.baseline or released_checkout(Path(name, "released"))
        sys.exit(not asyncio.run(compare(checkout.absolute(), Path(name))))
