"""Thousands of jobs, beside readers that leave or stall. Exits with 1 where anything keeps growing."""

import argparse
import asyncio
import re
import socket
import sys
from typing import Any

import orjson

from benchmarks.contenders import DurableMuster, Muster, check
from benchmarks.script import SPECIALISTS, asking_for
from benchmarks.serving import Served, served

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
    met = asyncio.run(soak(parser.parse_args().jobs))
    print(f"\nFlat: {'met' if met else 'MISSED'}.")
    sys.exit(not met)
