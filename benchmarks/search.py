"""Finding one thread among 600, and among 60,000. Exits with 1 on a miss."""

import asyncio
import statistics
import sys
from typing import Any

from benchmarks.contenders import check
from benchmarks.growth import LargeTeam, ask
from benchmarks.measuring import spread
from benchmarks.script import members
from benchmarks.serving import Served, served

FEW, MANY = 600, 60_000
TEAM = 60
SAMPLES, SEARCHES = 5, 300
MAX_RATIO = 2


async def fill(gateway: Served, threads: int) -> dict[str, dict[str, Any]]:
    """Make that many threads, and return the ways to ask for one of the oldest."""
    names = members(TEAM - 1)
    wanted = (await gateway.team(names))[names[0]]
    for _ in range(threads // TEAM - 1):
        await gateway.team(names)
    metadata = (await ask(gateway, "GET", f"/api/threads/{wanted}"))["metadata"]
    return {"By its agent, role and team": {"metadata": metadata}, "By its id": {"ids": [wanted]}}


async def cpu_ms(gateway: Served, search: dict[str, Any]) -> float:
    before = gateway.cpu
    for _ in range(SEARCHES):
        check(len(await ask(gateway, "POST", "/api/threads/search", search)) == 1, "a thread was not found")
    return (gateway.cpu - before) * 1000 / SEARCHES


async def main() -> bool:
    print(f"| CPU of a search, ms | Among {MANY:,} | Among {FEW} | Ratio |\n|---|---|---|---|")
    met = True
    async with served(LargeTeam()) as small, served(LargeTeam()) as large:
        in_small, in_large = await fill(small, FEW), await fill(large, MANY)
        for way in in_small:
            pairs = [(await cpu_ms(small, in_small[way]), await cpu_ms(large, in_large[way])) for _ in range(SAMPLES)]
            few, many = (list(side) for side in zip(*pairs, strict=True))
            ratio = statistics.median(many) / statistics.median(few)
            print(f"| {way} | {spread(many, 2)} | {spread(few, 2)} | {ratio:.2f} |")
            met &= ratio <= MAX_RATIO
    print(f"\nAt most {MAX_RATIO} times the CPU: {'met' if met else 'MISSED'}.")
    return met


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
