"""Durable runs in crowds: two replicas on a distant database, one busy caller, and readers that take nothing."""

import asyncio
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from benchmarks.contenders import RUNS, DurableMuster, check
from benchmarks.measuring import free_port, listening, peak_megabytes, postgres, spread
from benchmarks.script import asking_for
from benchmarks.serving import PACED, at_once, client_of, served
from tests.support.bank import BANK, LEDGER
from tests.support.scripted_model import Call, Reply, ScriptedModel, calls, dispatches, says

SHARED_RUNS = 200
ONE_WAY_SECONDS = 0.004
BUSY_RUNS = 300
MAX_SHORT_JOB_SECONDS = 3
READERS = 50
ANSWER_BYTES = 3_000_000
MAX_READER_MEGABYTES = 150


async def outcome(http: aiohttp.ClientSession, run_id: str) -> dict[str, Any]:
    async with http.get(f"{RUNS}/{run_id}/events") as response:
        await response.read()
    async with http.get(f"{RUNS}/{run_id}") as response:
        run = await response.json()
    check(run["status"] == "succeeded", f"a run ended as {run['status']}: {run['detail']}")
    return run


@asynccontextmanager
async def at_a_distance(url: str) -> AsyncIterator[str]:
    """The URL of a relay that holds back all that goes to a server, and all that comes from it."""

    async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError):
            while data := await reader.read(2**20):
                await asyncio.sleep(ONE_WAY_SECONDS)
                writer.write(data)
        writer.close()

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(reader, to_server), copy(from_server, writer))

    port = urlsplit(url).port
    async with await asyncio.start_server(relay, "127.0.0.1", 0) as listener:
        yield url.replace(f":{port}/", f":{listener.sockets[0].getsockname()[1]}/")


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


async def two_replicas() -> bool:
    async def job(http: aiohttp.ClientSession) -> dict[str, Any]:
        return await outcome(http, await bank.start(http, agent_names=bank.clerks))

    async with AsyncExitStack() as stack:
        enter, folder = stack.enter_async_context, Path(stack.enter_context(tempfile.TemporaryDirectory()))
        bank, replicas = Bank(await enter(at_a_distance(stack.enter_context(postgres())))), []
        bank.folder, model = folder, await enter(ScriptedModel().serving())
        model.script_by_rule(**dict.fromkeys(("leader", *bank.clerks), bank.reply_to))
        for port in (free_port(), free_port()):
            await enter(listening(bank.command(folder, port, model.url), port, folder / f"{port}.log"))
            await bank.prepare(http := await enter(client_of(f"http://127.0.0.1:{port}")))
            replicas.append(http)
        began = time.perf_counter()
        runs = await asyncio.gather(*(job(replicas[number % 2]) for number in range(SHARED_RUNS)))
        seconds = time.perf_counter() - began
        takeovers = sum(log.read_text().count("Taking over") for log in folder.glob("*.log"))
        repeated = sum(turn["attempt"] > 1 for run in runs for turn in run["turns"])
        tool_calls = len((folder / LEDGER).read_text().splitlines())
    print(
        f"{SHARED_RUNS} runs on two replicas took {seconds:.0f} s, with {takeovers} takeovers, {repeated} repeated "
        f"turns, {len(model.calls)} model calls and {tool_calls} tool calls."
    )
    return (takeovers, repeated, len(model.calls), tool_calls) == (0, 0, 6 * SHARED_RUNS, 2 * SHARED_RUNS)


async def beside_a_busy_caller() -> bool:
    async def short_job() -> float:
        began = time.perf_counter()
        await outcome(other, await contender.start(other, message=asking_for(50)))
        return time.perf_counter() - began

    async with served(contender := DurableMuster(), *PACED) as gateway, client_of(gateway.url) as other:
        other.headers["authorization"] = await gateway.log_in("other")
        await short_job()
        alone = await short_job()
        busy = await at_once(BUSY_RUNS, partial(contender.start, gateway.http))
        seconds = [await short_job() for _ in range(5)]
        for run_id in busy:
            await outcome(gateway.http, run_id)
    print(f"A job of {alone:.1f} s takes {spread(seconds, 1)} s after another caller has started {BUSY_RUNS} runs.")
    return max(seconds) < MAX_SHORT_JOB_SECONDS


async def readers_that_take_nothing() -> bool:
    async def peak_with(readers: int, *, come_late: bool) -> float:
        async with served(contender := DurableMuster()) as gateway:
            run_id = await contender.start(gateway.http, message=asking_for(ANSWER_BYTES))
            if come_late:
                await outcome(gateway.http, run_id)
            with ExitStack() as stalled:
                for _ in range(readers):
                    stalled.enter_context(gateway.stalled_request("GET", f"{RUNS}/{run_id}/events"))
                check(len((await outcome(gateway.http, run_id))["final"]) == ANSWER_BYTES, "the answer is cut")
                await asyncio.sleep(5)
                return peak_megabytes(gateway.process)

    alone = await peak_with(0, come_late=False)
    early, late = [await peak_with(READERS, come_late=each) - alone for each in (False, True)]
    print(
        f"{READERS} readers that take nothing add {early:.0f} MB from the run's start, and {late:.0f} MB after its end."
    )
    return max(early, late) < MAX_READER_MEGABYTES


async def main() -> bool:
    met = [await two_replicas(), await beside_a_busy_caller(), await readers_that_take_nothing()]
    targets = ("Nothing repeated", f"Under {MAX_SHORT_JOB_SECONDS} s", f"Under {MAX_READER_MEGABYTES} MB")
    print("\n" + " ".join(f"{target}: {'met' if ok else 'MISSED'}." for target, ok in zip(targets, met, strict=True)))
    return all(met)


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
