"""What a token costs through the provider library, beside our own client on the same scripted stream."""

import asyncio
import statistics
import time
from functools import partial
from typing import Any

from benchmarks.contenders import Muster
from benchmarks.measuring import peak_megabytes, spread
from benchmarks.script import TOKEN_BYTES, asking_for
from benchmarks.serving import at_once, served

TOKENS = 500
STREAMS = 8
REPEATS = 3


class ThroughLibrary(Muster):
    def config(self, model_url: str) -> dict[str, Any]:
        model = {"name": "scripted", "provider": "together", "base_url": model_url, "api_key": "none"}
        return super().config(model_url) | {"models": [model]}


async def measure(contender: Muster) -> tuple[float, float, float]:
    """CPU a token in µs, peak memory in MB, and seconds for the first turn."""

    async def turn(tokens: int) -> None:
        await gateway.turn(await gateway.team(), asking_for(tokens * TOKEN_BYTES))

    async with served(contender, "--token-seconds", "0.01") as gateway:
        began = time.perf_counter()
        await turn(1)
        first, cpu = time.perf_counter() - began, gateway.cpu
        await at_once(STREAMS, partial(turn, TOKENS))
        return (gateway.cpu - cpu) * 1e6 / (STREAMS * TOKENS), peak_megabytes(gateway.process), first


async def main() -> None:
    pairs = [(await measure(Muster()), await measure(ThroughLibrary())) for _ in range(REPEATS)]
    print("| Measure | Our client | The library | Ratio |\n|---|---|---|---|")
    for place, (label, digits) in enumerate((("CPU a token, µs", 0), ("Peak memory, MB", 0), ("First turn, s", 2))):
        ours, theirs = ([sample[place] for sample in side] for side in zip(*pairs, strict=True))
        ratio = statistics.median(theirs) / statistics.median(ours)
        print(f"| {label} | {spread(ours, digits)} | {spread(theirs, digits)} | {ratio:.1f} |")


if __name__ == "__main__":
    asyncio.run(main())
