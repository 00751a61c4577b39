"""What every route shares: it authenticates the caller, then reads the body, and then runs the handler.

A body is read as JSON, within limits on its size, its speed and its number of values.
"""

import asyncio
import codecs
import math
import re
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from functools import partial
from io import BufferedRandom
from itertools import islice
from typing import Annotated, Any, TypeVar
from urllib.parse import quote
from weakref import WeakValueDictionary

from fastapi import Depends, Query, Request, Response
from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from fastapi.security.utils import get_authorization_scheme_param
from pydantic import BaseModel, BeforeValidator
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.types import Scope

from app import services as wiring
from app.adapters.http.errors import clear_tracebacks, error_response
from app.auth.caller import Caller
from app.errors import BadRequest, TooLarge, TooMany, Unauthorized, Unavailable
from app.monitoring import log_context
from app.settings import Limits, Settings
from muster.concurrency import deadline_in
from muster.security import Role
from muster.validation import read_json

_MAX_ANONYMOUS_BYTES = 64 * 1024
"""The largest body on a route that needs no token, such as the login."""
_MAX_BODIES_ON_DISK = 64
"""How many bodies one caller may have in temporary files at once, in one process."""
_DEFAULT_POOL_BYTES = 24 * 2**20
_RETRY_SECONDS = 5
_STEP_BYTES = 64 * 1024
"""A client must send this much within each `reader_stall_seconds`, so it cannot hold a connection by trickling bytes. A
smaller body stays in memory and never waits, as uvicorn buffers that much of any request anyway."""
_MAX_VALUES = 100_000
"""JSON values in a request's body, where an empty list or object counts twice."""
_UP_TO_NEXT_VALUE = re.compile(rb'(?:[^"\[{,]++|"(?:[^"\\]++|\\.)*+"?)*+.?', re.S)

T = TypeVar("T")


class InvalidJson(BadRequest):
    phrase = "invalid json"

    def __init__(self, reason: ValueError) -> None:
        super().__init__(f"The body is not JSON in UTF-8: {reason}.")
        self.reason = reason


class BodyBufferFull(TooMany):
    """There is no memory or temporary file free for a large body."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause} Try again shortly, or send a file with POST /api/files.", retry_after=_RETRY_SECONDS)


class JsonRequest(Request):
    """A request whose body is parsed as JSON whatever its content type, since curl labels it a form by default."""

    def __init__(self, request: Request, body: bytearray, reservation: ExitStack) -> None:
        # A value can be two bytes long, and yet take a kilobyte of memory if it fails validation.
        if len(body) > _MAX_VALUES and next(islice(_UP_TO_NEXT_VALUE.finditer(body), _MAX_VALUES + 1, None), None):
            raise TooLarge(f"A body has at most {_MAX_VALUES} JSON values. Send fewer at a time.")
        headers = [(b"content-type", b"application/json"), *request.scope["headers"]]
        super().__init__({**request.scope, "headers": headers}, request.receive)
        try:
            self.value = read_json(_trimmed(body) or b"{}")
        except ValueError as error:
            raise InvalidJson(error) from None
        self.reservation = reservation.pop_all()
        """This body's share of `limits.body_bytes_at_once`. Closing it releases the share."""

    async def body(self) -> bytes:
        """Return a placeholder. FastAPI only checks that there is a body, and then calls `json`."""
        return b"{}"

    async def json(self) -> Any:
        return self.value


def drop_body(request: Request, body: BaseModel) -> None:
    """Free a body and release its reservation, in a route that goes on to wait for a run. This empties `body`."""
    assert isinstance(request, JsonRequest)
    # FastAPI refers to both until the route returns, so only emptying them frees their memory.
    request.value.clear()
    vars(body).clear()
    request.reservation.close()


async def keep_body(request: Request) -> AsyncIterator[None]:
    """Keep the body's reservation until the response ends. This is a dependency for a stream that uses the body."""
    assert isinstance(request, JsonRequest)
    with request.reservation.pop_all():
        yield


