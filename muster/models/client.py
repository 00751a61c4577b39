"""Gives the `Model` for a config, and remembers what each model's server has shown about itself."""

import asyncio
import importlib
import json
import math
import time
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cachetools import LRUCache

from muster.cache import ResponseCache
from muster.concurrency import run_blocking
from muster.exceptions import ProviderError
from muster.messages import Message, Reply
from muster.models.chat import ChatCompletionsModel
from muster.models.config import ModelConfig, load_catalog
from muster.models.failures import EmptyReply, ModelUnusable, NoCompletion, ToolsRefused, TransientError
from muster.models.http import Transport, open_http
from muster.models.model import CachedModel, Listener, Model, Request, RetryingModel
from muster.usage import Usage

if TYPE_CHECKING:
    from muster.models.library.connections import Connections

DOWN_SECONDS = 30
"""For this long after a model has failed, or for its `Retry-After`, its fallbacks are tried before it."""
_MAX_DOWN_SECONDS = 600


@dataclass(slots=True)
class ModelHealth:
    """What calls of one model have shown since this process started."""

    refuses_tools: bool = False
    down_until: float = 0
    """A value of `time.monotonic()`."""
    longest_prompt: int | None = None
    """In estimated tokens, where the server has refused a prompt that the model's window should have held."""
    refused_schema: object = None
    """The last schema that it would not take as its structured output."""


class ModelClient:
    """Holds the connections to any number of models, on one event loop."""

    def __init__(self, http: Transport, on_failure: Callable[[ModelConfig], object] = lambda config: None) -> None:
        """`on_failure` hears of each try that fails."""
        self.http = http
        self._on_failure = on_failure
        self._health: LRUCache[tuple[str, str], ModelHealth] = LRUCache(maxsize=256)
        self._library: Connections | None = None

    async def model(self, config: ModelConfig) -> Model:
        """Return the model that `config` describes, with its retries."""
        if config.is_hosted:
            await load_catalog()
        model = await self._from_library(config) if config.uses_library else ChatCompletionsModel(config, self.http)
        return RetryingModel(_ObservedModel(model, self.health(config), self._on_failure))

    def health(self, config: ModelConfig) -> ModelHealth:
        if (known := self._health.get(key := (config.url, config.name))) is None:
            known = self._health[key] = ModelHealth()
        return known

    async def aclose(self) -> None:
        if self._library:
            await self._library.aclose()

    async def _from_library(self, config: ModelConfig) -> Model:
        key = config.key()  # First, as the import takes seconds.
        if not self._library:
            module = await asyncio.to_thread(importlib.import_module, "muster.models.library.connections")
            self._library = self._library or module.Connections()
        return await self._library.model(config, key)


@dataclass(frozen=True, slots=True)
class _ObservedModel:
    wrapped: Model
    health: ModelHealth
    on_failure: Callable[[ModelConfig], object]

    @property
    def config(self) -> ModelConfig:
        return self.wrapped.config

    def fingerprint(self, request: Request) -> object:
        return self.wrapped.fingerprint(request)

    async def complete(self, request: Request, listener: Listener) -> Reply:
        try:
            reply = await self.wrapped.complete(request, listener)
        except ProviderError as error:
            self.on_failure(self.config)
            if isinstance(error, ToolsRefused) and request.tools and not request.response_format:
                self.health.refuses_tools = True
            elif isinstance(error, TransientError | ModelUnusable) and not isinstance(error, EmptyReply):
                asked_for = min(error.retry_after, _MAX_DOWN_SECONDS) if isinstance(error, TransientError) else 0
                self.health.down_until = time.monotonic() + max(DOWN_SECONDS, asked_for)
            raise
        self.health.down_until = 0
        return reply


_shared: dict[asyncio.AbstractEventLoop, tuple[asyncio.Future[ModelClient], AsyncGenerator[ModelClient]]] = {}


async def shared_client() -> ModelClient:
    """The running loop's client, for agents that were given none."""
    loop = asyncio.get_running_loop()
    if loop not in _shared:
        holder = _held_open(loop)
        _shared[loop] = asyncio.ensure_future(anext(holder)), holder
    # Other calls may be waiting for the same client, so this one's cancellation must not reach it.
    return await asyncio.shield(_shared[loop][0])


async def _held_open(loop: asyncio.AbstractEventLoop) -> AsyncGenerator[ModelClient]:
    # A loop closes its unfinished generators as it shuts down, which is the one hook that it offers for this.
    try:
        async with await open_http() as http, aclosing(ModelClient(http)) as client:
            yield client
    finally:
        del _shared[loop]


def chat_completion(
    base_url: str,
    api_key: str | None,
    model: str,
    messages: Iterable[Mapping[str, Any]],
    temperature: float | None = None,
    max_tokens: int | None = None,
    timeout: float | None = 60.0,
    retries: int = 2,
    backoff: float = 0.5,
    response_format: Mapping[str, Any] | None = None,
    return_usage: bool = False,
    cache: ResponseCache | None = None,
) -> Any:
    """The model's text or, with `return_usage`, `{content, usage}`. Raises `ProviderError`.

    A JSON reply that holds neither a message nor an error is returned whole, as text.
    """
    sampling: dict[str, Any] = {"temperature": temperature, "max_tokens": max_tokens}
    connection: dict[str, Any] = {"base_url": base_url, "api_key": api_key}
    served = ModelConfig(
        name=model, timeout=timeout or math.inf, retries=retries, backoff=backoff, **connection, **sampling
    )
    request = Request(list(map(Message.from_chat, messages)), stream=False, response_format=response_format)
    reply = run_blocking(lambda: _complete(served, request, cache))
    if not return_usage:
        return reply.message.text
    reported = Usage() if reply.usage.estimated else reply.usage
    return {
        "content": reply.message.text,
        "usage": reported.counts() | ({"cache_hit": True} if reply.cached else {}),
    }


async def _complete(config: ModelConfig, request: Request, cache: ResponseCache | None) -> Reply:
    model = await (await shared_client()).model(config)
    try:
        return await (model if cache is None else CachedModel(model, cache)).complete(request, Listener())
    except NoCompletion as other:
        return Reply(Message.of("assistant", json.dumps(other.body, ensure_ascii=False)), other.usage)
