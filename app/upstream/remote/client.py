"""Calls a remote server's JSON and SSE routes under an account.

Each call is bounded in time and size, and fails in words that a caller may see.
"""

import asyncio
import io
import math
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Protocol, TypeVar, cast
from urllib import parse

import aiohttp
import orjson
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json
from yarl import URL

from app.errors import UpstreamError
from app.monitoring import metrics
from app.settings import Limits
from muster import sse
from muster.concurrency import deadline_in
from muster.files.store import File
from muster.models.failures import quote
from muster.models.http import open_session, proxy_for, read_chunk, read_up_to
from muster.security import without_secrets
from muster.telemetry import trace_headers

T = TypeVar("T")
Path = Sequence[str]
"""The segments of a URL path."""

PATH_STEP = re.compile(r"[A-Za-z0-9_-]{1,128}")
"""Quoting would not do: these servers decode `%2F` before they route, and a proxy resolves `..` and `%2e%2e`."""
_CREDENTIAL = re.compile(r"^(?:authorization: Bearer |x-api-key: |cookie: .*access_token=)(.+)", re.M)
_EXPECTED_STATUSES = (404, 409)
"""The statuses that are normal answers: that something does not exist, or that a thread is busy."""
_IDLE_SECONDS = 4
"""These servers run on uvicorn, which closes an idle connection after 5 s, perhaps just as we send on it."""


async def session_for(url: str) -> aiohttp.ClientSession:
    """Open the HTTP session that all accounts on one server share."""
    return await open_session(_IDLE_SECONDS, proxy=proxy_for(url))


@dataclass(frozen=True, slots=True)
class ServerConnection:
    """Sends requests to one server, with whichever account's headers it is given."""

    name: str
    url: str
    session: aiohttp.ClientSession
    limits: Limits

    async def send(
        self, method: str, path: Path, headers: Mapping[str, str], file_path: str = "", /, **parts: Any
    ) -> aiohttp.ClientResponse:
        """Send a request, and return its 2xx response unread, for use in `async with`. Any other status raises.

        `file_path` is an absolute one, which follows `path` in the URL.
        """
        steps = file_path.split("/")[1:]
        if not all(map(PATH_STEP.fullmatch, path)) or any(step in ("", ".", "..") or "\\" in step for step in steps):
            raise UpstreamError(f"{self.name} has named something by an id that does not fit into a URL.")
        url = URL(
            "/".join([self.url, *path, *(parse.quote(step, safe="", errors="replace") for step in steps)]), encoded=True
        )
        sent = {**headers, **trace_headers()}
        with self.translating():
            async with asyncio.timeout(self.limits.upstream_seconds):
                response = await self.session.request(method, url, headers=sent, allow_redirects=False, **parts)
        if response.status < 300:
            return response
        if response.status not in _EXPECTED_STATUSES:
            metrics.upstream_errors.labels("failed" if response.status >= 500 else "refused").inc()
        async with response:
            raise refusal(self.name, response.status, _masked(await self.body(response), headers))

    async def body(self, response: aiohttp.ClientResponse) -> bytes:
        most = self.limits.upstream_reply_bytes
        with self.translating():
            # A short body has arrived with its headers, and needs no timer.
            async with nullcontext() if response.content.is_eof() else asyncio.timeout(self.limits.upstream_seconds):
                body = await read_up_to(response, most)
            if len(body) > most:
                raise sse.FrameTooLarge
        return body

    async def read(self, response: aiohttp.ClientResponse, shape: type[T]) -> T:
        body = await self.body(response)
        try:
            return cast(T, _adapter(cast(type, shape)).validate_json(body or b"null"))
        except ValidationError:
            metrics.upstream_errors.labels("garbled").inc()
            raise Unreachable(self.name, f"answered {form_of(body)}") from None

    @contextmanager
    def translating(self) -> Iterator[None]:
        """Turn timeouts, network errors and oversized frames in the block into an `UpstreamError`, and count them."""
        try:
            yield
        except TimeoutError:
            metrics.upstream_errors.labels("silent").inc()
            seconds = self.limits.upstream_seconds
            raise Unreachable(self.name, f"was silent for {seconds:g} s (limits.upstream_seconds)") from None
        except aiohttp.ClientError as error:
            metrics.upstream_errors.labels("unreachable").inc()
            raise Unreachable(self.name, network_cause(error)) from None
        except sse.FrameTooLarge:
            metrics.upstream_errors.labels("garbled").inc()
            raise UpstreamError(
                f"{self.name} sent more than {self.limits.upstream_reply_bytes} bytes in one piece. "
                "Start a new thread, or raise limits.upstream_reply_bytes."
            ) from None


