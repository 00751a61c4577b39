"""Durable runs in crowds: one busy caller, and readers that take nothing."""

import asyncio
import sys
import time
from contextlib import ExitStack
from functools import partial
from typing import Any

import aiohttp

from benchmarks.contenders import RUNS, DurableMuster, check
from benchmarks.measuring import peak_megabytes, spread
from benchmarks.script import asking_for
from benchmarks.serving import PACED, at_once, client_of, served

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
    met = [await beside_a_busy_caller(), await readers_that_take_nothing()]
    targets = (f"Under {MAX_SHORT_JOB_SECONDS} s", f"Under {MAX_READER_MEGABYTES} MB")
    print("\n" + " ".join(f"{target}: {'met' if ok else 'MISSED'}." for target, ok in zip(targets, met, strict=True)))
    return all(met)


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
