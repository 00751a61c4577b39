"""How soon a server answers that is past its limits. Exits with 1 where a target is missed."""

import asyncio
import sys
import time
from typing import Any

from benchmarks.contenders import Muster, check
from benchmarks.measuring import percentile_99, spread
from benchmarks.script import TOKEN_BYTES, asking_for
from benchmarks.serving import at_once, served

LIMIT, SURPLUS = 500, 500
SURPLUS_SECONDS = 5
MAX_REFUSAL_MS = MAX_HEALTH_MS = 250


async def past_the_limit() -> bool:
    """A caller holds all the turns that it may, and goes on asking for more."""

    async def timed(delay: float, request: Any, status: int) -> float:
        await asyncio.sleep(delay)
        start = time.perf_counter()
        async with await request() as response:
            check(response.status == status, f"the answer was {response.status}, not {status}")
            check(status != 429 or "retry-after" in response.headers, "a 429 has no Retry-After")
        return (time.perf_counter() - start) * 1000

    async def accepted(place: int, threads: dict[str, str]) -> None:
        await asyncio.sleep(place / 100)
        async with await gateway.open_turn(threads, asking_for(400 * TOKEN_BYTES)) as response:
            begun.release()
            check(b'data: {"status"' in (await response.read())[-200:], "an accepted turn failed")

    begun = asyncio.Semaphore(0)
    async with served(Muster(), "--token-seconds", "0.05") as gateway:
        spare, *teams = await at_once(LIMIT + 1, gateway.team)
        working = asyncio.gather(*(accepted(*each) for each in enumerate(teams)))
        await asyncio.wait_for(at_once(LIMIT, begun.acquire), 20)
        delays = [place * SURPLUS_SECONDS / SURPLUS for place in range(SURPLUS)]
        refusals, probes = await asyncio.gather(
            asyncio.gather(*(timed(delay, lambda: gateway.open_turn(spare, "More"), 429) for delay in delays)),
            asyncio.gather(*(timed(delay, lambda: gateway.http.get("/health"), 200) for delay in delays[::10])),
        )
        await working
    print(f"| With {LIMIT} turns streaming | Time, ms | 99th percentile |\n|---|---|---|")
    for name, times in ((f"{SURPLUS} more get a 429", refusals), ("`/health`", probes)):
        print(f"| {name} | {spread(times, 0)} | {percentile_99(times):.0f} |")
    return percentile_99(refusals) <= MAX_REFUSAL_MS and max(probes) <= MAX_HEALTH_MS


if __name__ == "__main__":
    met = asyncio.run(past_the_limit())
    print(f"\n99% of the refusals, and every probe, within {MAX_HEALTH_MS} ms: {'met' if met else 'MISSED'}.")
    sys.exit(not met)
