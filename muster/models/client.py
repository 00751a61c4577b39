"""The chat-completions client: it sends a request, and reads the reply as it comes."""

import asyncio
import math
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass

import orjson
from cachetools import LRUCache

from muster import sse, telemetry
from muster.deadline import Deadline, deadline_in
from muster.exceptions import ProviderError
from muster.messages import Reply
from muster.models.chunks import ReplyBuilder
from muster.models.config import ModelConfig
from muster.models.failures import ToolsRefused, TransientError, refusal
from muster.models.http import NetworkError, Response, Transport, open_http, read_up_to
from muster.models.model import Listener, Model, Request, RetryingModel
from muster.models.request import request_body

_MAX_ERROR_BYTES = 64 * 1024
_LARGE_CHUNK_BYTES = 16 * 1024
_USAGE_WAIT_SECONDS = 2.0
"""How long a finished answer waits for the chunk that counts its tokens."""


class ModelClient:
    """Holds the connections to any number of models, on one event loop."""

    def __init__(self, http: Transport, on_failure: Callable[[ModelConfig], object] = lambda config: None) -> None:
        """`on_failure` hears of each try that fails."""
        self.http = http
        self.on_failure = on_failure
        self.refused_tools: LRUCache[tuple[str, str], bool] = LRUCache(maxsize=256)

    def model(self, config: ModelConfig) -> Model:
        """Return the model that `config` describes, with its retries."""
        return RetryingModel(ChatModel(config, self))


@dataclass(frozen=True, slots=True)
class ChatModel:
    """A `Model` on a server that speaks chat completions."""

    config: ModelConfig
    client: ModelClient

    @property
    def takes_tools(self) -> bool:
        return self.config.tool_calls and (self.config.url, self.config.name) not in self.client.refused_tools

    def fingerprint(self, request: Request) -> object:
        return self.config.url, request_body(self.config, request)

    async def complete(self, request: Request, listener: Listener) -> Reply:
        call = _Call(self.client.http, self.config, orjson.dumps(request_body(self.config, request)), listener)
        try:
            return await call.attempt()
        except ProviderError as error:
            self.client.on_failure(self.config)
            if isinstance(error, ToolsRefused) and request.tools:
                self.client.refused_tools[self.config.url, self.config.name] = True
            if isinstance(error, TransientError) and call.heard:
                error.retry_now = False
            raise


class _Call:
    """One request and its reply."""

    def __init__(self, http: Transport, model: ModelConfig, body: bytes, listener: Listener) -> None:
        self._http = http
        self._model = model
        self._key = model.key()
        self._body = body
        self._listener = listener
        self._accepted = False
        self.heard = False

    async def attempt(self) -> Reply:
        model = self._model
        builder = ReplyBuilder(model, self._key, len(self._body))
        abandoned = False
        try:
            # One deadline that only tokens move: a read timeout would be reset by a queued provider's keep-alives.
            async with deadline_in(model.timeout) as deadline:
                await self._exchange(builder, deadline)
        except asyncio.CancelledError:
            abandoned = True
            raise
        except NetworkError as error:
            # Once accepted, the finish reason decides whether the answer is whole.
            if not self._accepted:
                raise TransientError(
                    f"Model {model.name!r} cannot be reached ({type(error).__name__}). "
                    "Check its base_url, and that its server is running."
                ) from None  # aiohttp's error quotes the URL and what the server sent.
        except TimeoutError:
            abandoned = True
            if not builder.finish_reason:
                raise TransientError(
                    f"Model {model.name!r} wrote nothing for {model.timeout:g} s. Try again, or raise its timeout."
                ) from None
        except sse.FrameTooLarge:
            raise builder.too_long() from None
        finally:
            # A provider that we stop waiting for may well charge for the prompt.
            if self._accepted or abandoned:
                self._listener.spent(usage := builder.usage())
        reply = builder.reply(usage)
        self._tell(*builder.news(last=True))
        return reply

    async def _exchange(self, builder: ReplyBuilder, deadline: Deadline) -> None:
        headers = {"content-type": "application/json", **telemetry.trace_headers()}
        if self._key:
            headers["authorization"] = f"Bearer {self._key}"
        async with self._http.request("POST", self._model.address("chat/completions"), headers, self._body) as response:
            if response.status >= 300:
                body = await read_up_to(response, _MAX_ERROR_BYTES)
                raise refusal(self._model.name, response.status, response.headers, body, self._key)
            if "text/event-stream" in response.headers.get("content-type", ""):
                await self._accept()
                await self._read_stream(response, builder, deadline)
                return
            body = await read_up_to(response, self._model.max_reply_bytes)
        if len(body) > self._model.max_reply_bytes:
            raise builder.too_long()
        builder.add(body, whole=True)
        deadline.set(math.inf)
        await self._accept()

    async def _read_stream(self, response: Response, builder: ReplyBuilder, deadline: Deadline) -> None:
        frames = sse.FrameReader(self._model.max_reply_bytes)
        ended = False
        while chunk := await response.content.readany():
            size = builder.size
            try:
                done = _assemble(frames.feed(chunk), builder)
            finally:
                self._tell(*builder.news())
            if done:
                # Reading on to the body's end lets the connection be used again.
                deadline.set(0.1)
                await read_up_to(response, _LARGE_CHUNK_BYTES)
                return
            if builder.finish_reason and not ended:
                ended = True
                deadline.set(_USAGE_WAIT_SECONDS)
            elif builder.size > size:
                deadline.set(self._model.timeout)
            if len(chunk) > _LARGE_CHUNK_BYTES:
                # A compressed body can give a thousand such chunks without one wait for the network.
                await asyncio.sleep(0)
        _assemble([frames.rest()] if frames.rest().rstrip().endswith(b"}") else [], builder)

    async def _accept(self) -> None:
        self._accepted = True
        await self._listener.accepted()

    def _tell(self, text: str, thinking: str) -> None:
        if text or thinking:
            self.heard = True
            self._listener.wrote(text, thinking)


def _assemble(frames: list[bytes], builder: ReplyBuilder) -> bool:
    """Add frames to the reply. True once the provider says that it is done."""
    for frame in frames:
        if (event := sse.parse(frame)) and (data := event.data.strip()):
            if data == b"[DONE]":
                return True
            builder.add(data)
    return False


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
        async with await open_http() as http:
            yield ModelClient(http)
    finally:
        del _shared[loop]
