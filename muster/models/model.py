"""The `Model` protocol, and the wrappers that add retries and a cache to any model."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from muster import telemetry
from muster.cache import ResponseCache, request_fingerprint
from muster.messages import Message, Reply, Tool
from muster.models.config import ModelConfig
from muster.models.failures import TransientError, wait_before_retry
from muster.models.reply import Tags, tags_after
from muster.usage import Usage


@dataclass(frozen=True, slots=True)
class Request:
    messages: Sequence[Message]
    tools: Sequence[Tool] = ()
    stream: bool = True
    """Only a request that is not streamed sends messages as they were given: the others' have been reshaped."""
    response_format: Mapping[str, Any] | None = None

    def thinking_tags(self) -> Tags:
        """Return the tags that set thinking apart in the reply."""
        return tags_after("".join([each.text for each in self.messages if each.role != "assistant"]))


class Listener:
    """Follows a model call. Every method does nothing until it is overridden."""

    async def calling(self, config: ModelConfig, request: Request) -> None:
        """The request is about to be sent, for the first time or again. Raising an error prevents that."""

    async def accepted(self) -> None:
        """The provider has taken the request. This comes before any text."""

    def wrote(self, text: str, thinking: str) -> None:
        """More of the reply has arrived."""

    def spent(self, usage: Usage) -> None:
        """A try that may be charged for has ended: with a reply, by failing, or by being cancelled."""

    def failed(self, config: ModelConfig, error: TransientError) -> None:
        """A try has failed, and a later one might not. Raising an error prevents the quick retries."""


class Model(Protocol):
    @property
    def config(self) -> ModelConfig: ...

    def fingerprint(self, request: Request) -> object:
        """Return all that shapes the reply to `request`, as a value that JSON can hold."""

    async def complete(self, request: Request, listener: Listener) -> Reply:
        """Return the model's reply, or raise `ProviderError`."""


@dataclass(frozen=True, slots=True)
class _Wrapper:
    wrapped: Model

    @property
    def config(self) -> ModelConfig:
        return self.wrapped.config

    def fingerprint(self, request: Request) -> object:
        return self.wrapped.fingerprint(request)


class RetryingModel(_Wrapper):
    """Tries a call again after a transient error, as often as its config allows. Each try is a span."""

    async def complete(self, request: Request, listener: Listener) -> Reply:
        config, retries = self.config, 0
        # Not a retry library, whose bookkeeping would be a tenth of the work of a call that succeeds at once.
        while True:
            await listener.calling(config, request)
            try:
                with telemetry.model_span(config.served_name, config.provider) as span:
                    reply = await self.wrapped.complete(request, listener)
                    telemetry.note_tokens(span, reply.usage.prompt_tokens, reply.usage.total_tokens)
                    return reply
            except TransientError as error:
                listener.failed(config, error)
                if retries == config.retries or not error.retry_now:
                    raise
                await asyncio.sleep(wait_before_retry(error, retries, config.backoff))
            retries += 1


_in_flight: dict[tuple[asyncio.AbstractEventLoop, int, str], asyncio.Event] = {}


@dataclass(frozen=True, slots=True)
class CachedModel(_Wrapper):
    """Answers from the cache where it can. Equal requests of one `scope` that overlap make one call."""

    cache: ResponseCache
    scope: str = ""

    async def complete(self, request: Request, listener: Listener) -> Reply:
        key = request_fingerprint(scope=self.scope, request=self.fingerprint(request))
        flight = (asyncio.get_running_loop(), id(self.cache), key)
        if flight in _in_flight:
            await _in_flight[flight].wait()
        if (text := self.cache.get(key)) is not None:
            await listener.accepted()
            listener.wrote(text, "")
            return Reply(Message.of("assistant", text), Usage(), cached=True)

        ended = _in_flight[flight] = asyncio.Event()
        try:
            reply = await self.wrapped.complete(request, listener)
            if not (reply.truncated or reply.message.tool_calls):
                self.cache.put(key, reply.message.text)
            return reply
        finally:
            # After a failure those who waited all call at once, so the entry may be another's by now.
            if _in_flight.get(flight) is ended:
                del _in_flight[flight]
            ended.set()
