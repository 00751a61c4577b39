"""Time and memory at the usual size and at ten times it. Exits with 1 where either grows faster than the work."""

import argparse
import asyncio
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.contenders import RUNS, Muster, check
from benchmarks.measuring import peak_megabytes
from benchmarks.script import SPECIALISTS, asking_for, asking_members, members, prose, text_of
from benchmarks.serving import Served, at_once, served

GROWTH = 10
SHORT = 100
"""Bytes in a message whose size is not the point."""
NOISE = 1.2
LEAST_MEGABYTES = 2
"""Less than this is lost in how the allocator takes memory from the system."""
SAMPLES, SAMPLE_SECONDS = 5, 0.5

Operation = Callable[[], Awaitable[Any]]


class LargeTeam(Muster):
    def config(self, model_url: str) -> dict[str, Any]:
        config = super().config(model_url)
        config["agents"] += [{"name": name, "kind": "model"} for name in members(AGENTS.usual * GROWTH)]
        return config


async def ask(gateway: Served, method: str, path: str, body: Any = None) -> Any:
    async with gateway.http.request(method, path, json=body) as response:
        response.raise_for_status()
        return await response.json()


async def job(gateway: Served, agents: int, size: int) -> None:
    body = {"message": asking_members(agents, size), "agent_names": members(agents)}
    run = await ask(gateway, "POST", f"{RUNS}?wait=true", body)
    written = [len(turn["text"]) for turn in run["turns"] if turn["agent"] != "main-agent"]
    check((written, run["final"].strip()) == ([size] * agents, text_of("leader")), "a job's text is wrong")


async def with_agents(gateway: Served, count: int) -> dict[str, Operation]:
    names = [SPECIALISTS[0], *members(count - 1)]

    async def turn() -> None:
        await gateway.turn(await gateway.team(names), asking_for(SHORT))

    return {
        "A new team, and one turn that all hear of": turn,
        WHOLE_JOB: lambda: job(gateway, count, SHORT),
    }


async def with_messages(gateway: Served, count: int) -> dict[str, Operation]:
    kinds = [("human", SHORT), ("ai", 20 * SHORT)] * (count // 2)
    messages = [{"type": kind, "content": prose(str(at), size)} for at, (kind, size) in enumerate(kinds)]

    async def fill() -> tuple[dict[str, str], str]:
        threads = await gateway.team()
        path = f"/api/threads/{threads[SPECIALISTS[0]]}/state"
        await ask(gateway, "POST", path, {"values": {"messages": messages}})
        return threads, path

    async def read() -> None:
        check(len((await ask(gateway, "GET", path))["values"]["messages"]) > count, "a thread is too short")

    async def fill_and_delete() -> None:
        async with gateway.http.delete((await fill())[1].removesuffix("/state")) as response:
            response.raise_for_status()

    threads, path = await fill()
    return {
        "Reading the thread": read,
        "Writing and deleting it": fill_and_delete,
        "A turn on it": lambda: gateway.turn(threads, asking_for(SHORT)),
    }


async def with_bytes(gateway: Served, size: int) -> dict[str, Operation]:
    message = f"{prose('task', size)} {asking_for(size)}"

    async def turn() -> None:
        await gateway.turn(await gateway.team(SPECIALISTS), message)

    return {
        "A turn, with that much in and out": turn,
        "A run whose specialist writes that much": lambda: job(gateway, 1, size),
    }


async def with_runs(gateway: Served, count: int) -> dict[str, Operation]:
    async def store_a_share() -> None:
        for _ in range(count // 20):
            await ask(gateway, "POST", f"{RUNS}?wait=true", {"message": asking_for(SHORT), "agent_names": ["member0"]})

    async def page() -> None:
        check(len((await ask(gateway, "GET", RUNS))["runs"]) == 20, "a page is short")

    async def search() -> None:
        found = await ask(gateway, "POST", "/api/threads/search", {"metadata": {"agent_name": SPECIALISTS[0]}})
        check(len(found) == 1, "a thread was not found")

    await gateway.team()
    await at_once(20, store_a_share)
    return {"Another run": lambda: job(gateway, 1, SHORT), "A page of them": page, "A search of their threads": search}


@dataclass(frozen=True)
class Dimension:
    name: str
    usual: int
    prepare: Callable[[Served, int], Awaitable[dict[str, Operation]]]


AGENTS = Dimension("agents", 8, with_agents)
DIMENSIONS = (
    AGENTS,
    Dimension("messages", 200, with_messages),
    Dimension("bytes", 20_000, with_bytes),
    Dimension("runs", 1000, with_runs),
)
WHOLE_JOB = "A run in which all work, and all hear of it"
"""Ten times the turns each tell ten times the threads, so this is a hundred times the work."""


@dataclass(frozen=True)
class Cost:
    cpu_ms: float
    wall_ms: float
    megabytes: float
    """The peak so far, above what the warm server held before its data was made."""


async def cost_of(operation: Operation, gateway: Served, at_rest: float) -> Cost:
    cpu_times, wall_times = [], []
    for _ in range(SAMPLES):
        cpu, start, times = gateway.cpu, time.perf_counter(), 0
        while time.perf_counter() - start < SAMPLE_SECONDS:
            await operation()
            times += 1
        cpu_times.append((gateway.cpu - cpu) * 1000 / times)
        wall_times.append((time.perf_counter() - start) * 1000 / times)
    added = peak_megabytes(gateway.process) - at_rest
    return Cost(statistics.median(cpu_times), statistics.median(wall_times), max(added, LEAST_MEGABYTES))


async def costs_at(dimension: Dimension, size: int) -> dict[str, Cost]:
    async with served(LargeTeam()) as gateway:
        for _ in range(3):
            await job(gateway, 1, SHORT)
        Path(f"/proc/{gateway.process.pid}/clear_refs").write_text("5")  # Resets the peak.
        at_rest = peak_megabytes(gateway.process)
        operations = await dimension.prepare(gateway, size)
        return {name: await cost_of(operation, gateway, at_rest) for name, operation in operations.items()}


async def main(names: list[str]) -> bool:
    print("| Size | Work | Allowed | CPU, ms | Wall time, ms | Added memory, MB |\n|---|---|---|---|---|---|")
    met = True
    for dimension in (each for each in DIMENSIONS if each.name in names):
        sizes = dimension.usual, dimension.usual * GROWTH
        usual, large = [await costs_at(dimension, size) for size in sizes]
        for name in usual:
            work = GROWTH**2 if name == WHOLE_JOB else GROWTH
            pairs = list(zip(vars(usual[name]).values(), vars(large[name]).values(), strict=True))
            figures = " | ".join(f"{few:,.0f} to {many:,.0f} ({many / few:.1f})" for few, many in pairs)
            print(f"| {sizes[0]:,} to {sizes[1]:,} {dimension.name} | {name} | {work} | {figures} |", flush=True)
            met &= all(many / few <= work * NOISE for few, many in pairs)
    print(f"\nNo faster than the work: {'met' if met else 'MISSED'}.")
    return met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    everything = [each.name for each in DIMENSIONS]
    parser.add_argument("--only", nargs="+", choices=everything, default=everything)
    sys.exit(not asyncio.run(main(parser.parse_args().only)))
