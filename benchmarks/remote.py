"""Notices to many threads, and relaying, on a scripted upstream. Exits with 1 where a target is missed."""

import argparse
import asyncio
import json
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable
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
BURST, BURSTS = 50_000, 5
MAX_RELAY_RATIO = 1 / 5
SPECIALISTS = [f"s{number}" for number in range(MANY)]


@dataclass(frozen=True)
class Bench:
    http: aiohttp.ClientSession
    gateway: psutil.Process
    upstream_url: str
    folder: Path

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
            yield Bench(http, gateway, config["upstream"]["url"], folder)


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


async def compare_relays() -> bool:
    async def through_the_peer() -> None:
        async with http.post("/stream", json={"input": {"messages": [{"content": str(BURST)}]}}) as response:
            check((await response.read()).count(b"event: messages\n") == BURST, "the peer lost frames")

    async def microseconds(process: psutil.Process, burst: Awaitable[object]) -> float:
        cpu = sum(process.cpu_times()[:2])
        await burst
        return (sum(process.cpu_times()[:2]) - cpu) * 1e6 / BURST

    ours, theirs, port = [], [], free_port()
    async with bench(KINDS[0]) as served, aiohttp.ClientSession(f"http://127.0.0.1:{port}") as http:
        command = [
            sys.executable,
            "-m",
            "benchmarks.httpx_relay",
            "--port",
            str(port),
            "--upstream",
            served.upstream_url,
        ]
        async with listening(command, port, served.folder / "peer.log") as peer:
            for _ in range(BURSTS + 1):
                ours.append(await microseconds(served.gateway, served.turn(await served.team(FEW), BURST)))
                theirs.append(await microseconds(peer, through_the_peer()))
    ours, theirs = ours[1:], theirs[1:]  # The first warms them.
    ratio = statistics.median(ours) / statistics.median(theirs)
    print("| Measure | Muster | httpx relay | Ratio |\n|---|---|---|---|")
    print(f"| CPU a frame, µs | {spread(ours, 1)} | {spread(theirs, 1)} | {ratio:.2f} |")
    print(f"\nAt most a fifth: {'met' if ratio <= MAX_RELAY_RATIO else 'MISSED'}.\n")
    return ratio <= MAX_RELAY_RATIO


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
    met = [asyncio.run(part) for part in (compare_notices(repeats), compare_relays(), compare_streams())]
    sys.exit(not all(met))
