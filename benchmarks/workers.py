"""Durable team jobs a second with two workers, beside one, on SQLite and on PostgreSQL.

The model, the load and the database share the machine's cores with the server, so their CPU is shown too.
"""

import argparse
import asyncio
import os
import statistics
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from pathlib import Path

import psutil
import psycopg

from benchmarks.contenders import DurableMuster, check
from benchmarks.measuring import peak_megabytes, postgres, spread
from benchmarks.serving import at_once, served

AT_ONCE = 32
WARM_UP_JOBS, JOBS = 1, 6
"""For each of those, one after another."""


@dataclass
class WithWorkers(DurableMuster):
    workers: int = 1

    def command(self, folder: Path, port: int, model_url: str) -> list[str]:
        return [*super().command(folder, port, model_url), "--workers", str(self.workers)]


@dataclass(frozen=True)
class Sample:
    jobs_a_second: float
    server_ms: float
    """CPU a job, as the next three are."""
    model_ms: float
    load_ms: float
    database_ms: float
    cores_used: float
    """By those four together."""
    cores_of_others: float
    """Used meanwhile by the machine's other programs."""
    megabytes: float


def family_of(process: psutil.Process) -> list[psutil.Process]:
    return [process, *process.children(recursive=True)]


def cpu_of(processes: Iterable[psutil.Process]) -> float:
    """In seconds, with that of their children which have ended."""
    total = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def machine_cpu() -> float:
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


@contextmanager
def new_database(name: str) -> Iterator[tuple[str | None, psutil.Process | None]]:
    """Its URL and its server. SQLite has neither."""
    if name == "SQLite":
        yield None, None
        return
    with postgres() as url:
        with psycopg.connect(url) as db:
            server = psutil.Process(db.info.backend_pid).parent()
        yield url, server


async def measure(database: str, workers: int) -> Sample:
    with new_database(database) as (url, database_server):
        async with served(contender := WithWorkers(url, workers)) as gateway:

            async def jobs(count: int) -> None:
                for _ in range(count):
                    await contender.job(gateway.http)

            def cpu_so_far() -> list[float]:
                stores = family_of(database_server) if database_server else []
                return [*map(cpu_of, (family_of(gateway.process), [gateway.model], [psutil.Process()], stores))]

            await at_once(AT_ONCE, lambda: jobs(WARM_UP_JOBS))
            before, busy, start = cpu_so_far(), machine_cpu(), time.perf_counter()
            await at_once(AT_ONCE, lambda: jobs(JOBS))
            seconds, done = time.perf_counter() - start, AT_ONCE * JOBS
            cpu = [end - begin for begin, end in zip(before, cpu_so_far(), strict=True)]
            cores, others = sum(cpu) / seconds, max(machine_cpu() - busy - sum(cpu), 0) / seconds
            check(contender.answers_stored(gateway.folder) == done + AT_ONCE * WARM_UP_JOBS, "an answer was not stored")
            megabytes = sum(map(peak_megabytes, family_of(gateway.process)))
            return Sample(done / seconds, *(each * 1000 / done for each in cpu), cores, others, megabytes)


async def compare(repeats: int) -> None:
    cores = len(os.sched_getaffinity(0))
    print(
        "| Database | Workers | Jobs a second | CPU a job, ms: server | Model | Load | PostgreSQL "
        f"| Cores used, of {cores} | By other programs | Server's memory, MB |\n{'|---' * 10}|"
    )
    verdicts = []
    for database in ("SQLite", "PostgreSQL"):
        # Turn and turn about, so that a change in the machine's pace falls on both.
        pairs = [(await measure(database, 1), await measure(database, 2)) for _ in range(repeats)]
        medians = []
        for workers, samples in enumerate(zip(*pairs, strict=True), 1):
            columns = [[getattr(sample, field.name) for sample in samples] for field in fields(Sample)]
            medians.append(median := Sample(*map(statistics.median, columns)))
            print(
                f"| {database} | {workers} | {spread(columns[0], 1)} | {spread(columns[1], 1)} | {median.model_ms:.1f} "
                f"| {median.load_ms:.1f} | {median.database_ms:.1f} | {median.cores_used:.2f} "
                f"| {median.cores_of_others:.2f} | {median.megabytes:.0f} |"
            )
        one, two = medians
        allowed = min((cores - two.cores_of_others) / one.cores_used, 2)
        verdicts.append(
            f"{database}: two workers do {two.jobs_a_second / one.jobs_a_second:.2f} times the jobs of one. "
            f"At one worker's CPU a job, the free cores allow {allowed:.2f}."
        )
    print("", *verdicts, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    asyncio.run(compare(parser.parse_args().repeats))
