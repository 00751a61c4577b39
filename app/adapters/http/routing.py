"""What happens round every route, in this order: the caller is checked, the body is read, and the handler runs.

A body is read as JSON, within the limits on its size, pace and shape. Routes are served under `path_prefix`.
"""

import asyncio
import codecs
import math
import re
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine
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
from starlette.types import ASGIApp, Receive, Scope, Send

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
"""Of a body that needs no token, as a login's."""
_MAX_BODIES_ON_DISK = 64
"""Of one caller at once, in one process."""
_USUAL_ROOM_BYTES = 24 * 2**20
_RETRY_SECONDS = 5
_STEP_BYTES = 64 * 1024
"""A client gets `reader_stall_seconds` for each so many, and cannot keep its place by sending one now and then.

A body of less stays in memory and never waits, as the server buffers that much of any request."""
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
    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause} Try again shortly, or send a file with POST /api/files.", retry_after=_RETRY_SECONDS)


class JsonRequest(Request):
    """A request whose body is JSON whatever its content type says, as curl's says that it is a form."""

    def __init__(self, request: Request, body: bytearray, room: ExitStack) -> None:
        # Two bytes make a value, and one that fails its check then takes a kilobyte.
        if len(body) > _MAX_VALUES and next(islice(_UP_TO_NEXT_VALUE.finditer(body), _MAX_VALUES + 1, None), None):
            raise TooLarge(f"A body has at most {_MAX_VALUES} JSON values. Send fewer at a time.")
        headers = [(b"content-type", b"application/json"), *request.scope["headers"]]
        super().__init__({**request.scope, "headers": headers}, request.receive)
        try:
            self.value = read_json(_trimmed(body) or b"{}")
        except ValueError as error:
            raise InvalidJson(error) from None
        self.room = room.pop_all()
        """Closing it lets other bodies have this one's share of `limits.body_bytes_at_once`."""

    async def body(self) -> bytes:
        """FastAPI only asks whether there is one, and then takes `json`."""
        return b"{}"

    async def json(self) -> Any:
        return self.value


def drop_body(request: Request, body: BaseModel) -> None:
    """Give a body's room back early, in a route that goes on to wait for a run. `body` has no fields afterwards."""
    assert isinstance(request, JsonRequest)
    # FastAPI refers to both until the route returns, so only emptying them frees their memory.
    request.value.clear()
    vars(body).clear()
    request.room.close()


async def keep_body(request: Request) -> AsyncIterator[None]:
    """A dependency of a route whose stream refers to the body, which then keeps its room until that has ended."""
    assert isinstance(request, JsonRequest)
    with request.room.pop_all():
        yield


class BodyReader:
    """Reads all the JSON bodies of a process, and bounds the memory that they take together.

    A large body arrives in a temporary file, and takes room in memory only once it is whole. So a slow sender holds
    nothing that another caller needs.
    """

    def __init__(self, settings: Settings) -> None:
        self._limits = settings.limits
        self._folder = settings.data_dir
        self._room = _Room(self._limits.body_bytes_at_once or max(_USUAL_ROOM_BYTES, 3 * self._limits.body_bytes))
        self._files_per_caller: WeakValueDictionary[str | None, asyncio.Semaphore] = WeakValueDictionary()

    async def read(self, request: Request, caller_id: str | None) -> JsonRequest:
        """Whoever gets the request must close its `room`. `caller_id` is None on a route that needs no token."""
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

        with ExitStack() as room:
            try:
                async with AsyncExitStack() as opened:
                    await receive_body(request, self._limits, partial(self._check_size, caller_id is None), take)
                    if file is None:
                        return JsonRequest(request, start, room)
                    await self._room.take(size, self._limits.reader_stall_seconds)
                    room.callback(self._room.give_back, size)
                    # Made here, as the allocator would keep a body's worth of memory for each thread that made one.
                    await asyncio.to_thread(_read_into, body := bytearray(size), file)
            except OSError as error:
                raise Unavailable(
                    f"The server could not keep the body ({error.strerror}). Tell the operator."
                ) from None
            return JsonRequest(request, body, room)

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
        """Give a temporary file, once the caller may have another. The rest of its body is unread until then."""
        files = self._files_per_caller.setdefault(caller_id, asyncio.Semaphore(_MAX_BODIES_ON_DISK))
        try:
            async with asyncio.timeout(self._limits.reader_stall_seconds):
                await files.acquire()
        except TimeoutError:
            raise BodyBufferFull(f"You have {_MAX_BODIES_ON_DISK} large bodies on their way.") from None
        try:
            # Not in the system's folder for such files, which in a container is often memory.
            file = await asyncio.to_thread(lambda: tempfile.TemporaryFile(dir=self._folder))  # noqa: SIM115
            try:
                yield file
            finally:
                await asyncio.to_thread(file.close)
        finally:
            files.release()