class BodyReader:
    """Reads all the JSON bodies of a process, and limits the memory that they take together.

    A large body is written to a temporary file, and reserves memory only once it is complete. So a slow sender holds
    nothing that another caller needs.
    """

    def __init__(self, settings: Settings) -> None:
        self._limits = settings.limits
        self._folder = settings.data_dir
        self._memory = _MemoryPool(
            self._limits.body_bytes_at_once or max(_DEFAULT_POOL_BYTES, 3 * self._limits.body_bytes)
        )
        self._files_per_caller: WeakValueDictionary[str | None, asyncio.Semaphore] = WeakValueDictionary()

    async def read(self, request: Request, caller_id: str | None) -> JsonRequest:
        """Read and parse the body. The result's `reservation` must be closed. `caller_id` is None on an open route."""
        start, size = bytearray(), 0
        file: BufferedRandom | None = None

        async def take(chunk: bytes) -> None:
            nonlocal file, size
            if (size := size + len(chunk)) < _STEP_BYTES:
                start.extend(chunk)
                return
            if file is None:
                file = await opened.enter_async_context(self._file(caller_id))
                chunk = bytes(start) + chunk
            await asyncio.to_thread(file.write, chunk)

        with ExitStack() as reservation:
            try:
                async with AsyncExitStack() as opened:
                    await receive_body(request, self._limits, partial(self._check_size, caller_id is None), take)
                    if file is None:
                        return JsonRequest(request, start, reservation)
                    await self._memory.reserve(size, self._limits.reader_stall_seconds)
                    reservation.callback(self._memory.release, size)
                    # Allocated in this thread, as the allocator would retain a body's worth of memory in each pool
                    # thread.
                    await asyncio.to_thread(_read_into, body := bytearray(size), file)
            except OSError as error:
                raise Unavailable(
                    f"The server could not keep the body ({error.strerror}). Tell the operator."
                ) from None
            return JsonRequest(request, body, reservation)

    def _check_size(self, anonymous: bool, size: float) -> None:
        if anonymous and size > _MAX_ANONYMOUS_BYTES:
            raise TooLarge(f"Here a body has at most {_MAX_ANONYMOUS_BYTES} bytes. Send less.")
        if size > self._limits.body_bytes:
            raise TooLarge(
                f"A body has at most {self._limits.body_bytes} bytes. Send less, or raise limits.body_bytes. "
                "Send a file with POST /api/files, and then give its id."
            )

    @asynccontextmanager
    async def _file(self, caller_id: str | None) -> AsyncIterator[BufferedRandom]:
        """Open a temporary file, waiting until the caller is under its limit. The body is not read meanwhile."""
        files = self._files_per_caller.setdefault(caller_id, asyncio.Semaphore(_MAX_BODIES_ON_DISK))
        try:
            async with asyncio.timeout(self._limits.reader_stall_seconds):
                await files.acquire()
        except TimeoutError:
            raise BodyBufferFull(f"You have {_MAX_BODIES_ON_DISK} large bodies on their way.") from None
        try:
            # The system's temporary folder is avoided, as in a container it is often in memory.
            file = await asyncio.to_thread(lambda: tempfile.TemporaryFile(dir=self._folder))  # noqa: SIM115
            try:
                yield file
            finally:
                await asyncio.to_thread(file.close)
        finally:
            files.release()


