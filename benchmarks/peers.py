"""How the peers that are libraries are started, and how a client does the team job on them. Every job is checked."""

import base64
import sqlite3
import uuid
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import aiohttp

from benchmarks.contenders import _events, check
from benchmarks.script import QUESTION, SPECIALISTS, text_of

_DATABASE = "peer.db"


@dataclass
class _Peer:
    """One that `peer_serving` serves."""

    python: str
    module: ClassVar[str]

    def command(self, folder: Path, port: int, model_url: str) -> list[str]:
        flags = ["--port", str(port), "--model-url", model_url, "--database", str(folder / _DATABASE)]
        return [self.python, "-m", self.module, *flags]

    async def prepare(self, http: aiohttp.ClientSession) -> None:
        """It is open to all."""

    async def job(self, http: aiohttp.ClientSession) -> None:
        async with http.post(f"/jobs/{uuid.uuid4()}", json={"message": QUESTION}) as response:
            *tokens, (last, answer) = await _events(response)
        texts: defaultdict[str, str] = defaultdict(str)
        for _, (agent, text) in tokens:
            texts[agent] += text
        for agent in (*SPECIALISTS, "leader"):
            check(texts[agent].strip() == text_of(agent), f"the text of {agent} is wrong")
        check((last, answer.strip()) == ("answer", text_of("leader")), "the answer is wrong")


class LangGraph(_Peer):
    name = "LangGraph"
    module = "benchmarks.langgraph_server"

    def answers_stored(self, folder: Path) -> int:
        query = "SELECT count(DISTINCT thread_id) FROM checkpoints WHERE instr(checkpoint, ?)"
        with closing(sqlite3.connect(folder / _DATABASE)) as db:
            return db.execute(query, [text_of("leader").encode()]).fetchone()[0]


class PydanticAi(_Peer):
    name = "pydantic-ai on DBOS"
    module = "benchmarks.pydantic_ai_server"

    def answers_stored(self, folder: Path) -> int:
        """DBOS keeps a workflow's output as a pickle in Base64."""
        query = (
            "SELECT workflow_output.output FROM workflow_output JOIN workflow_status USING (workflow_uuid) "
            "WHERE name = 'job' AND status = 'SUCCESS'"
        )
        with closing(sqlite3.connect(folder / _DATABASE)) as db:
            return sum(text_of("leader").encode() in base64.b64decode(output) for (output,) in db.execute(query))
