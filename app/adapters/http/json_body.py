"""Reads a request's body as JSON, within the limits on its size, its pace and its shape."""

import codecs
import re
from collections.abc import Awaitable, Callable
from itertools import islice
from typing import Any, Self

from fastapi import Request
from starlette.requests import ClientDisconnect

from app.errors import BadRequest, TooLarge
from app.settings import Limits
from muster.deadline import deadline_in
from muster.plain_json import read_json

_MAX_ANONYMOUS_BYTES = 64 * 1024
"""Of a body that needs no token, as a login's."""
_STEP_BYTES = 64 * 1024
"""A client gets `reader_stall_seconds` for each so many, and cannot keep its place by sending one now and then."""
_MAX_VALUES = 100_000
"""JSON values in a request's body, where an empty list or object counts twice."""
_UP_TO_NEXT_VALUE = re.compile(rb'(?:[^"\[{,]++|"(?:[^"\\]++|\\.)*+"?)*+.?', re.S)


class InvalidJson(BadRequest):
    phrase = "invalid json"

    def __init__(self, reason: ValueError) -> None:
        super().__init__(f"The body is not JSON in UTF-8: {reason}.")
        self.reason = reason


class JsonRequest(Request):
    """A request whose body is JSON whatever its content type says, as curl's says that it is a form."""

    value: Any

    @classmethod
    async def read(cls, request: Request, limits: Limits, *, anonymous: bool) -> Self:
        body = await _receive(request, limits, anonymous)
        # Two bytes make a value, and one that fails its check then takes a kilobyte.
        if len(body) > _MAX_VALUES and next(islice(_UP_TO_NEXT_VALUE.finditer(body), _MAX_VALUES + 1, None), None):
            raise TooLarge(f"A body has at most {_MAX_VALUES} JSON values. Send fewer at a time.")
        headers = [(b"content-type", b"application/json"), *request.scope["headers"]]
        parsed = cls({**request.scope, "headers": headers}, request.receive)
        try:
            parsed.value = read_json(body.removeprefix(codecs.BOM_UTF8).strip() or b"{}")
        except ValueError as error:
            raise InvalidJson(error) from None
        return parsed

    async def body(self) -> bytes:
        """FastAPI only asks whether there is one, and then takes `json`."""
        return b"{}"

    async def json(self) -> Any:
        return self.value


async def _receive(request: Request, limits: Limits, anonymous: bool) -> bytes:
    def check(size: float) -> None:
        if anonymous and size > _MAX_ANONYMOUS_BYTES:
            raise TooLarge(f"Here a body has at most {_MAX_ANONYMOUS_BYTES} bytes. Send less.")
        if size > limits.body_bytes:
            raise TooLarge(
                f"A body has at most {limits.body_bytes} bytes. Send less, or raise limits.body_bytes. "
                "Send a file with POST /api/files, and then give its id."
            )

    async def take(chunk: bytes) -> None:
        body.extend(chunk)

    body = bytearray()
    await receive_body(request, limits, check, take)
    return bytes(body)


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
                await take(chunk)
                if size >= due:
                    due = size + _STEP_BYTES
                    stall.set(limits.reader_stall_seconds)
    except ClientDisconnect:
        raise BadRequest("The connection closed before the body was complete.") from None
    except TimeoutError:
        raise BadRequest(f"The body stalled after {size} bytes. Check its Content-Length.") from None
