"""The scripted model of `--demo`. It stands in for the network, so all the rest runs as it does with a real one."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, nullcontext
from typing import Any

import orjson
from pydantic import HttpUrl

from app.observing import metrics
from app.settings import Settings
from muster import sse
from muster.messages import ORCHESTRATION
from muster.models.client import ModelClient
from muster.models.config import ModelConfig
from muster.models.http import open_http
from muster.models.model import Model
from muster.teams import prompts, wording

_SECONDS_PER_WORD = 0.03
_MAX_SPECIALISTS = 12
_LABEL = "[scripted demo]"
_DUTY = re.compile(r"^- ([^:\n]+)", re.M)
_ROSTER = re.compile(r"(?:Your specialists|their duties|其职责):\n((?:- .*\n)+)")
_TASKS = ("Gather the facts on", "Weigh the options for", "Draft a short answer to")


def with_demo_models(settings: Settings) -> Settings:
    """Under `--demo`: the same models, by the same names, needing no key."""
    if not settings.demo:
        return settings
    return settings.model_copy(update={"models": list(map(_scripted, settings.models))})


def _scripted(model: ModelConfig) -> ModelConfig:
    return ModelConfig(
        name=model.name, base_url=HttpUrl("http://scripted.invalid"), context_tokens=model.context_tokens
    )


@asynccontextmanager
async def open_model_client(settings: Settings) -> AsyncIterator[ModelClient]:
    """The client for every model call: under `--demo`, one that never reaches the network."""
    if settings.demo:
        yield _DemoClient(_DemoTransport())
    else:
        async with await open_http() as http, aclosing(ModelClient(http, _count_failure)) as client:
            yield client


def _count_failure(model: ModelConfig) -> None:
    metrics.provider_errors.labels(metrics.model_label(model.name)).inc()


class _DemoClient(ModelClient):
    async def model(self, config: ModelConfig) -> Model:
        """An agent with a provider of its own needs no key either."""
        return await super().model(_scripted(config))


class _DemoTransport:
    def request(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> nullcontext["_DemoResponse"]:
        return nullcontext(_DemoResponse(_stream(*_reply(orjson.loads(body or b"")))))


class _DemoResponse:
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self.status, self.headers, self.content = 200, {"content-type": "text/event-stream"}, self
        self._chunks = chunks

    async def readany(self) -> bytes:
        await asyncio.sleep(_SECONDS_PER_WORD)
        return next(self._chunks, b"")


def _reply(body: dict[str, Any]) -> tuple[str, list[dict[str, str]]]:
    system = "".join(message["content"] for message in body["messages"] if message["role"] == "system")
    heard = [message["content"] for message in body["messages"] if message["role"] == "user"] or [""]
    subject = heard[-1].rpartition("\n\n")[2].removeprefix(prompts.YOUR_TASK.format(task="")).strip()[:200]
    tools = {tool["function"]["name"] for tool in body.get("tools", ())}
    if system.startswith(prompts.SUMMARISE):
        return f"{_LABEL} A real model would sum up the conversation here.", []
    if not tools & {ORCHESTRATION, prompts.RESULT_TOOL.name}:
        return (
            f'{_LABEL} My task was "{subject}". A real model would do it here, while my teammates do theirs. '
            "I only follow a script, so these words are my result."
        ), []

    rosters = _ROSTER.findall("\n".join([system, *heard]))
    specialists = _DUTY.findall(rosters[-1])[:_MAX_SPECIALISTS] if rosters else []
    all_reported = wording.ALL_REPORTED in heard[-1] or prompts.REWORDED[wording.ALL_REPORTED] in heard[-1]
    if all_reported or not specialists or ORCHESTRATION not in tools:
        return (
            f"{_LABEL} The team has reported: {heard[-1].count(f'{_LABEL} My task')} results reached my thread. "
            "A real model would now write its answer from them. To see one do so, put a provider's key in .env "
            "and leave out --demo."
        ), []
    dispatches = [
        {"agent": name, "task": f"{_TASKS[number % len(_TASKS)]}: {subject}"} for number, name in enumerate(specialists)
    ]
    return f"{_LABEL} I will split this among {', '.join(specialists)}.", dispatches


def _stream(text: str, dispatches: list[dict[str, str]]) -> Iterator[bytes]:
    for word in re.findall(r"\S+\s*", text):
        yield _chunk({"content": word})
    if dispatches:
        function = {"name": ORCHESTRATION, "arguments": orjson.dumps({"dispatches": dispatches}).decode()}
        yield _chunk({"tool_calls": [{"index": 0, "function": function}]})
    yield _chunk({}, "stop")


def _chunk(delta: dict[str, Any], finish_reason: str | None = None) -> bytes:
    return sse.encode(None, {"choices": [{"delta": delta, "finish_reason": finish_reason}]})
