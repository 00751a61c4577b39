"""How each gateway is started, and how a client does the team job on it. Every job's result is checked."""

import asyncio
import json
import sqlite3
import sys
import uuid
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
import orjson
import psycopg

from benchmarks.script import QUESTION, SPECIALISTS, persona_of, task_of, text_of
from muster import sse

RUNS = "/api/multi-agent/runs"


def check(holds: bool, what: str) -> None:
    if not holds:
        raise RuntimeError(f"A job went wrong: {what}.")


async def _events(response: aiohttp.ClientResponse) -> list[tuple[str, Any]]:
    response.raise_for_status()
    frames = sse.FrameReader(2**26).feed(await response.read())
    return [(event.name, orjson.loads(event.data)) for event in map(sse.parse, frames) if event]


@dataclass
class Muster:
    database_url: str | None = None
    name = "Muster"

    def config(self, model_url: str) -> dict[str, Any]:
        """With every limit and guarantee at its default."""
        return {
            "models": [{"name": "scripted", "base_url": model_url}],
            "agents": [{"name": name, "kind": "model", "system_prompt": persona_of(name)} for name in SPECIALISTS],
            "auth": {"passwordless_login": True},
            "database_url": self.database_url,
        }

    def command(self, folder: Path, port: int, model_url: str) -> list[str]:
        (folder / "config.json").write_text(json.dumps(self.config(model_url)))
        flags = ["--config", str(folder / "config.json"), "--data-dir", str(folder), "--port", str(port)]
        return [sys.executable, "-m", "app.adapters.cli", "serve", *flags]

    async def prepare(self, http: aiohttp.ClientSession) -> None:
        async with http.post("/api/v1/auth/login/username", json={"username": "bench"}) as response:
            http.headers["authorization"] = f"Bearer {(await response.json())['access_token']}"

    async def job(self, http: aiohttp.ClientSession) -> None:
        async with http.post("/api/multi-agent/init", json={"agent_names": SPECIALISTS}) as response:
            threads = (await response.json())["thread_ids"]

        async def turn(kind: str, agent: str, message: str) -> tuple[str, Any]:
            body = {"agent_type": kind, "d_agent_thread_id": threads, "agent_name": agent, "new_message": message}
            async with http.post("/api/multi-agent/run/stream", json=body) as response:
                events = await _events(response)
            check(events[-1][0] == "", f"{agent} ended in {events[-1]}")
            return "".join(data[0]["content"] for name, data in events if name == "messages"), events[-1][1]["status"]

        _, plan = await turn("leader", "main-agent", QUESTION)
        check(plan == [[name, task_of(name)] for name in SPECIALISTS], "the plan is wrong")
        work = await asyncio.gather(*(turn("special", *dispatch) for dispatch in plan))
        check([text.strip() for text, _ in work] == list(map(text_of, SPECIALISTS)), "a specialist's text is wrong")
        answer, plan = await turn("leader", "main-agent", "Go on.")
        check((answer.strip(), plan) == (text_of("leader"), []), "the answer is wrong")

    def answers_stored(self, folder: Path) -> int:
        query = f"SELECT count(*) FROM messages WHERE CAST(body AS TEXT) LIKE '%{text_of('leader')}%'"
        with closing(
            psycopg.connect(self.database_url) if self.database_url else sqlite3.connect(folder / "muster.db")
        ) as db:
            return db.execute(query).fetchone()[0]


class DurableMuster(Muster):
    """The same job as one run, with a reader that follows it."""

    async def start(self, http: aiohttp.ClientSession, **fields: Any) -> str:
        async with http.post(RUNS, json={"message": QUESTION, "agent_names": SPECIALISTS, **fields}) as response:
            response.raise_for_status()
            return (await response.json())["run_id"]

    async def job(self, http: aiohttp.ClientSession) -> None:
        async with http.get(f"{RUNS}/{await self.start(http)}/events") as response:
            events = await _events(response)
        for agent in (*SPECIALISTS, "main-agent"):
            text = "".join(data["text"] for name, data in events if name == "turn.delta" and data["agent"] == agent)
            check(text.strip() == text_of(agent if agent in SPECIALISTS else "leader"), f"the text of {agent} is wrong")
        check((events[-1][1]["final"] or "").strip() == text_of("leader"), "the answer is wrong")

    async def wait_for_approval(self, http: aiohttp.ClientSession) -> None:
        async with http.get(f"{RUNS}/{await self.start(http, approve_plans=True)}/events") as response:
            async for line in response.content:
                if line == b"event: plan.proposed\n":
                    return
        check(False, "a run ended without a plan")


@dataclass
class Agno:
    python: str
    flags: Sequence[str] = ()
    name = "Agno"

    def command(self, folder: Path, port: int, model_url: str) -> list[str]:
        flags = ["--port", str(port), "--model-url", model_url, "--database", str(folder / "agno.db")]
        return [self.python, "-m", "benchmarks.agno_server", *flags, *self.flags]

    async def prepare(self, http: aiohttp.ClientSession) -> None:
        """It is open to all."""

    async def job(self, http: aiohttp.ClientSession) -> None:
        form = {"message": QUESTION, "stream": "true", "session_id": str(uuid.uuid4())}
        async with http.post("/teams/desk/runs", data=form) as response:
            events = await _events(response)
        texts: defaultdict[str, str] = defaultdict(str)
        for name, data in events:
            if name in ("RunContent", "TeamRunContent"):
                texts[data["agent_id"] if name == "RunContent" else "leader"] += data.get("content") or ""
        for agent in (*SPECIALISTS, "leader"):
            check(texts[agent].strip() == text_of(agent), f"the text of {agent} is wrong")

    def answers_stored(self, folder: Path) -> int:
        with closing(sqlite3.connect(folder / "agno.db")) as db:
            return db.execute(
                "SELECT count(*) FROM agno_runs WHERE run_data LIKE ?", [f"%{text_of('leader')}%"]
            ).fetchone()[0]
