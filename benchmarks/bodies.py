"""What twenty large bodies at once cost in memory and in the database, by each way in. Exits with 1 on a miss."""

import asyncio
import io
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import orjson

from benchmarks.contenders import RUNS, DurableMuster, check
from benchmarks.measuring import peak_megabytes
from benchmarks.script import QUESTION, SPECIALISTS, prose
from benchmarks.serving import Served, at_once, served

BODIES, BODY_BYTES = 20, 7_500_000
MAX_MEGABYTES, MAX_STORED_MEGABYTES = 250, 2
"""A refused turn has a row, and each write adds whole pages to the write-ahead log."""
TEAM = "desk"
TOO_LONG = "send its text as a file"
"""The messages are within `limits.body_bytes`, and far past the model's window."""


class Way(NamedTuple):
    path: str
    body: Callable[[str, Mapping[str, str]], dict[str, Any]]
    """Is given the message, and a team's threads."""


def _turn(kind: str, agent: str) -> Way:
    asked = {"agent_type": kind, "agent_name": agent}
    return Way(
        "/api/multi-agent/run/stream", lambda text, threads: asked | {"new_message": text, "d_agent_thread_id": threads}
    )


def _said(text: str) -> list[dict[str, str]]:
    return [{"id": "m", "role": "user", "content": text}]


def _a2a_call(text: str) -> dict[str, Any]:
    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": text}]}
    return {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}


WAYS = {
    "A run": Way(f"{RUNS}?wait=true", lambda text, _: {"team": TEAM, "message": text}),
    "A leader's turn": _turn("leader", "main-agent"),
    "A specialist's turn": _turn("special", SPECIALISTS[0]),
    "Chat": Way("/v1/chat/completions", lambda text, _: {"model": TEAM, "messages": _said(text)}),
    "Responses": Way("/v1/responses", lambda text, _: {"model": TEAM, "input": text}),
    "AG-UI": Way(f"/ag-ui/{TEAM}", lambda text, _: {"threadId": text[:9], "runId": "r", "messages": _said(text)}),
    "A2A": Way(f"/a2a/{TEAM}", lambda text, _: _a2a_call(text)),
    "`POST /run`": Way("/run", lambda text, _: {"type": "run", "strategy": "broadcast", "prompt": text}),
}


class WithTeam(DurableMuster):
    def config(self, model_url: str) -> dict[str, Any]:
        return super().config(model_url) | {"teams": [{"name": TEAM, "agent_names": SPECIALISTS}]}


def stored_megabytes(gateway: Served) -> float:
    """With the write-ahead log."""
    return sum(file.stat().st_size for file in gateway.folder.glob("muster.db*")) / 1e6


async def measure(name: str, way: Way, text: str) -> bool:
    async with served(WithTeam()) as gateway:
        threads = await gateway.team(SPECIALISTS)

        async def post(body: bytes) -> str:
            async with gateway.http.post(way.path, data=io.BytesIO(body)) as response:
                return await response.text()

        await post(orjson.dumps(way.body(QUESTION, threads)))
        held, stored = gateway.process.memory_info().rss / 1e6, stored_megabytes(gateway)
        body, began = orjson.dumps(way.body(text, threads)), time.perf_counter()
        for answer in await at_once(BODIES, lambda: post(body)):
            check(TOO_LONG in answer, f"{name} ended in {answer[:300]}")
        seconds, peak = time.perf_counter() - began, peak_megabytes(gateway.process)
        stored = stored_megabytes(gateway) - stored
    print(f"| {name} | {held:.0f} | {peak:.0f} | {stored:.1f} | {seconds:.1f} |", flush=True)
    return peak < MAX_MEGABYTES and stored < MAX_STORED_MEGABYTES


async def main() -> bool:
    print("| Way in | Memory before, MB | Peak memory, MB | Database's growth, MB | Seconds |\n|---|---|---|---|---|")
    text = prose("body", BODY_BYTES)
    met = all([await measure(name, way, text) for name, way in WAYS.items()])
    print(
        f"\n{BODIES} messages of {BODY_BYTES / 1e6} MB in under {MAX_MEGABYTES} MB of memory and "
        f"{MAX_STORED_MEGABYTES} MB of the database: {'met' if met else 'MISSED'}."
    )
    return met


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
