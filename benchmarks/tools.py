"""What agents without tools pay for another's having some. Exits with 1 where the target is missed."""

import argparse
import asyncio
import statistics
import sys
from pathlib import Path
from typing import Any

import aiohttp

from benchmarks.contenders import Muster, check
from benchmarks.measuring import ROOT, spread
from benchmarks.serving import cpu_in_turns
from tests.support.tools import SERVER

MAX_RATIO = 1.05
REPEATS = 5


class WithTools(Muster):
    """A tool server is running, and a fifth agent, which takes no part in the job, has its tools."""

    def config(self, model_url: str) -> dict[str, Any]:
        config = super().config(model_url)
        config["agents"].append({"name": "clerk", "kind": "model", "tools": ["shop"]})
        return config | {"tool_servers": [{"name": "shop", "command": SERVER[0], "args": SERVER[1:], "role": "user"}]}

    async def prepare(self, http: aiohttp.ClientSession) -> None:
        await super().prepare(http)
        async with http.get("/api/tools") as response:
            check(bool((await response.json())["servers"][0]["tools"]), "the tool server did not start")


async def compare(baseline: Path) -> bool:
    pairs = [await cpu_in_turns((WithTools(), ROOT), (Muster(), baseline)) for _ in range(REPEATS)]
    ratios = [ours / theirs for ours, theirs in pairs]
    ours, theirs = map(list, zip(*pairs, strict=True))
    print("| Measure | With a tool server | Without | Ratio |\n|---|---|---|---|")
    print(f"| CPU a team job, ms | {spread(ours, 0)} | {spread(theirs, 0)} | {spread(ratios, 2)} |")
    met = statistics.median(ratios) <= MAX_RATIO
    print(f"\nAt most {MAX_RATIO} times the CPU: {'met' if met else 'MISSED'}.")
    return met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, default=ROOT, help="the checkout for the side without tools")
    sys.exit(not asyncio.run(compare(parser.parse_args().baseline)))
