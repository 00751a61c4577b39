"""Files: uploading, listing, downloading and deleting them."""

import asyncio
import math
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from typing import IO, Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.types import Message, Receive, Scope, Send

from app.adapters.http.errors import Json
from app.adapters.http.openapi import error_responses
from app.adapters.http.routing import Cursor, Route, Services, User, public_path, receive_body
from app.errors import BadRequest, GatewayError
from app.files import FilePage
from muster.concurrency import deadline_in
from muster.files.reading import FileInfo
from muster.run.views import FileView

router = APIRouter(prefix="/api/files", route_class=Route, tags=["files"])

_MAX_FORM_BYTES = 16 * 1024
"""Of an upload's form, beside its file."""
_HOW = "Send one file as multipart/form-data, in the field `file`: curl -F file=@report.pdf"
_BYTES = {"schema": {"type": "string", "format": "binary"}}
_FORM = {"type": "object", "properties": {"file": _BYTES["schema"]}, "required": ["file"]}


@router.post(
    "",
    status_code=201,
    response_model=FileView,
    openapi_extra={"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _FORM}}}},
)
async def upload_file(request: Request, caller: User, services: Services) -> Response:
    """Store a file, for a run or a turn to take in `files`. A document that cannot be read is a 400 that says why."""
    async with services.files.receiving(caller.id) as (content, check):
        form = _Form(request.headers.get("content-type", ""), content, check)
        await receive_body(request, services.settings.limits, lambda size: check(size - _MAX_FORM_BYTES), form.take)
        file = await services.files.upload(caller.id, form.name(), content)
    return Json(FileView.of(file), 201, {"Location": public_path(request.scope, f"{router.prefix}/{file.id}")})


@router.get("")
async def list_files(
    caller: User, services: Services, limit: Annotated[int, Query(ge=1, le=1000)] = 1000, cursor: Cursor = None
) -> FilePage:
    """Your uploads and your runs' artifacts, newest first."""
    return await services.files.page(caller.id, cursor, limit)


@router.get("/{file_id}", responses=error_responses(404))
async def get_file(file_id: str, caller: User, services: Services) -> FileView:
    [file] = await services.files.find(caller.id, [file_id])
    return FileView.of(file)


@router.get(
    "/{file_id}/content",
    response_class=Response,
    responses=error_responses(404)
    | {200: {"description": "Its bytes.", "content": {"application/octet-stream": _BYTES}}},
)
async def download_file(file_id: str, caller: User, services: Services) -> Response:
    """Its bytes, always as a download."""
    [file] = await services.files.find(caller.id, [file_id])
    return _Download(file, services.files.content(file), services.settings.limits.reader_stall_seconds)


@router.delete("/{file_id}", status_code=204, responses=error_responses(404))
async def delete_file(file_id: str, caller: User, services: Services) -> None:
    """Remove it, also from the conversations that have it."""
    await services.files.delete(caller.id, file_id)


class _Form:
    """Writes the one file of a form to `content`. Starlette's own reader has no limit on a file's size."""

    def __init__(self, content_type: str, content: IO[bytes], check: Callable[[float], None]) -> None:
        kind, options = parse_options_header(content_type)
        if kind.lower() != b"multipart/form-data" or not options.get(b"boundary"):
            raise BadRequest(_HOW)
        self._content, self._check = content, check
        self._names: list[str] = []
        self._header = bytearray()
        self._is_in_file = self._has_ended = False
        callbacks: Any = {
            "on_header_field": self._add_to_header,
            "on_header_value": self._add_to_header,
            "on_header_end": self._end_header,
            "on_part_data": self._write,
            "on_part_end": lambda: setattr(self, "_is_in_file", False),
            "on_end": lambda: setattr(self, "_has_ended", True),
        }
        try:
            self._parser = MultipartParser(options[b"boundary"], callbacks)
        except FormParserError:
            raise BadRequest(_HOW) from None

    async def take(self, chunk: bytes) -> None:
        try:
            await asyncio.to_thread(self._parser.write, chunk)
        except FormParserError:
            raise BadRequest(f"The form is malformed. {_HOW}") from None
        except OSError as error:
            raise GatewayError(f"The server could not keep the upload ({error.strerror}). Tell the operator.") from None

    def name(self) -> str:
        """Return the file's name, once the whole form has come."""
        if not (self._names and self._has_ended):
            raise BadRequest(f"The form has no file, or is cut off. {_HOW}")
        return self._names[0]

    def _add_to_header(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]
        if len(self._header) > _MAX_FORM_BYTES:
            raise BadRequest(f"The form is malformed. {_HOW}")

    def _end_header(self) -> None:
        header, self._header = bytes(self._header), bytearray()
        if header.lower().startswith(b"content-disposition"):
            options = parse_options_header(header[len(b"content-disposition") :])[1]
            if b"filename" in options:
                if self._names or options.get(b"name") != b"file":
                    raise BadRequest(_HOW)
                # Browsers and curl write a quotation mark so.
                self._names.append(options[b"filename"].decode(errors="replace").replace("%22", '"'))
                self._is_in_file = True

    def _write(self, data: bytes, start: int, end: int) -> None:
        if self._is_in_file:
            self._check(self._content.tell() + end - start)
            self._content.write(data[start:end])


class _Download(StreamingResponse):
    def __init__(self, file: FileInfo, parts: AsyncGenerator[bytes], stall_seconds: float) -> None:
        plain = "".join(char if char.isascii() and char not in '"\\%;' else "_" for char in file.name)
        headers = {
            # Under its own type, a page of ours could load it as a script, a style or a page.
            "Content-Type": "application/octet-stream",
            "Content-Length": str(file.size),
            "Content-Disposition": f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(file.name, safe='')}",
            "X-Content-Type-Options": "nosniff",
            "Content-Security-Policy": "sandbox; default-src 'none'",
            "Cache-Control": "private, no-store",
        }
        super().__init__(parts, headers=headers)
        self._parts, self._stall_seconds = parts, stall_seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A body that ends early lacks some of its Content-Length, so no client takes it for the whole."""

        async def send_in_time(message: Message) -> None:
            stall.set(self._stall_seconds)
            await send(message)

        with suppress(TimeoutError, GatewayError):
            async with deadline_in(math.inf) as stall, aclosing(self._parts):
                await super().__call__(scope, receive, send_in_time)
