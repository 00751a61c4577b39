"""What uploads cost in memory, what a long PDF costs other streams, and what a run without files pays for them."""

import argparse
import asyncio
import io
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import aiohttp
import psutil

from benchmarks.contenders import DurableMuster, Muster, check
from benchmarks.crowds import outcome
from benchmarks.measuring import ROOT, free_port, listening, peak_megabytes, spread
from benchmarks.script import SPECIALISTS, asking_for, prose
from benchmarks.serving import PACED, Served, at_once, client_of, cpu_in_turns, served
from tests.support import documents
from tests.support.scripted_model import ScriptedModel, calls, dispatches, says

UPLOADS, UPLOAD_BYTES, MAX_MEGABYTES = 20, 20_000_000, 150
PAGES, MAX_DELAY_MS = 200, 50
MAX_RATIO = 1.02
"""This leaves room for the noise between two servers."""
REPEATS = 5


async def upload(http: aiohttp.ClientSession, name: str, content: bytes) -> str:
    form = aiohttp.FormData()
    form.add_field("file", io.BytesIO(content), filename=name)
    async with http.post("/api/files", data=form) as response:
        file = await response.json()
    check(file.get("size") == len(content), f"an upload ended in {file}")
    return file["id"]


async def many_uploads() -> bool:
    row = f"{prose('city', 40)},{prose('note', 58)}\n".encode()
    table, converters = row * (UPLOAD_BYTES // len(row)), 0.0
    async with served(Muster()) as gateway:
        await upload(gateway.http, "warm.csv", row * 2)
        before, began = gateway.process.memory_info().rss / 1e6, time.perf_counter()
        uploading = asyncio.ensure_future(at_once(UPLOADS, lambda: upload(gateway.http, "table.csv", table)))
        while not (await asyncio.wait([uploading], timeout=0.05))[0]:
            with suppress(psutil.Error, OSError, IndexError):
                converters = max(converters, sum(map(peak_megabytes, gateway.process.children())))
        seconds, added = time.perf_counter() - began, peak_megabytes(gateway.process) - before
        async with gateway.http.get(f"/api/files/{uploading.result()[-1]}/content") as response:
            check(await response.read() == table, "a download differs from its upload")
    print(
        f"{UPLOADS} uploads of {UPLOAD_BYTES / 1e6:.0f} MB take {seconds:.0f} s. They add {added:.0f} MB to the "
        f"server, and {converters:.0f} MB in the processes that read them."
    )
    return added + converters < MAX_MEGABYTES


class WithReader(DurableMuster):
    """A fifth agent has a model of its own, which searches a file and reads its last page."""

    reader_url = ""

    def config(self, model_url: str) -> dict[str, Any]:
        config = super().config(model_url)
        config["models"].append({"name": "reading", "base_url": self.reader_url})
        config["agents"].append(
            {"name": "reader", "kind": "model", "model": "reading", "system_prompt": "I am reader."}
        )
        return config


async def longest_gap(gateway: Served, work: Callable[[], Awaitable[object]]) -> float:
    """The longest time between two pieces of a stream that outlasts `work`, in ms."""
    times, working = [], None
    async with await gateway.open_turn(await gateway.team(), asking_for(2500)) as response:
        async for chunk in response.content.iter_any():
            if b"event: messages" in chunk:
                times.append(time.perf_counter())
                working = working or asyncio.ensure_future(work())
    check(working.done(), "the stream ended before the PDF was read")
    working.result()
    return max(later - earlier for earlier, later in pairwise(times)) * 1000


async def a_long_pdf() -> bool:
    book = documents.pdf(*(f"Clause {number}. {prose(str(number), 3000)}" for number in range(1, PAGES + 1)))

    async def read() -> None:
        last_page = calls("read_file", {"name": "book.pdf", "page": PAGES})
        model.script(reader=[calls("search_files", {"query": f"Clause {PAGES}"}), last_page, says("Read")])
        asked = {"agent_names": ["reader"], "strategy": "sequential"}
        run_id = await contender.start(http, **asked, files=[await upload(http, "book.pdf", book)])
        results = [call["result"] for call in (await outcome(http, run_id))["turns"][0]["tool_calls"]]
        check([f"Clause {PAGES}." in each for each in results] == [True, True], "the last page was not found")

    async with ScriptedModel().serving() as model:
        contender = WithReader()
        contender.reader_url = model.url
        async with served(contender, *PACED) as gateway:
            http = gateway.http
            await read()
            pairs = [
                [await longest_gap(gateway, work) for work in (read, lambda: asyncio.sleep(0))] for _ in range(REPEATS)
            ]
    beside, alone = map(list, zip(*pairs, strict=True))
    print(f"A stream's longest gap is {spread(beside, 0)} ms beside the PDF, and {spread(alone, 0)} ms alone.")
    return max(beside) - statistics.median(alone) <= MAX_DELAY_MS


async def prompt_bytes(source: Path) -> int:
    """All that models are sent in one run, on the server of that checkout."""
    contender, port = DurableMuster(), free_port()
    with tempfile.TemporaryDirectory() as folder:
        async with (
            ScriptedModel().serving() as model,
            listening(contender.command(Path(folder), port, model.url), port, Path(folder, "log"), source),
            client_of(f"http://127.0.0.1:{port}") as http,
        ):
            model.script(dispatches(**{SPECIALISTS[0]: "Work"}), says("A result"), says("The answer"))
            await contender.prepare(http)
            await outcome(http, await contender.start(http))
            return sum(len(json.dumps(call.body)) for call in model.calls)


async def a_run_without_files(baseline: Path) -> bool:
    sides = (DurableMuster(), ROOT), (DurableMuster(), baseline)
    ratios = [ours / theirs for ours, theirs in [await cpu_in_turns(*sides) for _ in range(REPEATS)]]
    ours, theirs = await prompt_bytes(ROOT), await prompt_bytes(baseline)
    print(f"A run takes {spread(ratios, 2)} times the baseline's CPU. Models are sent {ours} bytes, against {theirs}.")
    return statistics.median(ratios) <= MAX_RATIO and ours <= theirs


async def main(baseline: Path | None) -> bool:
    met = {f"Under {MAX_MEGABYTES} MB": await many_uploads(), f"At most {MAX_DELAY_MS} ms more": await a_long_pdf()}
    if baseline:
        met["No more CPU or tokens"] = await a_run_without_files(baseline)
    print("\n" + " ".join(f"{target}: {'met' if ok else 'MISSED'}." for target, ok in met.items()))
    return all(met.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, help="an earlier checkout, to compare a run without files with")
    sys.exit(not asyncio.run(main(parser.parse_args().baseline)))
