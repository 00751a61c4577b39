"""Calls a model: sends the request, reads the reply as it comes, and tries again where that can help."""

import asyncio
import math
from collections.abc import AsyncGenerator, Callable

import orjson
from cachetools import LRUCache

from muster import sse, telemetry
from muster.cache import ResponseCache, request_fingerprint
from muster.deadline import Deadline, deadline_in
from muster.exceptions import ProviderError
from muster.models.assembly import Assembly
from muster.models.failures import PassingFailure, ToolsRefused, refusal, wait_before_retry
from muster.models.http import NetworkError, Response, Transport, open_http, read_up_to
from muster.models.messages import Listener, Message, Reply
from muster.models.model import Model
from muster.models.request import Request
from muster.models.usage import Usage

_MAX_ERROR_BYTES = 64 * 1024
_LARGE_CHUNK_BYTES = 16 * 1024
_USAGE_WAIT_SECONDS = 2.0
"""How long a finished answer waits for the chunk that counts its tokens."""


class ModelClient:
    """Serves any number of models and callers, on one event loop."""

    def __init__(self, http: Transport, on_failure: Callable[[Model], object] = lambda model: None) -> None:
        """`on_failure` hears of each try that fails."""
        self.http = http
        self._on_failure = on_failure
        self._flights: dict[tuple[int, str], asyncio.Event] = {}
        self._refused_tools: LRUCache[tuple[str, str], bool] = LRUCache(maxsize=256)

    def takes_tools(self, model: Model) -> bool:
        """False where the config says so, or the model has refused tools before."""
        return model.tool_calls and (model.url, model.name) not in self._refused_tools

    async def complete(self, request: Request, listener: Listener) -> Reply:
        """The model's reply, or `ProviderError`. No retry follows text that the listener has heard."""
        model = request.model
        call = _Call(self.http, model, orjson.dumps(request.body()), listener)
        try:
            # Not a retry library, whose bookkeeping would be a tenth of the work of a call that succeeds at once.
            for retries_made in range(model.retries):
                try:
                    return await self._try(call, model)
                except PassingFailure as failure:
                    if call.heard:
                        raise
                    await asyncio.sleep(wait_before_retry(failure, retries_made, model.backoff))
            return await self._try(call, model)
        except ToolsRefused:
            if request.tools:
                self._refused_tools[model.url, model.name] = True
            raise

    async def _try(self, call: "_Call", model: Model) -> Reply:
        with telemetry.model_span(model.model or model.name, model.provider) as span:
            try:
                reply = await call.attempt()
            except ProviderError:
                self._on_failure(model)
                raise
            telemetry.note_tokens(span, reply.usage.prompt_tokens, reply.usage.total_tokens)
            return reply

    async def complete_cached(
        self, request: Request, listener: Listener, cache: ResponseCache, scope: str = ""
    ) -> Reply:
        """The same, from the cache where it can be. Equal requests of one `scope` that overlap make one call."""
        key = request_fingerprint(scope=scope, base_url=request.model.url, body=request.body())
        flight = (id(cache), key)
        if flight in self._flights:
            await self._flights[flight].wait()
        if (text := cache.get(key)) is not None:
            await listener.accepted()
            listener.wrote(text, "")
            return Reply(Message("assistant", text), Usage(), cached=True)
        landed = self._flights[flight] = asyncio.Event()
        try:
            reply = await self.complete(request, listener)
            if not (reply.truncated or reply.message.tool_calls):
                cache.put(key, reply.message.content)
            return reply
        finally:
            # After a failure those who waited all call at once, so the entry may be another's by now.
            if self._flights.get(flight) is landed:
                del self._flights[flight]
            landed.set()


class _Call:
    """One request, over all its attempts."""

    def __init__(self, http: Transport, model: Model, body: bytes, listener: Listener) -> None:
        self._http = http
        self._model = model
        self._key = model.key()
        self._body = body
        self._listener = listener
        self._accepted = False
        self.heard = False

    async def attempt(self) -> Reply:
        model = self._model
        assembly = Assembly(model, self._key, len(self._body))
        self._accepted = abandoned = False
        try:
            # One deadline that only tokens move: a read timeout would be reset by a queued provider's keep-alives.
            async with deadline_in(model.timeout) as deadline:
                await self._exchange(assembly, deadline)
        except asyncio.CancelledError:
            abandoned = True
            raise
        except NetworkError as error:
            # Once accepted, the finish reason decides whether the answer is whole.
            if not self._accepted:
                raise PassingFailure(
                    f"Model {model.name!r} cannot be reached ({type(error).__name__}). "
                    "Check its base_url, and that its server is running."
                ) from None  # aiohttp's error quotes the URL and what the server sent.
        except TimeoutError:
            abandoned = True
            if not assembly.finish_reason:
                raise PassingFailure(
                    f"Model {model.name!r} wrote nothing for {model.timeout:g} s. Try again, or raise its timeout."
                ) from None
        except sse.FrameTooLarge:
            raise assembly.too_long() from None
        finally:
            # A provider that we stop waiting for may well charge for the prompt.
            if self._accepted or abandoned:
                self._listener.spent(assembly.usage())
        reply = assembly.reply()
        self._tell(*assembly.news(last=True))
        return reply

    async def _exchange(self, assembly: Assembly, deadline: Deadline) -> None:
        headers = {"content-type": "application/json", **telemetry.trace_headers()}
        if self._key:
            headers["authorization"] = f"Bearer {self._key}"
        async with self._http.request("POST", self._model.address("chat/completions"), headers, self._body) as response:
            if response.status >= 300:
                body = await read_up_to(response, _MAX_ERROR_BYTES)
                raise refusal(self._model.name, response.status, response.headers, body, self._key)
            if "text/event-stream" in response.headers.get("content-type", ""):
                await self._accept()
                await self._read_stream(response, assembly, deadline)
                return
            body = await read_up_to(response, self._model.max_reply_bytes)
        if len(body) > self._model.max_reply_bytes:
            raise assembly.too_long()
        assembly.add(body, whole=True)
        deadline.set(math.inf)
        await self._accept()

    async def _read_stream(self, response: Response, assembly: Assembly, deadline: Deadline) -> None:
        frames = sse.FrameReader(self._model.max_reply_bytes)
        ended = False
        while chunk := await response.content.readany():
            size = assembly.size
            try:
                done = _assemble(frames.feed(chunk), assembly)
            finally:
                self._tell(*assembly.news())
            if done:
                # Reading on to the body's end lets the connection be used again.
                deadline.set(0.1)
                await read_up_to(response, _LARGE_CHUNK_BYTES)
                return
            if assembly.finish_reason and not ended:
                ended = True
                deadline.set(_USAGE_WAIT_SECONDS)
            elif assembly.size > size:
                deadline.set(self._model.timeout)
            if len(chunk) > _LARGE_CHUNK_BYTES:
                # A compressed body can give a thousand such chunks without one wait for the network.
                await asyncio.sleep(0)
        _assemble([frames.rest()] if frames.rest().rstrip().endswith(b"}") else [], assembly)

    async def _accept(self) -> None:
        self._accepted = True
        await self._listener.accepted()

    def _tell(self, text: str, reasoning: str) -> None:
        if text or reasoning:
            self.heard = True
            self._listener.wrote(text, reasoning)


def _assemble(frames: list[bytes], assembly: Assembly) -> bool:
    """Add frames to the reply. True once the provider says that it is done."""
    for frame in frames:
        if (event := sse.parse(frame)) and (data := event.data.strip()):
            if data == b"[DONE]":
                return True
            assembly.add(data)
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
