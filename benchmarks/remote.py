"""Notices to many threads, and long streams, on a scripted upstream. Exits with 1 where a target is missed."""

import argparse
import asyncio
import json
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import psutil

from benchmarks.contenders import check
from benchmarks.measuring import free_port, listening, peak_megabytes, spread

KINDS = ("langgraph", "deerflow")
FEW, MANY = 2, 64
MAX_RATIO = 2
SHORT, LONG = 2_000, 200_000
MAX_GROWTH_MEGABYTES = 5
SPECIALISTS = [f"s{number}" for number in range(MANY)]


@dataclass(frozen=True)
class Bench:
    http: aiohttp.ClientSession
    gateway: psutil.Process
    upstream_url: str

    async def team(self, recipients: int) -> dict[str, str]:
        """One specialist will work, so the leader makes up the number."""
        async with self.http.post("/api/multi-agent/init", json={"agent_names": SPECIALISTS[:recipients]}) as response:
            return (await response.json())["thread_ids"]

    async def turn(self, threads: dict[str, str], tokens: int) -> float:
        """Milliseconds from the response's headers to its last frame, which comes once every thread has the notice."""
        body = {"agent_type": "special", "d_agent_thread_id": threads, "agent_name": "s0", "new_message": str(tokens)}
        async with self.http.post("/api/multi-agent/run/stream", json=body) as response:
            start, frames, last = time.perf_counter(), 0, b""
            async for chunk in response.content.iter_any():
                frames, last = frames + (last[-1:] + chunk).count(b"\n\n"), last[-200:] + chunk
            milliseconds = (time.perf_counter() - start) * 1000
        check(b'data: {"status"' in last and frames >= tokens + 4, f"a stream ended in {last[-200:]!r}")
        return milliseconds

    async def notice(self, recipients: int) -> float:
        threads = await self.team(recipients)
        milliseconds = await self.turn(threads, 0)
        async with aiohttp.ClientSession(self.upstream_url) as direct:
            for name, thread in threads.items():
                async with direct.get(f"/threads/{thread}/state") as response:
                    check(
                        (await response.text()).count("The result.") == 1, f"{name} lacks the result, or has it twice"
                    )
        return milliseconds


@asynccontextmanager
async def bench(kind: str) -> AsyncIterator[Bench]:
    upstream_port, port = free_port(), free_port()
    config = {
        "upstream": {"kind": kind, "url": f"http://127.0.0.1:{upstream_port}"},
        "agents": [{"name": name, "kind": "model"} for name in SPECIALISTS],
        "auth": {"tokens": [{"name": "bench", "token": "bench"}]},
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.json").write_text(json.dumps(config))
        upstream = [sys.executable, "-m", "benchmarks.upstream_server", "--port", str(upstream_port)]
        flags = ["--config", str(folder / "config.json"), "--data-dir", name, "--port", str(port)]
        async with (
            listening(upstream, upstream_port, folder / "upstream.log"),
            listening([sys.executable, "-m", "app.adapters.cli", "serve", *flags], port, folder / "log") as gateway,
            aiohttp.ClientSession(
                f"http://127.0.0.1:{port}", headers={"authorization": "Bearer bench"}, raise_for_status=True
            ) as http,
        ):
            yield Bench(http, gateway, config["upstream"]["url"])


async def compare_notices(repeats: int) -> bool:
    print(f"| Upstream | To {FEW} threads, ms | To {MANY} threads, ms | Ratio |\n|---|---|---|---|")
    met = True
    for kind in KINDS:
        async with bench(kind) as served:
            await served.notice(MANY)
            few, many = zip(
                *[(await served.notice(FEW), await served.notice(MANY)) for _ in range(repeats)], strict=True
            )
        ratio = statistics.median(many) / statistics.median(few)
        print(f"| `{kind}` | {spread(list(few), 0)} | {spread(list(many), 0)} | {ratio:.2f} |")
        met &= ratio <= MAX_RATIO
    print(f"\nAt most {MAX_RATIO} times as long: {'met' if met else 'MISSED'}.\n")
    return met


async def compare_streams() -> bool:
    print("| Frames of 1 kB | Peak memory, MB |\n|---|---|")
    peaks = []
    async with bench(KINDS[0]) as served:
        for tokens in (SHORT, LONG):
            await served.turn(await served.team(FEW), tokens)
            peaks.append(peak_megabytes(served.gateway))
            print(f"| {tokens:,} | {peaks[-1]:.0f} |")
    met = peaks[1] - peaks[0] <= MAX_GROWTH_MEGABYTES
    print(f"\nAt most {MAX_GROWTH_MEGABYTES} MB more: {'met' if met else 'MISSED'}.")
    return met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=21)
    repeats = parser.parse_args().repeats
    sys.exit(not all([asyncio.run(compare_notices(repeats)), asyncio.run(compare_streams())]))
