"""What durability costs: CPU beside the router, and runs that wait."""

import argparse
import asyncio
import statistics
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from itertools import product
from pathlib import Path

import aiohttp
import psutil

from benchmarks.contenders import DurableMuster, Muster
from benchmarks.measuring import free_port, listening, postgres, spread
from benchmarks.team_job import LOADS, MEASURES, Load, Sample, measure

MAX_CPU_RATIO = 2.5
MAX_WAITING_MEGABYTES = 50
WAITING_RUNS = 1000
IDLE_SECONDS = 20


@asynccontextmanager
async def servers(
    contender: Muster, count: int, *model_flags: str
) -> AsyncIterator[list[tuple[psutil.Process, aiohttp.ClientSession]]]:
    model_port = free_port()
    model = [sys.executable, "-m", "benchmarks.model_server", "--port", str(model_port), *model_flags]
    async with AsyncExitStack() as stack:
        folder, started = Path(stack.enter_context(tempfile.TemporaryDirectory())), []
        await stack.enter_async_context(listening(model, model_port, folder / "model.log"))
        for port in (free_port() for _ in range(count)):
            command = contender.command(folder, port, f"http://127.0.0.1:{model_port}/v1")
            server = await stack.enter_async_context(listening(command, port, folder / f"{port}.log"))
            http = await stack.enter_async_context(aiohttp.ClientSession(f"http://127.0.0.1:{port}"))
            await contender.prepare(http)
            started.append((server, http))
        yield started


async def on_database(name: str, kind: type[Muster], load: Load) -> Sample:
    with postgres() if name == "PostgreSQL" else nullcontext() as url:
        return await measure(kind(url), load)


async def cpu_beside_the_router(repeats: int) -> bool:
    print("| Database | Load | Measure | As a run | Through the router | Ratio |\n|---|---|---|---|---|---|")
    met = True
    for database, load in product(("SQLite", "PostgreSQL"), LOADS):
        pairs = [[await on_database(database, kind, load) for kind in (DurableMuster, Muster)] for _ in range(repeats)]
        for field in load.measures:
            label, digits = MEASURES[field]
            run, router = ([getattr(sample, field) for sample in side] for side in zip(*pairs, strict=True))
            ratio = statistics.median(run) / statistics.median(router)
            figures = f"{spread(run, digits)} | {spread(router, digits)} | {ratio:.2f}"
            print(f"| {database} | {load.name} | {label} | {figures} |")
            met &= field != "cpu_ms" or ratio <= MAX_CPU_RATIO
    return met


async def cost_of_waiting() -> bool:
    async def add_waiting(count: int) -> None:
        for _ in range(count // 10):
            await asyncio.gather(*(contender.wait_for_approval(http) for _ in range(10)))

    async def at_rest() -> tuple[float, float]:
        cpu = sum(server.cpu_times()[:2])
        await asyncio.sleep(IDLE_SECONDS)
        return server.memory_info().rss / 1e6, (sum(server.cpu_times()[:2]) - cpu) / IDLE_SECONDS * 100

    contender = DurableMuster()
    async with servers(contender, 1) as [(server, http)]:
        await contender.job(http)
        before = await at_rest()
        await add_waiting(WAITING_RUNS)
        after = await at_rest()
    print(
        f"With {WAITING_RUNS} runs waiting, the server holds {after[0]:.0f} MB and uses {after[1]:.1f}% of a core. "
        f"With none it was {before[0]:.0f} MB and {before[1]:.1f}%."
    )
    return after[0] - before[0] < MAX_WAITING_MEGABYTES and after[1] - before[1] < 1


async def main(repeats: int) -> bool:
    met = [await cpu_beside_the_router(repeats), await cost_of_waiting()]
    targets = (
        f"At most {MAX_CPU_RATIO} times the CPU",
        f"Under {MAX_WAITING_MEGABYTES} MB",
    )
    print("\n" + " ".join(f"{target}: {'met' if ok else 'MISSED'}." for target, ok in zip(targets, met, strict=True)))
    return all(met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    sys.exit(not asyncio.run(main(parser.parse_args().repeats)))