def _masked(body: bytes, headers: Mapping[str, str]) -> bytes:
    """Return `body` with the request's credentials masked, as a server that refuses them may quote them."""
    for credential in _CREDENTIAL.findall("\n".join(map(": ".join, headers.items()))):
        body = body.replace(credential.encode(), b"***")
    return body


@cache
def _adapter(shape: type) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


class Stream(NamedTuple):
    location: str
    """The response's `Content-Location` header."""
    batches: AsyncIterator[list[bytes]]
    """The response's frames, in the batches in which they arrived."""


class Account(Protocol):
    async def headers(self) -> Mapping[str, str]: ...

    def on_unauthorized(self, headers: Mapping[str, str]) -> None:
        """Handle a 401 for these headers. Return if fresh headers are worth a try, and otherwise raise the reason."""


@dataclass(frozen=True, slots=True)
class Api:
    """A server as one account sees it. Credentials go on each request, and never on the shared client."""

    connection: ServerConnection
    account: Account

    async def call(self, shape: type[T], method: str, path: Path, body: object = None, **query: object) -> T:
        async with await self._send(method, path, body, {}, query) as response:
            return await self.connection.read(response, shape)

    async def do(self, method: str, path: Path, body: object = None, **query: object) -> None:
        """Make a call, and ignore the body of its response."""
        await self.call(object, method, path, body, **query)

    async def find(self, shape: type[T], path: Path, thing: str) -> T | None:
        """GET a resource, or return None if the server says that this `thing` does not exist."""
        try:
            return await self.call(shape, "GET", path)
        except Refusal as refused:
            # A 422 here is for an id of a form that the server never gives out.
            if refused.is_not_found(thing) or refused.code == 422:
                return None
            raise

    async def upload(self, shape: type[T], path: Path, field: str, files: Sequence[File]) -> T:
        """Send files as a form."""

        def form() -> dict[str, Any]:
            data = aiohttp.FormData(quote_fields=False)
            for file in files:
                data.add_field(field, io.BytesIO(file.content), filename=file.name)
            return {"data": data}

        async with await self._send_authenticated("POST", path, {}, form) as response:
            return await self.connection.read(response, shape)

    async def download(self, path: Path, file_path: str, most: int) -> bytes:
        """Return the file at `file_path` below `path`. A file of more than `most` bytes is cut just past that size."""
        async with await self._send_authenticated("GET", path, {}, dict, file_path) as response:
            with self.connection.translating():
                async with asyncio.timeout(self.connection.limits.upstream_seconds):
                    return await read_up_to(response, most)

    @asynccontextmanager
    async def stream(
        self, method: str, path: Path, body: object = None, last_event_id: str | None = None
    ) -> AsyncIterator[Stream]:
        # Compression would hold frames back.
        headers = {"accept": "text/event-stream", "accept-encoding": "identity"}
        headers |= {"last-event-id": last_event_id} if last_event_id else {}
        async with await self._send(method, path, body, headers, {}) as response:
            if response.content_type != "text/event-stream":
                metrics.upstream_errors.labels("garbled").inc()
                raise Unreachable(
                    self.connection.name, f"answered {form_of(await self.connection.body(response))}, not in SSE"
                )

            async def batches() -> AsyncIterator[list[bytes]]:
                reader = sse.FrameReader(self.connection.limits.upstream_reply_bytes)
                silence.set(self.connection.limits.upstream_seconds)
                while chunk := await read_chunk(response):
                    yield reader.feed(chunk)
                    silence.set(self.connection.limits.upstream_seconds)

            with self.connection.translating():
                async with deadline_in(math.inf) as silence:
                    yield Stream(response.headers.get("content-location", ""), batches())

    async def _send(
        self, method: str, path: Path, body: object, headers: Mapping[str, str], query: Mapping[str, object]
    ) -> aiohttp.ClientResponse:
        parts: dict[str, Any] = {"params": query} if query else {}
        if body is not None:
            parts["data"], headers = to_json(body), {"content-type": "application/json", **headers}
        return await self._send_authenticated(method, path, headers, lambda: parts)

    async def _send_authenticated(
        self,
        method: str,
        path: Path,
        headers: Mapping[str, str],
        parts: Callable[[], dict[str, Any]],
        file_path: str = "",
    ) -> aiohttp.ClientResponse:
        """Send a request with credentials, retrying once after a 401. `parts` makes a new body for each try."""
        credentials = await self.account.headers()
        try:
            return await self.connection.send(method, path, {**headers, **credentials}, file_path, **parts())
        except Refusal as refused:
            if refused.code != 401:
                raise
        self.account.on_unauthorized(credentials)
        return await self.connection.send(
            method, path, {**headers, **await self.account.headers()}, file_path, **parts()
        )


