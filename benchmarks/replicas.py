"""How long an event takes to reach a reader on another replica. Exits with 1 on a miss."""

import asyncio
import sys
from datetime import UTC, datetime

import orjson

from benchmarks.contenders import RUNS, DurableMuster, check
from benchmarks.measuring import percentile_99, postgres, spread
from benchmarks.runs import servers
from benchmarks.serving import PACED
from muster import sse

MAX_DELAY_MS = 150
FOLLOWED_RUNS = 5


async def delay_to_another_replica() -> bool:
    async def delays_in_a_run() -> list[float]:
        frames, delays = sse.FrameReader(2**26), []
        async with other.get(f"{RUNS}/{await contender.start(one)}/events") as response:
            async for chunk in response.content.iter_any():
                now = datetime.now(UTC)
                events = [orjson.loads(event.data) for event in map(sse.parse, frames.feed(chunk)) if event]
                delays += ((now - datetime.fromisoformat(event["at"])).total_seconds() * 1000 for event in events)
        check(events[-1]["status"] == "succeeded", "a run failed")
        return delays

    with postgres() as url:
        contender = DurableMuster(url)
        async with servers(contender, 2, *PACED) as ((_, one), (_, other)):
            await delays_in_a_run()  # To warm both.
            runs = await asyncio.gather(*(delays_in_a_run() for _ in range(FOLLOWED_RUNS)))
    delays = [delay for run in runs for delay in run]
    print("| Events | Delay, ms | 99th percentile |\n|---|---|---|")
    print(f"| {len(delays)} | {spread(delays, 0)} | {percentile_99(delays):.0f} |")
    return percentile_99(delays) <= MAX_DELAY_MS


if __name__ == "__main__":
    met = asyncio.run(delay_to_another_replica())
    print(f"\n99% within {MAX_DELAY_MS} ms: {'met' if met else 'MISSED'}.")
    sys.exit(not met)