class _Room:
    """Bytes of memory. A body takes at most half of what is free, so that large ones leave room for smaller ones.

    One that is alone always passes.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._taken = 0
        self._waiting: dict[asyncio.Event, int] = {}
        """Their sizes, in the order of arrival. `limits.requests` bounds how many there are."""

    async def take(self, size: int, seconds: float) -> None:
        """Wait that long at most, and then raise `BodyBufferFull`."""
        if self._took(size):
            return
        self._waiting[admitted := asyncio.Event()] = size
        try:
            async with asyncio.timeout(seconds):
                await admitted.wait()
        except BaseException as error:
            if self._waiting.pop(admitted, None) is None:  # It was admitted in that same moment.
                self.give_back(size)
            if isinstance(error, TimeoutError):
                raise BodyBufferFull("Other large bodies fill the server's limits.body_bytes_at_once.") from None
            raise

    def give_back(self, size: int) -> None:
        self._taken -= size
        for admitted, wanted in list(self._waiting.items()):
            if self._took(wanted):
                del self._waiting[admitted]
                admitted.set()

    def _took(self, size: int) -> bool:
        if fits := not self._taken or 2 * size <= self._most - self._taken:
            self._taken += size
        return fits


def _trimmed(body: bytearray) -> bytearray:
    """Return it without a byte order mark and outer space. Only a body that has any is copied."""
    is_plain = body.startswith(b"{") and body.endswith(b"}")
    return body if is_plain else body.removeprefix(codecs.BOM_UTF8).strip()


def _read_into(body: bytearray, file: BufferedRandom) -> None:
    file.seek(0)
    file.readinto(body)


async def receive_body(
    request: Request, limits: Limits, check: Callable[[float], None], take: Callable[[bytes], Awaitable[None]]
) -> None:
    """Give each chunk of a body to `take`. `check` raises for a size that is too large: declared, or so far."""
    # The server lets any number of leading zeros through, and `int` takes no more than 4,300 digits.
    check(float(request.headers.get("content-length", 0)))
    size, due = 0, _STEP_BYTES
    try:
        async with deadline_in(limits.reader_stall_seconds) as stall:
            async for chunk in request.stream():
                check(size := size + len(chunk))
                if is_step := size >= due:
                    due = size + _STEP_BYTES
                    stall.set(math.inf)  # A wait in `take` is not the client's doing.
                await take(chunk)
                if is_step:
                    stall.set(limits.reader_stall_seconds)
    except ClientDisconnect:
        raise BadRequest("The connection closed before the body was complete.") from None
    except TimeoutError:
        raise BadRequest(f"The body stalled after {size} bytes. Check its Content-Length.") from None


def public_path(scope: Scope, path: str = "") -> str:
    """A path of ours as the client must write it, and safe in a header."""
    return quote(scope.get("root_path", "") + path)


class PathPrefixMiddleware:
    """Gives each request the path that its client asked for, whether or not a proxy has cut the prefix off.

    Routing, redirects and the API docs then take the prefix from `root_path`.
    """

    def __init__(self, app: ASGIApp, prefix: str, routes: Collection[str]) -> None:
        self._app = app
        self._prefix = prefix
        starts = (route.partition("{")[0].rstrip("/") for route in routes)
        self._namesakes = tuple(f"{start}/" for start in starts if start.startswith(f"{prefix}/"))
        """Our own routes that begin as the prefix does."""
        self._first_steps = set(map(_first_step, routes))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            # A server that has a root path of its own has put it in front of the path.
            path = scope["path"].removeprefix(scope.get("root_path", ""))
            scope = {**scope, "root_path": self._prefix, "path": path if self._is_whole(path) else self._prefix + path}
        await self._app(scope, receive, send)

    def _is_whole(self, path: str) -> bool:
        if not f"{path}/".startswith(f"{self._prefix}/"):
            return False
        # Under the prefix /api, /api/health is whole, and /api/threads is what is left of /api/api/threads.
        # /api/agents could be either, and is taken for what is left.
        step = _first_step(path.removeprefix(self._prefix))
        follows = step in self._first_steps and not f"{path}/".startswith(self._namesakes)
        return follows or _first_step(path) not in self._first_steps


def _first_step(path: str) -> str:
    return path.removeprefix("/").partition("/")[0]


async def _services(request: Request) -> wiring.Services:
    services: wiring.Services = request.state.services
    return services


async def identify(request: Request) -> Caller:
    scheme, bearer = get_authorization_scheme_param(request.headers.get("authorization"))
    if scheme.lower() != "bearer" or not bearer.strip():
        raise Unauthorized("Send `Authorization: Bearer <token>`. Log in for a token, or make one with `muster token`.")
    return await (await _services(request)).tokens.identify(bearer.strip())


class RequiresRole(HTTPBearer):
    """Declares a route's role, to `Route` and in the OpenAPI document, and hands the route its caller."""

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
"""A script whose variable is not set yet sends an empty value."""
Cursor = Annotated[int | None, Query(ge=1, lt=2**63, description="A page's `next_cursor`."), UNSET]


class Route(APIRoute):
    """FastAPI alone would read and parse a body before it asks who sent it."""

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
                with parsed.room:
                    return await handle(parsed)
            except Exception as error:
                response = self.refusal(error)
                clear_tracebacks(error)
                return response

        return guarded

    def refusal(self, raised: Exception) -> Response:
        """A feature may word its errors in its own way."""
        return error_response(raised)


async def while_connected(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """`work` is cancelled when the client leaves."""

    async def watch() -> None:
        # The body has been read, so the only news left is that the client has gone.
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