async def gather_or_cancel(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Await all the calls, and then raise the first failure. Unlike a bare `gather`, this leaves none running."""
    results = await asyncio.gather(*calls, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return cast(list[T], results)


def retry_delays(seconds: float = 0.01, longest: float = 0.5) -> Iterator[float]:
    while True:
        yield seconds
        seconds = min(seconds * 2, longest)


# Errors, in words that a caller may see.

_ADDRESS = re.compile(
    r"""\b[a-z][\w+]*://[^\s'"]+           # a URL
      | \b[A-Za-z]:\\[^\s'"]+              # a Windows path
      | (?<![\w/])[.~]*/[^\s'"]+           # any other path
      | \b\d{1,3}(?:\.\d{1,3}){3}\b        # an IP address""",
    re.ASCII | re.VERBOSE,
)


class Unreachable(UpstreamError):
    """The server is down or slow, or something else answers for it. The request may still have been carried out."""

    phrase = "upstream unreachable"

    def __init__(self, server: str, cause: str) -> None:
        super().__init__(f"{server} {cause}. Try again, or have the operator run `muster doctor`.")
        self.fact = f"{server} {cause}"


class Refusal(UpstreamError):
    """The server itself has answered with an error status."""

    def __init__(self, server: str, code: int, server_message: str) -> None:
        super().__init__(f"{server} answered HTTP {code}" + (f": {server_message}." if server_message else "."))
        self.code = code
        self.server_message = server_message

    def is_not_found(self, thing: str) -> bool:
        """Return whether this is a 404 that names `thing`. A wrong URL also gives a 404, but that names nothing."""
        return self.code == 404 and thing in self.server_message.lower()


def is_transient(error: UpstreamError) -> bool:
    """Whether the same call is worth another try."""
    return isinstance(error, Unreachable) or (isinstance(error, Refusal) and error.code >= 500)


def public_text(text: object) -> str:
    """Return a server's text, shortened and without paths, addresses or API keys, so that a caller may see it."""
    return quote(_ADDRESS.sub("...", text[:2000]), without_secrets) if isinstance(text, str) else ""


def refusal(server: str, code: int, body: bytes) -> UpstreamError:
    """Return the error for a response that is not a 2xx."""
    if 300 <= code < 400:
        return Unreachable(server, f"answered with a redirect (HTTP {code}), so upstream.url is not its final address")
    if code == 500 and not _is_html(body):  # The body would be an exception's text, with hosts and users in it.
        return Refusal(server, code, "it failed inside, and its log has the cause")
    try:
        said = _message_in(orjson.loads(body))
    except ValueError:
        return Unreachable(server, f"answered HTTP {code} {form_of(body)}")
    if code in (502, 503, 504):
        return Unreachable(server, f"answered HTTP {code}" + (f": {said}" if said else ""))
    return Refusal(server, code, said)


def form_of(body: bytes) -> str:
    return "in HTML, as a proxy or a web page does" if _is_html(body) else "in a form that is not its API's"


def network_cause(error: aiohttp.ClientError) -> str:
    """Describe a network error without using its own text, which holds the server's address."""
    if isinstance(error, aiohttp.ClientSSLError):
        return "could not be reached: its TLS handshake or certificate failed"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "could not be reached: its host name is unknown"
    if isinstance(error, aiohttp.ClientConnectorError):
        return "could not be reached: it takes no connection"
    if isinstance(error, aiohttp.ClientResponseError):
        return "did not answer in HTTP, or a proxy refused the way to it"
    return "broke the connection off"


def _is_html(body: bytes) -> bool:
    return body.lstrip().startswith(b"<")


def _message_in(error: Any) -> str:
    if isinstance(error, list) and error:
        return _message_in(error[0])
    if isinstance(error, dict):
        # A validation error also echoes its input, which may be a password.
        return _message_in(error.get("detail") or error.get("message") or error.get("msg"))
    return public_text(error)
