"""What models are sent over one conversation, on Muster and on Agno. Exits with 1 where a target is missed."""

import argparse
import asyncio
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import orjson

from benchmarks.contenders import RUNS, Agno, DurableMuster, check
from benchmarks.script import asking_members, members, persona_of, text_of
from benchmarks.serving import served

QUESTIONS, RESULT_BYTES = 10, 2000
TEAM_SIZES = (2, 5, 10)
CACHED_PRICE = 0.1
SMALL_WINDOW, SMALL_QUESTIONS = 8192, 41
AS_A_REAL_MODEL = ("--first-token-seconds", "0.3", "--token-seconds", "0.00001")
"""No specialist finishes before the last has begun, which would then be sent its result."""


class Sent(NamedTuple):
    """Bytes of messages and tools."""

    whole: float
    billed: float
    """With the longest start that an earlier request had too counted at a tenth."""
    first_job: float


TARGETS = Sent(0.75, 1.2, 1.1)
LABELS = (f"{QUESTIONS} questions", "The same, a known prefix at a tenth", "The first job")


@dataclass
class TeamOnMuster(DurableMuster):
    size: int = 2
    full_history: bool = False
    window: int | None = None
    last_run: str | None = None

    def config(self, model_url: str) -> dict[str, Any]:
        return super().config(model_url) | {
            "models": [{"name": "scripted", "base_url": model_url, "context_tokens": self.window}],
            "agents": [
                {"name": name, "kind": "model", "system_prompt": persona_of(name)} for name in members(self.size)
            ],
            "full_history": self.full_history,
        }

    async def ask(self, http: aiohttp.ClientSession, question: str) -> str:
        self.last_run = await self.start(
            http, message=question, agent_names=members(self.size), continues=self.last_run
        )
        async with http.get(f"{RUNS}/{self.last_run}/events") as response:
            return (await response.text()).rpartition("event: run.finished")[2]


class TeamOnAgno(Agno):
    async def ask(self, http: aiohttp.ClientSession, question: str) -> str:
        form = {"message": question, "stream": "true", "session_id": "one"}
        async with http.post("/teams/desk/runs", data=form) as response:
            return (await response.text()).rpartition("event: TeamRunCompleted")[2]


async def measure(team: TeamOnMuster | TeamOnAgno, size: int, questions: int = QUESTIONS) -> Sent:
    async with served(team, "--keep-requests", *AS_A_REAL_MODEL) as gateway, aiohttp.ClientSession() as model:
        for number in range(1, questions + 1):
            ending = await team.ask(gateway.http, f"Question {number}. {asking_members(size, RESULT_BYTES)}")
            check(text_of("leader") in ending, f"question {number} got no answer")
        async with model.get(f"{gateway.model_url}/requests") as response:
            bodies = orjson.loads(await response.read())
    check(len(bodies) >= questions * (size + 2), "a call is missing")
    prompts = [orjson.dumps(body.get("tools", [])) + orjson.dumps(body["messages"]) for body in bodies]
    known = sum(
        max((len(os.path.commonprefix([prompt, earlier])) for earlier in prompts[:at]), default=0)  # noqa: RUF071
        for at, prompt in enumerate(prompts)
    )
    whole = sum(map(len, prompts))
    return Sent(whole, whole - known * (1 - CACHED_PRICE), sum(map(len, prompts[: size + 2])))


async def compare(agno_python: str) -> bool:
    print("| Specialists | Measure | Muster, kB | Agno, kB | Ratio | With `full_history` |\n|---|---|---|---|---|---|")
    met = True
    for size in TEAM_SIZES:
        agno = TeamOnAgno(agno_python, ["--history-runs", str(QUESTIONS), "--members", *members(size)])
        teams = (TeamOnMuster(size=size), TeamOnMuster(size=size, full_history=True), agno)
        sides = [await measure(team, size) for team in teams]
        for label, target, ours, full, theirs in zip(LABELS, TARGETS, *sides, strict=True):
            sizes = f"{ours / 1000:.1f} | {theirs / 1000:.1f}"
            print(f"| {size} | {label} | {sizes} | {ours / theirs:.2f} | {full / theirs:.2f} |")
            met &= ours / theirs <= target
    for full_history in (False, True):
        small = await measure(TeamOnMuster(window=SMALL_WINDOW, full_history=full_history), 2, SMALL_QUESTIONS)
        known = (1 - small.billed / small.whole) / (1 - CACHED_PRICE)
        setting = f"{SMALL_QUESTIONS} questions on a window of {SMALL_WINDOW}, full_history {full_history}"
        print(f"\n{setting}: {small.whole / 1000:.0f} kB, of which {known:.0%} is a known prefix.")
    print(f"\nAt most {', '.join(map(str, TARGETS))} times Agno's: {'met' if met else 'MISSED'}.")
    return met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agno-python", required=True, help="the interpreter of an environment that has Agno")
    sys.exit(not asyncio.run(compare(str(Path(parser.parse_args().agno_python).absolute()))))
