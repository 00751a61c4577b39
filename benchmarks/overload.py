"""Past the limits, and over a long time. Exits with 1 where a target is missed."""

import argparse
import asyncio
import re
import socket
import sys
import time
from typing import Any

import orjson

from benchmarks.contenders import DurableMuster, Muster, check
from benchmarks.measuring import spread
from benchmarks.script import SPECIALISTS, TOKEN_BYTES, asking_for
from benchmarks.serving import Served, at_once, served

LIMIT, SURPLUS = 500, 500
SURPLUS_SECONDS = 5
MAX_REFUSAL_MS = MAX_HEALTH_MS = 250
AT_ONCE = 10
STAGES = 5
STALL_SECONDS = 2
STALLED_BYTES = 200_000
MAX_GROWTH_MEGABYTES = 15
# A connection to the model is kept for 30 s, and aiohttp looks for older ones only every 30 s.
REST_SECONDS = 65


class Watched(Muster):
    """With an operator, and with less patience for a reader that has stalled."""

    def config(self, model_url: str) -> dict[str, Any]:
        config = super().config(model_url) | {"limits": {"reader_stall_seconds": STALL_SECONDS}}
        config["auth"]["tokens"] = [{"name": "ops", "role": "operator", "token": "ops"}]
        return config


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
    print(
        f"With {LIMIT} turns streaming, all of which finished, {SURPLUS} more got a 429 after {spread(refusals, 0)} ms."
    )
    print(f"`/health` meanwhile took {spread(probes, 0)} ms.\n")
    return sorted(refusals)[SURPLUS * 99 // 100] <= MAX_REFUSAL_MS and max(probes) <= MAX_HEALTH_MS


async def stalling_reader(gateway: Served) -> socket.socket:
    """It reads nothing of a long answer, and keeps its connection."""
    turn = {"agent_type": "special", "agent_name": SPECIALISTS[0], "new_message": asking_for(STALLED_BYTES)}
    body = orjson.dumps(turn | {"d_agent_thread_id": await gateway.team()})
    return gateway.stalled_request("POST", "/api/multi-agent/run/stream", body)


async def at_rest(gateway: Served) -> tuple[float, int, int, int]:
    """Memory in MB, tasks, sockets and open files, once idle connections have timed out."""
    await asyncio.sleep(REST_SECONDS)
    async with gateway.http.get("/metrics", headers={"authorization": "Bearer ops"}) as response:
        gauges = dict(re.findall(r"^muster_(\w+) (\S+)$", await response.text(), re.M))
    check(gauges["work_in_flight"] == gauges["notices_waiting"] == "0.0", "work is left over")
    process, tasks = gateway.process, int(float(gauges["asyncio_tasks"]))
    return process.memory_info().rss / 1e6, tasks, len(process.net_connections()), process.num_fds()


async def soak(jobs: int) -> bool:
    """One job in ten is a durable run. Beside every tenth a reader leaves, and beside every hundredth one stalls."""

    async def work(numbers: Any) -> None:
        for number in numbers:
            await (Muster() if number % 10 else DurableMuster()).job(gateway.http)
            if number % 10 == 5:
                (await gateway.open_turn(await gateway.team(), asking_for(5000))).close()
            if number % 100 == 50:
                stalled.append(await stalling_reader(gateway))

    print("| Jobs done | Memory, MB | Tasks | Sockets | Open files |\n|---|---|---|---|---|")
    stalled: list[socket.socket] = []
    rows, step = [], jobs // STAGES
    async with served(Watched()) as gateway:
        for done in range(step, jobs + 1, step):
            numbers = iter(range(done - step, done))
            await asyncio.gather(*(work(numbers) for _ in range(AT_ONCE)))
            rows.append(await at_rest(gateway))
            print(f"| {done:,} | {rows[-1][0]:.0f} | {' | '.join(map(str, rows[-1][1:]))} |", flush=True)
        check(Muster().answers_stored(gateway.folder) == step * STAGES, "not every answer was stored")
    for reader in stalled:
        reader.close()
    memory, *counts = (last - first for first, last in zip(rows[0], rows[-1], strict=True))
    return memory <= MAX_GROWTH_MEGABYTES and max(counts) <= 3


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=5000)
    met = [asyncio.run(past_the_limit()), asyncio.run(soak(parser.parse_args().jobs))]
    verdicts = ["met" if each else "MISSED" for each in met]
    print(f"\nRefusals and probes within {MAX_HEALTH_MS} ms: {verdicts[0]}. Flat: {verdicts[1]}.")
    sys.exit(not all(met))
