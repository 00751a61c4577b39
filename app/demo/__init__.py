"""The scripted model of `--demo`. It stands in for the network, so all the rest runs as it does with a real one."""

import asyncio
import re
import sys
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, nullcontext
from pathlib import Path
from typing import Any

import orjson
from pydantic import HttpUrl

from app.demo import script
from app.monitoring import metrics
from app.settings import Settings
from muster import sse
from muster.models.client import ModelClient
from muster.models.config import ModelConfig
from muster.models.http import open_http
from muster.models.model import Model
from muster.security import Role
from muster.tools.config import ToolServerConfig

_SECONDS_PER_WORD = 0.03
_MAIL = ToolServerConfig(
    name=script.MAIL_SERVER,
    description="Pretends to send mail, once you approve.",
    command=sys.executable,
    args=[str(Path(__file__).with_name("mail.py"))],
    role=Role.USER,
    approve=True,
)


def with_demo(settings: Settings) -> Settings:
    """Under `--demo`: the same models, by the same names, needing no key. And a tool whose calls need approval."""
    if not settings.demo:
        return settings
    servers = [*(each for each in settings.tool_servers if each.name != _MAIL.name), _MAIL]
    return settings.model_copy(update={"models": list(map(_scripted, settings.models)), "tool_servers": servers})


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
        return nullcontext(_DemoResponse(_stream(script.reply_to(orjson.loads(body or b"")))))


class _DemoResponse:
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self.status, self.headers, self.content = 200, {"content-type": "text/event-stream"}, self
        self._chunks = chunks

    async def readany(self) -> bytes:
        await asyncio.sleep(_SECONDS_PER_WORD)
        return next(self._chunks, b"")


def _stream(reply: script.ScriptedReply) -> Iterator[bytes]:
    for word in re.findall(r"\S+\s*", reply.text):
        yield _chunk({"content": word})
    if reply.tool:
        function = {"name": reply.tool, "arguments": orjson.dumps(reply.arguments).decode()}
        yield _chunk({"tool_calls": [{"index": 0, "function": function}]})
    yield _chunk({}, "stop")


def _chunk(delta: dict[str, Any], finish_reason: str | None = None) -> bytes:
    return sse.encode(None, {"choices": [{"delta": delta, "finish_reason": finish_reason}]})
