"""`Client`: a Muster server's runs and files, from Python."""

import asyncio
import functools
import os
import time
import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import IO, Any, Concatenate, Literal, ParamSpec, Self, TypedDict, TypeVar, Unpack
from urllib.parse import quote

import httpx
from pydantic import BaseModel, HttpUrl, ValidationError

from muster import sse
from muster.concurrency import run_blocking
from muster.exceptions import ConfigError, DSMAError
from muster.run.events import EVENT_TYPES, LogEvent, RunFinished, read_event
from muster.run.views import FileView, PendingPage, RunDecided, RunPage, RunReceipt, RunView, Steering
from muster.security import is_loopback

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")
P = ParamSpec("P")

RECONNECT_SECONDS = 60
"""How long a server that has gone is waited for, once a run is under way."""
_SILENCE_SECONDS = 120
"""A server sends heartbeats, so one that is silent for this long is gone."""
_CONNECT_SECONDS = 10
_PAUSE_SECONDS = 0.5
_MAX_FRAME_BYTES = 256 * 2**20
_RUNS, _FILES = "api/multi-agent/runs", "api/files"
_UNAVAILABLE = 503


class ServerError(DSMAError):
    """The server has refused a request. `status` is 503 also where it could not be reached."""

    def __init__(self, detail: str, status: int, error: str = "") -> None:
        super().__init__(detail)
        self.status = status
        self.error = error
        """A short phrase that stays the same between versions."""


class RunFields(TypedDict, total=False):
    """The fields of a run's request, besides its message."""

    team: str
    agent_names: Sequence[str]
    main_agent_name: str
    thread_ids: Mapping[str, str]
    continues: str
    history: Sequence[Mapping[str, str]]
    files: Sequence[str]
    model: str
    specialist_model: str
    strategy: str
    max_rounds: int
    budget: Mapping[str, float]
    run_timeout: float
    approve_plans: bool
    ask_user: bool
    output_schema: Mapping[str, Any]
    client_tools: Sequence[Mapping[str, Any]]
    metadata: Mapping[str, str]
    language: Literal["zh", "en"]
    webhook: str
    rounds: int
    judge: str
    order: Sequence[str]
    supervisor: str
    workers: Sequence[str]
    timeout: float
    context: Mapping[str, Any]
    cache: bool


class DecisionFields(TypedDict, total=False):
    """What a pending entry takes depends on its kind."""

    decision: Literal["approve", "reject"]
    arguments: Mapping[str, Any]
    dispatches: Sequence[Mapping[str, Any]]
    answer: str
    result: Any
    feedback: str


