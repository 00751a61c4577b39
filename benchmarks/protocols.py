"""The team job through each protocol, beside the same durable run. Exits with 1 where a target is missed."""

import asyncio
import statistics
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp

from benchmarks.contenders import RUNS, DurableMuster, check
from benchmarks.script import QUESTION, SPECIALISTS, text_of
from benchmarks.serving import PACED, cpu_in_turns, served
from muster.run.events import now, read_event

MAX_CPU_RATIO = 1.5
MAX_DELAY_SECONDS = 1
JOBS, PACED_JOBS = 40, 3
ROOT = Path(__file__).parents[1]
ASKED = {"role": "user", "content": QUESTION}
CHAT = {"model": "desk", "messages": [ASKED], "stream": True}
PROTOCOLS = {
    "AG-UI": ("/ag-ui/desk", lambda key: {"threadId": key, "runId": key, "messages": [{"id": key} | ASKED]}),
    "A2A": (
        "/a2a/desk",
        lambda key: {
            "jsonrpc": "2.0",
            "id": 1,
            "method": "SendStreamingMessage",
            "params": {"message": {"messageId": key, "role": "ROLE_USER", "parts": [{"text": QUESTION}]}},
        },
    ),
    "Responses": ("/v1/responses", lambda _: {"model": "desk", "input": QUESTION, "stream": True}),
    "Chat": ("/v1/chat/completions", lambda _: CHAT),
}


@dataclass
class Through(DurableMuster):
    protocol: str = "Chat"
    stream_answer: bool = False

    def config(self, model_url: str) -> dict[str, Any]:
        team = {"name": "desk", "agent_names": SPECIALISTS, "stream_answer": self.stream_answer}
        return super().config(model_url) | {"teams": [team]}

    async def job(self, http: aiohttp.ClientSession) -> None:
        path, body = PROTOCOLS[self.protocol]
        async with http.post(path, json=body(str(uuid.uuid4()))) as response:
            check(text_of("leader") in await response.text(), f"{self.protocol} gave no answer")


async def delay_of_the_answer() -> float:
    """Seconds from the leader's first token to the first content at the client, at the median."""
    delays = []
    async with served(Through(stream_answer=True), *PACED) as gateway:
        for _ in range(PACED_JOBS):
            async with gateway.http.post("/v1/chat/completions", json=CHAT) as response:
                arrivals = [now() async for line in response.content if b'"content":"l' in line]
            async with gateway.http.get(f"{RUNS}?limit=1") as response:
                [run] = (await response.json())["runs"]
            async with gateway.http.get(f"{RUNS}/{run['run_id']}/events") as response:
                events = [read_event(line[6:]) for line in (await response.text()).split("\n") if line[:5] == "data:"]
            first = next(each.at for each in events if each.type == "turn.delta" and each.agent == "main-agent")
            delays.append((arrivals[0] - first).total_seconds())
    return statistics.median(delays)


async def main() -> bool:
    sides = [DurableMuster(), *(Through(protocol=name) for name in PROTOCOLS)]
    run, *costs = await cpu_in_turns(*((side, ROOT) for side in sides), jobs=JOBS)
    print(f"| Way in | CPU a job, ms | Ratio |\n|---|---|---|\n| A run, with a reader | {run:.0f} | 1.00 |")
    for name, cost in zip(PROTOCOLS, costs, strict=True):
        print(f"| {name} | {cost:.0f} | {cost / run:.2f} |")
    delay = await delay_of_the_answer()
    print(f"\nWith stream_answer, the first of the answer comes {delay:.2f} s after the leader's first token.")
    met = max(costs) / run <= MAX_CPU_RATIO and delay <= MAX_DELAY_SECONDS
    print(f"At most {MAX_CPU_RATIO} times the CPU, and {MAX_DELAY_SECONDS} s: {'met' if met else 'MISSED'}.")
    return met


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
