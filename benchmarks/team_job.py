"""The team job on Muster and on Agno, in one run. Exits with 1 where a target is missed."""

import argparse
import asyncio
import statistics
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from benchmarks.contenders import Agno, Muster, check
from benchmarks.measuring import peak_megabytes, spread
from benchmarks.serving import PACED, at_once, served

WARM_UP_JOBS = 3
MAX_MEGABYTES = 200


@dataclass(frozen=True)
class Load:
    name: str
    jobs: int
    at_once: int
    model_flags: tuple[str, ...] = ()
    targets: Mapping[str, float] = field(default_factory=dict)
    """The highest ratio to Agno, by the field of a `Sample`."""


LOADS = (
    Load("One at a time, instant model", jobs=30, at_once=1, targets={"cpu_ms": 1 / 5}),
    Load("50 at once, paced model", 50, 50, PACED, {"seconds": 1 / 2, "megabytes": 1}),
)


@dataclass(frozen=True)
class Sample:
    cpu_ms: float
    """The server's user and system time, for each job."""
    seconds: float
    megabytes: float


async def measure(contender: Muster | Agno, load: Load) -> Sample:
    async with served(contender, *load.model_flags) as gateway:
        await at_once(WARM_UP_JOBS, job := partial(contender.job, gateway.http))
        cpu, start = gateway.cpu, time.perf_counter()
        for _ in range(load.jobs // load.at_once):
            await at_once(load.at_once, job)
        cpu, seconds = gateway.cpu - cpu, time.perf_counter() - start
        check(contender.answers_stored(gateway.folder) == WARM_UP_JOBS + load.jobs, "not every answer was stored")
        return Sample(cpu * 1000 / load.jobs, seconds, peak_megabytes(gateway.process))


async def compare(agno: Agno, repeats: int) -> bool:
    print("| Load | Measure | Muster | Agno | Ratio |\n|---|---|---|---|---|")
    met = True
    for load in LOADS:
        # Turn and turn about, so that a change in the machine's pace falls on both.
        pairs = [(await measure(Muster(), load), await measure(agno, load)) for _ in range(repeats)]
        for name, label, digits in (
            ("cpu_ms", "CPU a job, ms", 0),
            ("seconds", f"Wall time of {load.jobs} jobs, s", 1),
            ("megabytes", "Peak memory, MB", 0),
        ):
            ours, theirs = ([getattr(sample, name) for sample in side] for side in zip(*pairs, strict=True))
            ratio = statistics.median(ours) / statistics.median(theirs)
            print(f"| {load.name} | {label} | {spread(ours, digits)} | {spread(theirs, digits)} | {ratio:.2f} |")
            met &= ratio <= load.targets.get(name, ratio) and (name != "megabytes" or max(ours) < MAX_MEGABYTES)
    alone = await measure(Muster(), Load("One paced job", 1, 1, PACED))
    print(f"\nOne paced job alone takes {alone.seconds:.1f} s.")
    verdict = "met" if met else "MISSED"
    print(f"A fifth of Agno's CPU; 50 at once in half its time, in its memory and under {MAX_MEGABYTES} MB: {verdict}.")
    return met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agno-python", required=True, help="the interpreter of an environment that has Agno")
    parser.add_argument("--repeats", type=int, default=5)
    flags = parser.parse_args()
    sys.exit(not asyncio.run(compare(Agno(str(Path(flags.agno_python).absolute())), flags.repeats)))
