"""The team job on Muster and on Agno, in one run. Exits with 1 where a target is missed."""

import argparse
import asyncio
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from benchmarks.contenders import Agno, Muster, check
from benchmarks.measuring import free_port, listening, peak_megabytes, spread

WARM_UP_JOBS = 3
MAX_CPU_RATIO = 1 / 3
MAX_MEGABYTES = 200


@dataclass(frozen=True)
class Load:
    name: str
    jobs: int
    at_once: int
    model_flags: tuple[str, ...] = ()
    judges_cpu: bool = False
    """Under a load that fills a core, CPU a job mostly mirrors the wall time, so there it is shown and not judged."""


LOADS = (
    Load("One at a time, instant model", jobs=30, at_once=1, judges_cpu=True),
    Load("50 at once, paced model", 50, 50, ("--first-token-seconds", "0.2", "--token-seconds", "0.01")),
)


@dataclass(frozen=True)
class Sample:
    cpu_ms: float
    """The server's user and system time, for each job."""
    seconds: float
    megabytes: float


async def measure(contender: Muster | Agno, load: Load) -> Sample:
    """On a new server with an empty database."""
    model_port, port = free_port(), free_port()
    model = [sys.executable, "-m", "benchmarks.model_server", "--port", str(model_port), *load.model_flags]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = contender.command(folder, port, f"http://127.0.0.1:{model_port}/v1")
        async with (
            listening(model, model_port, folder / "model.log"),
            listening(command, port, folder / "server.log") as server,
            aiohttp.ClientSession(f"http://127.0.0.1:{port}", connector=aiohttp.TCPConnector(limit=0)) as http,
        ):
            await contender.prepare(http)
            await asyncio.gather(*(contender.job(http) for _ in range(WARM_UP_JOBS)))
            cpu, start = sum(server.cpu_times()[:2]), time.perf_counter()
            for _ in range(load.jobs // load.at_once):
                await asyncio.gather(*(contender.job(http) for _ in range(load.at_once)))
            cpu, seconds = sum(server.cpu_times()[:2]) - cpu, time.perf_counter() - start
            sample = Sample(cpu * 1000 / load.jobs, seconds, peak_megabytes(server))
        check(contender.answers_stored(folder) == WARM_UP_JOBS + load.jobs, "not every answer was stored")
    return sample


async def compare(agno: Agno, repeats: int) -> bool:
    print("| Load | Measure | Muster | Agno | Ratio |\n|---|---|---|---|---|")
    met = True
    for load in LOADS:
        # Turn and turn about, so that a change in the machine's pace falls on both.
        pairs = [(await measure(Muster(), load), await measure(agno, load)) for _ in range(repeats)]
        for field, label, digits in (
            ("cpu_ms", "CPU a job, ms", 0),
            ("seconds", f"Wall time of {load.jobs} jobs, s", 1),
            ("megabytes", "Peak memory, MB", 0),
        ):
            ours, theirs = ([getattr(sample, field) for sample in side] for side in zip(*pairs, strict=True))
            ratio = statistics.median(ours) / statistics.median(theirs)
            print(f"| {load.name} | {label} | {spread(ours, digits)} | {spread(theirs, digits)} | {ratio:.2f} |")
            met &= not (field == "cpu_ms" and load.judges_cpu and ratio > MAX_CPU_RATIO)
            met &= not (field == "megabytes" and max(ours) >= MAX_MEGABYTES)
    verdict = "met" if met else "MISSED"
    print(f"\nAt most a third of Agno's CPU one at a time, and always under {MAX_MEGABYTES} MB: {verdict}.")
    return met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agno-python", required=True, help="the interpreter of an environment that has Agno")
    parser.add_argument("--repeats", type=int, default=5)
    flags = parser.parse_args()
    sys.exit(not asyncio.run(compare(Agno(str(Path(flags.agno_python).absolute())), flags.repeats)))
