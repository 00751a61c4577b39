"""What agents without tools pay for another's having some. Exits with 1 where the target is missed."""

import argparse
import asyncio
import statistics
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import aiohttp

from benchmarks.contenders import Muster, check
from benchmarks.measuring import ROOT, free_port, listening, spread
from tests.support.tools import SERVER

MAX_RATIO = 1.05
JOBS = 100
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


async def measure(baseline: Path) -> list[float]:
    """CPU a job in ms, with tools and without. Both servers are up, and take turns job by job."""
    async with AsyncExitStack() as opened:
        enter, model_port, sides = opened.enter_async_context, free_port(), []
        folders = [Path(opened.enter_context(tempfile.TemporaryDirectory())) for _ in range(2)]
        model = [sys.executable, "-m", "benchmarks.model_server", "--port", str(model_port)]
        await enter(listening(model, model_port, folders[0] / "model.log"))
        for contender, source, folder in zip((WithTools(), Muster()), (ROOT, baseline), folders, strict=True):
            command = contender.command(folder, port := free_port(), f"http://127.0.0.1:{model_port}/v1")
            server = await enter(listening(command, port, folder / "server.log", source))
            await contender.prepare(http := await enter(aiohttp.ClientSession(f"http://127.0.0.1:{port}")))
            await contender.job(http)
            sides.append((contender, http, server))
        before = [sum(server.cpu_times()[:2]) for _, _, server in sides]
        for _ in range(JOBS):
            for contender, http, _ in sides:
                await contender.job(http)
        return [(sum(side[2].cpu_times()[:2]) - cpu) * 1000 / JOBS for side, cpu in zip(sides, before, strict=True)]


async def compare(baseline: Path) -> bool:
    pairs = [await measure(baseline) for _ in range(REPEATS)]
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
