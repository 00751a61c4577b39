"""200 durable runs on two replicas, with PostgreSQL on loopback and 4 ms away. Exits with 1 on a miss."""

import argparse
import asyncio
import statistics
import sys
import tempfile
import time
import timeit
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import psycopg

from benchmarks.contenders import DurableMuster, check
from benchmarks.crowds import outcome
from benchmarks.measuring import free_port, listening, postgres, spread
from benchmarks.serving import client_of
from tests.support.bank import BANK, LEDGER
from tests.support.scripted_model import Call, Reply, ScriptedModel, calls, dispatches, says

SHARED_RUNS = 200
ONE_WAY_SECONDS = 0.004
MAX_RATIO = 1.3
ROUNDS = ("The first on a new database, which wait for DBOS to make its tables", "The next")


@asynccontextmanager
async def at_a_distance(url: str, folder: Path) -> AsyncIterator[str]:
    """Give the URL of a relay to that database."""
    port, server_port = free_port(), urlsplit(url).port
    flags = ["--port", str(port), "--server-port", str(server_port), "--seconds", str(ONE_WAY_SECONDS)]
    async with listening([sys.executable, "-m", "benchmarks.relay_server", *flags], port, folder / "relay.log"):
        with psycopg.connect(far := url.replace(f":{server_port}/", f":{port}/"), autocommit=True) as db:
            check(min(timeit.repeat(lambda: db.execute("SELECT 1"), number=1)) >= 2 * ONE_WAY_SECONDS, "it is too near")
        yield far


class Bank(DurableMuster):
    """A leader and two clerks, who each use a tool once: six model calls and two tool calls."""

    clerks = ("first", "second")
    folder: Path

    def config(self, model_url: str) -> dict[str, Any]:
        agents = [
            {"name": name, "kind": "model", "system_prompt": f"I am {name}.", "tools": ["bank"]} for name in self.clerks
        ]
        bank = BANK | {"role": "user", "cwd": str(self.folder)}
        return super().config(model_url) | {"agents": agents, "tool_servers": [bank]}

    def reply_to(self, call: Call) -> Reply:
        if any(message["role"] == "tool" for message in call.messages):
            reply = says("Done")
        elif call.agent == "leader":
            reply = dispatches(**dict.fromkeys(self.clerks, "Refund"))
        else:
            reply = calls("bank__refund", {})
        return Reply([0.2, *reply.steps])


async def two_replicas(*, is_far: bool) -> list[float]:
    """Return the seconds that all the runs take on a new database, and those that as many take after them."""

    async def job(http: aiohttp.ClientSession) -> dict[str, Any]:
        return await outcome(http, await bank.start(http, agent_names=bank.clerks))

    async with AsyncExitStack() as stack:
        enter, folder = stack.enter_async_context, Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = stack.enter_context(postgres())
        bank, replicas = Bank(await enter(at_a_distance(url, folder)) if is_far else url), []
        bank.folder, model = folder, await enter(ScriptedModel().serving())
        model.script_by_rule(**dict.fromkeys(("leader", *bank.clerks), bank.reply_to))
        for port in (free_port(), free_port()):
            await enter(listening(bank.command(folder, port, model.url), port, folder / f"{port}.log"))
            await bank.prepare(http := await enter(client_of(f"http://127.0.0.1:{port}")))
            replicas.append(http)
        runs, seconds = [], []
        for _ in ROUNDS:
            began = time.perf_counter()
            runs += await asyncio.gather(*(job(replicas[number % 2]) for number in range(SHARED_RUNS)))
            seconds.append(time.perf_counter() - began)
        takeovers = sum(log.read_text().count("Taking over") for log in folder.glob("*.log"))
        repeated = sum(turn["attempt"] > 1 for run in runs for turn in run["turns"])
        tool_calls = len((folder / LEDGER).read_text().splitlines())
    check((takeovers, repeated) == (0, 0), f"{takeovers} runs were taken over, and {repeated} turns repeated")
    check((len(model.calls), tool_calls) == (6 * len(runs), 2 * len(runs)), "a call was lost or repeated")
    return seconds


async def main(repeats: int) -> bool:
    pairs = [[await two_replicas(is_far=is_far) for is_far in (False, True)] for _ in range(repeats)]
    print(f"| Wall time of {SHARED_RUNS} runs, s | 4 ms away | On loopback | Ratio |\n|---|---|---|---|")
    met = True
    for place, name in enumerate(ROUNDS):
        near, far = ([seconds[place] for seconds in side] for side in zip(*pairs, strict=True))
        ratio = statistics.median(far) / statistics.median(near)
        print(f"| {name} | {spread(far, 1)} | {spread(near, 1)} | {ratio:.2f} |")
        met &= ratio <= MAX_RATIO
    print(f"\nNothing was repeated. At most {MAX_RATIO} times as long: {'met' if met else 'MISSED'}.")
    return met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    sys.exit(not asyncio.run(main(parser.parse_args().repeats)))