class _MemoryPool:
    """The memory that large bodies share, in bytes.

    A body may reserve at most half of what is free, which leaves space for smaller ones. If nothing is reserved, any
    body is admitted.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._reserved = 0
        self._waiting: dict[asyncio.Event, int] = {}
        """The sizes of the waiting bodies, in order of arrival. `limits.requests` bounds their number."""

    async def reserve(self, size: int, seconds: float) -> None:
        """Reserve `size` bytes. Raises `BodyBufferFull` after waiting for `seconds`."""
        if self._try_reserve(size):
            return
        self._waiting[admitted := asyncio.Event()] = size
        try:
            async with asyncio.timeout(seconds):
                await admitted.wait()
        except BaseException as error:
            if self._waiting.pop(admitted, None) is None:  # It was admitted just as the wait ended.
                self.release(size)
            if isinstance(error, TimeoutError):
                raise BodyBufferFull("Other large bodies fill the server's limits.body_bytes_at_once.") from None
            raise

    def release(self, size: int) -> None:
        self._reserved -= size
        for admitted, wanted in list(self._waiting.items()):
            if self._try_reserve(wanted):
                del self._waiting[admitted]
                admitted.set()

    def _try_reserve(self, size: int) -> bool:
        if fits := not self._reserved or 2 * size <= self._capacity - self._reserved:
            self._reserved += size
        return fits


def _trimmed(body: bytearray) -> bytearray:
    """Return the body without a byte order mark or surrounding whitespace. A plain `{...}` is not copied."""
    is_plain = body.startswith(b"{") and body.endswith(b"}")
    return body if is_plain else body.removeprefix(codecs.BOM_UTF8).strip()


def _read_into(body: bytearray, file: BufferedRandom) -> None:
    file.seek(0)
    file.readinto(body)


async def receive_body(
    request: Request, limits: Limits, check: Callable[[float], None], take: Callable[[bytes], Awaitable[None]]
) -> None:
    """Pass each chunk of a body to `take`. `check` gets the declared size and each running total, and may raise."""
    # The server lets any number of leading zeros through, and `int` takes no more than 4,300 digits.
    check(float(request.headers.get("content-length", 0)))
    size, due = 0, _STEP_BYTES
    try:
        async with deadline_in(limits.reader_stall_seconds) as stall:
            async for chunk in request.stream():
                check(size := size + len(chunk))
                if is_step := size >= due:
                    due = size + _STEP_BYTES
                    stall.set(math.inf)  # Time spent in `take` does not count against the client.
                await take(chunk)
                if is_step:
                    stall.set(limits.reader_stall_seconds)
    except ClientDisconnect:
        raise BadRequest("The connection closed before the body was complete.") from None
    except TimeoutError:
        raise BadRequest(f"The body stalled after {size} bytes. Check its Content-Length.") from None


def public_path(scope: Scope, path: str = "") -> str:
    """Return `path` as the client must write it: under the path prefix, and quoted so that it is safe in a header."""
    return quote(scope.get("root_path", "") + path)


async def _services(request: Request) -> wiring.Services:
    services: wiring.Services = request.state.services
    return services


async def identify(request: Request) -> Caller:
    """Return the caller that the request's bearer token belongs to. Raises `Unauthorized`."""
    scheme, bearer = get_authorization_scheme_param(request.headers.get("authorization"))
    if scheme.lower() != "bearer" or not bearer.strip():
        raise Unauthorized("Send `Authorization: Bearer <token>`. Log in for a token, or make one with `muster token`.")
    return await (await _services(request)).tokens.identify(bearer.strip())


class RequiresRole(HTTPBearer):
    """A dependency that declares the role a route needs, to `Route` and to OpenAPI, and returns the caller."""

    def __init__(self, role: Role) -> None:
        super().__init__(scheme_name="bearer", description="From a login, from `muster token`, or from the config.")
        self.role = role

    async def __call__(self, request: HTTPConnection) -> Any:
        return request.state.caller


def roles_needed(route: Dependant) -> list[Role]:
    return [each.call.role for each in route.dependencies if isinstance(each.call, RequiresRole)]


Services = Annotated[wiring.Services, Depends(_services)]
Reader = Annotated[Caller, Depends(RequiresRole(Role.READONLY))]
User = Annotated[Caller, Depends(RequiresRole(Role.USER))]
UNSET = BeforeValidator(lambda value: value or None)
"""Treats an empty parameter as missing, since a script whose variable is not set yet sends an empty value."""
Cursor = Annotated[int | None, Query(ge=1, lt=2**63, description="A page's `next_cursor`."), UNSET]


class Route(APIRoute):
    """A route that authenticates the caller before it reads the body. FastAPI alone would do it the other way round."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        needs = roles_needed(self.dependant)

        async def guarded(request: Request) -> Response:
            try:
                for role in needs:
                    request.state.caller = await identify(request)
                    log_context.add(caller=request.state.caller.id)
                    request.state.caller.require(role)
                if not self.body_field:
                    return await handle(request)
                bodies: BodyReader = request.app.state.bodies
                parsed = await bodies.read(request, request.state.caller.id if needs else None)
                with parsed.reservation:
                    return await handle(parsed)
            except Exception as error:
                response = self.refusal(error)
                clear_tracebacks(error)
                return response

        return guarded

    def refusal(self, raised: Exception) -> Response:
        """Return the response for an error. A subclass overrides this to use its protocol's error format."""
        return error_response(raised)


async def while_connected(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Await `work`, and cancel it if the client disconnects."""

    async def watch() -> None:
        # The body has been read, so the only message that can still arrive is the disconnect.
        await request.receive()
        left.reschedule(0)

    try:
        async with asyncio.timeout(None) as left:
            watcher = asyncio.create_task(watch())
            try:
                return await work
            finally:
                watcher.cancel()
    except TimeoutError:
        if left.expired():
            raise BadRequest("The connection closed before the run had ended.") from None
        raise