def _blocking(method: Callable[Concatenate["Client", P], Awaitable[T]]) -> Callable[Concatenate["Client", P], T]:
    @functools.wraps(method)
    def blocking(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run_blocking(lambda: method(client, *args, **kwargs))

    return blocking


class Client:
    """Each method blocks, and has an async twin whose name begins with `a`. A refusal raises `ServerError`.

    `url` and `token` default to the variables `MUSTER_URL` and `MUSTER_TOKEN`.
    """

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        url = (url or os.environ.get("MUSTER_URL") or "127.0.0.1:8000").strip()
        try:
            self.url = httpx.URL(str(HttpUrl(url if "://" in url else f"http://{url}")))
        except ValueError:
            raise ConfigError("The URL is not an address such as http://127.0.0.1:8000.") from None
        self.token = os.environ.get("MUSTER_TOKEN", "") if token is None else token
        # Connections belong to the event loop that opened them.
        self._pools = weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, httpx.AsyncClient]()

    async def astart(
        self, message: str, *, idempotency_key: str | None = None, **options: Unpack[RunFields]
    ) -> RunReceipt:
        """Start a run, and return at once. The same `idempotency_key` gives the same run."""
        headers = {"idempotency-key": idempotency_key} if idempotency_key else {}
        return await self._call(RunReceipt, "POST", _RUNS, json={"message": message, **options}, headers=headers)

    async def aget(self, run_id: str) -> RunView:
        return await self._call(RunView, "GET", _path(_RUNS, run_id))

    async def afollow(self, run_id: str, after: int = 0) -> AsyncGenerator[LogEvent]:
        """Give each event once, up to the run's last, also through a restart of the server. `after` are skipped."""
        heard_at = time.monotonic()
        while True:
            try:
                headers = {"last-event-id": str(after)}
                async with self._request("GET", f"{_path(_RUNS, run_id)}/events", headers=headers) as body:
                    frames, heard_at = sse.FrameReader(_MAX_FRAME_BYTES), time.monotonic()
                    async for chunk in body.aiter_bytes():
                        heard_at = time.monotonic()
                        for frame in (each for each in map(sse.parse, frames.feed(chunk)) if each):
                            if frame.name == "error":
                                break
                            after += 1  # Ids have no gaps.
                            if frame.name not in EVENT_TYPES:  # A later release's.
                                continue
                            yield (event := read_event(frame.data))
                            if isinstance(event, RunFinished):
                                return
                    if body.headers.get("content-type", "").partition(";")[0] != "text/event-stream":
                        raise _foreign(body)
                    # It has nothing after its last event.
                    if headers["last-event-id"] == str(after) and (await self.aget(run_id)).ended_at:
                        return
            except ServerError as error:
                if error.status != _UNAVAILABLE or time.monotonic() - heard_at > RECONNECT_SECONDS:
                    raise
            await asyncio.sleep(_PAUSE_SECONDS)

    def follow(self, run_id: str, after: int = 0) -> Generator[LogEvent]:
        """`afollow`, blocking."""
        events = self.afollow(run_id, after)
        try:
            while event := run_blocking(lambda: anext(events, None)):
                yield event
        finally:
            run_blocking(events.aclose)

    async def aoutcome(self, run_id: str) -> RunView:
        """Return the run once it has ended, with an answer or without: see its `status`."""
        async with aclosing(self.afollow(run_id)) as events:
            async for event in events:
                if isinstance(event, RunFinished):
                    return event
        return await self.aget(run_id)

    async def adecide(self, run_id: str, entry_id: str, **decision: Unpack[DecisionFields]) -> RunDecided:
        """Decide a pending entry. Where somebody else was quicker, the error's status is 409."""
        return await self._call(RunDecided, "POST", _path(f"{_path(_RUNS, run_id)}/pending", entry_id), json=decision)

    async def asteer(self, run_id: str, message: str) -> Steering:
        return await self._call(Steering, "POST", f"{_path(_RUNS, run_id)}/messages", json={"message": message})

    async def acancel(self, run_id: str) -> RunView:
        return await self._call(RunView, "POST", f"{_path(_RUNS, run_id)}/cancel")

    async def aretry(
        self, run_id: str, *, budget: Mapping[str, float] | None = None, model: str | None = None
    ) -> RunReceipt:
        changes = {"budget": budget, "model": model}
        return await self._call(RunReceipt, "POST", f"{_path(_RUNS, run_id)}/retry", json=changes)

    async def aruns(self, *, status: str | None = None, cursor: str | None = None, limit: int = 20) -> RunPage:
        """Return a page of your runs, newest first."""
        return await self._call(RunPage, "GET", _RUNS, params=_given(status=status, cursor=cursor, limit=limit))

    async def apending(self, *, cursor: str | None = None, limit: int = 100) -> PendingPage:
        """Return a page of what you may decide, oldest first."""
        return await self._call(
            PendingPage, "GET", "api/multi-agent/pending", params=_given(cursor=cursor, limit=limit)
        )

    async def aupload(self, file: str | os.PathLike[str] | tuple[str, bytes | IO[bytes]]) -> FileView:
        """Upload the file at a path, or a name with its content. Give the result's `id` in a run's `files`."""
        if not isinstance(file, tuple):
            file = Path(file).name, await asyncio.to_thread(Path(file).read_bytes)
        return await self._call(FileView, "POST", _FILES, files={"file": file})

    async def adownload(self, file_id: str) -> bytes:
        """Return the content of a file or an artifact."""
        async with self._request("GET", f"{_path(_FILES, file_id)}/content") as response:
            return await response.aread()

    async def arequest(self, method: str, path: str, json: object = None) -> Any:
        """Call any other route, and return its JSON."""
        async with self._request(method, path.lstrip("/"), json=json) as response:
            return None if response.status_code == 204 else await _json_of(response)

    async def aclose(self) -> None:
        """Close this event loop's connections. A later call opens new ones."""
        if pool := self._pools.pop(asyncio.get_running_loop(), None):
            await pool.aclose()

    start = _blocking(astart)
    get = _blocking(aget)
    outcome = _blocking(aoutcome)
    decide = _blocking(adecide)
    steer = _blocking(asteer)
    cancel = _blocking(acancel)
    retry = _blocking(aretry)
    runs = _blocking(aruns)
    pending = _blocking(apending)
    upload = _blocking(aupload)
    download = _blocking(adownload)
    request = _blocking(arequest)
    close = _blocking(aclose)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _call(self, model: type[M], method: str, path: str, **request: Any) -> M:
        async with self._request(method, path, **request) as response:
            try:
                return model.model_validate(await _json_of(response))
            except ValidationError:
                raise _foreign(response) from None

    @asynccontextmanager
    async def _request(
        self, method: str, path: str, headers: Mapping[str, str] | None = None, **request: Any
    ) -> AsyncIterator[httpx.Response]:
        if not (self.token.isascii() and self.token.strip().isprintable()):
            raise ConfigError("The token has characters that no token has. Paste it again.")
        signed = {**(headers or {}), **_given(authorization=self.token.strip() and f"Bearer {self.token.strip()}")}
        try:
            async with (await self._pool()).stream(method, path, headers=signed, **request) as response:
                if not response.is_success:
                    refusal = await _json_of(response)
                    if not (isinstance(refusal, dict) and "detail" in refusal):
                        raise _foreign(response)
                    raise ServerError(str(refusal["detail"]), response.status_code, str(refusal.get("error", "")))
                yield response
        except httpx.HTTPError as error:
            detail = f"The connection to the server failed ({type(error).__name__}). Check its URL."
            raise ServerError(detail, _UNAVAILABLE, "unavailable") from None

    async def _pool(self) -> httpx.AsyncClient:
        loop = asyncio.get_running_loop()
        if loop not in self._pools:
            self._pools.setdefault(loop, await asyncio.to_thread(self._open_pool))  # It reads the certificates.
        return self._pools[loop]

    def _open_pool(self) -> httpx.AsyncClient:
        # Each run that is followed holds a connection.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=20)
        # httpx would send a request for this machine through `HTTP_PROXY` too, and the token with it.
        direct = httpx.AsyncHTTPTransport(limits=limits) if is_loopback(self.url.host) else None
        timeout = httpx.Timeout(_SILENCE_SECONDS, connect=_CONNECT_SECONDS)
        return httpx.AsyncClient(base_url=self.url, timeout=timeout, limits=limits, transport=direct)


def _path(collection: str, member: str) -> str:
    # A dot is escaped too, or `..` would lead to another route.
    return f"{collection}/{quote(member.strip() or ' ', safe='').replace('.', '%2E')}"


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value}


async def _json_of(response: httpx.Response) -> Any:
    await response.aread()
    try:
        return response.json()
    except ValueError:
        raise _foreign(response) from None


def _foreign(response: httpx.Response) -> ServerError:
    # A proxy answers so while the server behind it restarts.
    status = _UNAVAILABLE if response.is_server_error else response.status_code
    return ServerError(
        f"The server answered HTTP {response.status_code}, and not as Muster does. Check its URL.", status
    )
