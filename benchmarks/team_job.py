"""The team job on Muster and on its peers, in one run. Exits with 1 where a target is missed."""

import argparse
import asyncio
import statistics
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.chart import bar_chart
from benchmarks.contenders import Agno, DurableMuster, Muster, check
from benchmarks.measuring import peak_megabytes, spread
from benchmarks.peers import LangGraph, PydanticAi
from benchmarks.serving import PACED, at_once, served

WARM_UP_JOBS = 3
MAX_MEGABYTES = 200
RUN, ROUTER = "Muster, as a durable run", "Muster, through the router"


@dataclass(frozen=True)
class Load:
    name: str
    jobs: int
    at_once: int
    model_flags: tuple[str, ...] = ()
    measures: tuple[str, ...] = ("cpu_ms",)


LOADS = (
    Load("One at a time, instant model", jobs=30, at_once=1),
    Load("50 at once, paced model", 50, 50, PACED, ("seconds", "cpu_ms", "megabytes")),
)


@dataclass(frozen=True)
class Sample:
    cpu_ms: float
    """The server's user and system time, for each job."""
    seconds: float
    megabytes: float


MEASURES = {"cpu_ms": ("CPU a job, ms", 0), "seconds": ("Wall time, s", 1), "megabytes": ("Peak memory, MB", 0)}
"""The label of each field of a `Sample`, and its decimals."""


async def measure(contender: Muster | Agno, load: Load) -> Sample:
    async with served(contender, *load.model_flags) as gateway:
        await at_once(WARM_UP_JOBS, job := partial(contender.job, gateway.http))
        cpu, start = gateway.cpu, time.perf_counter()
        for _ in range(load.jobs // load.at_once):
            await at_once(load.at_once, job)
        cpu, seconds = gateway.cpu - cpu, time.perf_counter() - start
        check(contender.answers_stored(gateway.folder) == WARM_UP_JOBS + load.jobs, "not every answer was stored")
        return Sample(cpu * 1000 / load.jobs, seconds, peak_megabytes(gateway.process))


async def compare(contenders: Mapping[str, Any], repeats: int, chart: Path | None) -> bool:
    """The contenders are given by name, and one of them is Agno."""
    medians, peak = {}, 0.0
    for load in LOADS:
        # Turn and turn about, so that a change in the machine's pace falls on all.
        rounds = [{name: await measure(each, load) for name, each in contenders.items()} for _ in range(repeats)]
        columns = " | ".join(f"{MEASURES[measure][0]} | Over Agno" for measure in load.measures)
        print(f"| {load.name} | {columns} |\n|---|{'---|---|' * len(load.measures)}")
        for name in contenders:
            cells = []
            for each in load.measures:
                own, agno = ([getattr(samples[side], each) for samples in rounds] for side in (name, Agno.name))
                ratio = medians[name, load.at_once, each] = statistics.median(own) / statistics.median(agno)
                cells += [spread(own, MEASURES[each][1]), f"{ratio:.2f}"]
            print(f"| {name} | {' | '.join(cells)} |")
        if chart and load.at_once == 1:
            cpu = {name: statistics.median(samples[name].cpu_ms for samples in rounds) for name in contenders}
            chart.write_text(bar_chart("Server CPU for one team job, in ms (less is better)", cpu, "Muster"))
        peak = max(peak, *(samples[RUN].megabytes for samples in rounds))
        print(flush=True)
    alone = await measure(DurableMuster(), Load("One paced job", 1, 1, PACED))
    print(f"One paced run alone takes {alone.seconds:.1f} s.\n")

    verdicts = {
        "A run in 0.2 of Agno's CPU": medians[RUN, 1, "cpu_ms"] <= 0.2,
        "The router in 0.15": medians[ROUTER, 1, "cpu_ms"] <= 0.15,
        "50 runs in 0.25 of its time": medians[RUN, 50, "seconds"] <= 0.25,
        f"Those in under {MAX_MEGABYTES} MB": peak < MAX_MEGABYTES,
    }
    print(" ".join(f"{target}: {'met' if met else 'MISSED'}." for target, met in verdicts.items()))
    return all(verdicts.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agno-python", required=True, help="the interpreter of an environment that has the peers")
    parser.add_argument("--all-peers", action="store_true", help="LangGraph and pydantic-ai too, and not only Agno")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the CPU of a job in")
    flags = parser.parse_args()
    python = str(Path(flags.agno_python).absolute())
    peers = [Agno(python), *([LangGraph(python), PydanticAi(python)] if flags.all_peers else [])]
    everyone = {RUN: DurableMuster(), ROUTER: Muster()} | {peer.name: peer for peer in peers}
    sys.exit(not asyncio.run(compare(everyone, flags.repeats, flags.chart)))
