"""Examines a new file: cleans its name, finds its media type, and extracts its text in parts."""

import asyncio
import io
import json
import math
import mimetypes
import re
import shutil
import tempfile
import unicodedata
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import IO, Any

from pydantic import BaseModel, PositiveFloat, PositiveInt

from muster.exceptions import DSMAError
from muster.isolation import Script

_MAX_NAME_BYTES = 200
_MAX_LINE_CHARS = 4000
"""A longer line is broken, so that any line fits into a tool's result."""
_UP_TO_LAST_GAP = re.compile(r".{3000,}[\s,;，。]")
_MAX_CONVERSIONS = 2
_PART_BYTES = 256 * 1024
_CONVERT = Script(Path(__file__).with_name("convert.py"), _MAX_CONVERSIONS)
_OFFICE = "application/vnd.openxmlformats-officedocument"
MEDIA_TYPES = {
    ".pdf": "application/pdf",
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
    ".md": "text/markdown",
    ".webp": "image/webp",
}
"""By suffix. Python's own table lacks most of these."""
VISIBLE = ("image/png", "image/jpeg", "image/gif", "image/webp")
"""The images that models take."""
_NO_TEXT = "Agents cannot read a file of this kind. Send a PDF, an Office file, CSV, HTML, text or an image."


class FileLimits(BaseModel, frozen=True):
    file_bytes: PositiveInt = 25 * 2**20
    """Bytes in one file. A larger upload is a 413. The text extracted from it may be twice as large."""
    file_seconds: PositiveFloat = 60
    """Seconds for turning one document into text."""
    file_memory_bytes: PositiveInt = 2**30
    """Bytes of memory for the process that turns a document into text, on Linux."""


class FileError(DSMAError, ValueError):
    """A file cannot be read or kept."""


@dataclass(frozen=True, slots=True)
class FileInfo:
    """What is known about a stored file, without its content."""

    id: str
    name: str
    media_type: str
    size: int
    agent: str | None = None
    """The agent that produced the file. None for a user's file."""
    extent: str = ""
    """Such as `200 pages`."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """The header row of each table, by sheet name. A single table has an empty name."""
    text_bytes: int = 0
    part_ends: tuple[int, ...] = ()
    """For each part of its text, the number of lines up to that part's end."""
    warning: str | None = None
    """Why agents cannot read the file, or can read only part of it."""

    @property
    def lines(self) -> int:
        return self.part_ends[-1] if self.part_ends else 0

    def header_for(self, line: str) -> str:
        """Return the header of the table that a line is a row of."""
        marks = ((f"[{sheet}, row " if sheet else "[Row ", header) for sheet, header in self.headers.items())
        return next((header for mark, header in marks if line.startswith(mark)), "")

    @property
    def is_image(self) -> bool:
        return self.media_type in VISIBLE and not self.warning


def clean_name(written: str) -> str:
    """Return a name without folders or control characters, and short enough for any file system."""
    last = re.split(r"[/\\]", unicodedata.normalize("NFC", written))[-1]
    name = " ".join("".join(char for char in last if char.isprintable() or char.isspace()).split())
    suffix = PurePosixPath(name).suffix[:20]
    if len(name.encode()) > _MAX_NAME_BYTES:
        name = name.encode()[: _MAX_NAME_BYTES - len(suffix.encode())].decode(errors="ignore") + suffix
    return name if name.strip(". ") else "file"


def suffix_of(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def suffix_for(media_type: str) -> str:
    ours = (suffix for suffix, known in MEDIA_TYPES.items() if known == media_type)
    return next(ours, None) or mimetypes.guess_extension(media_type) or ""


def text_parts(text: IO[bytes]) -> Iterator[bytes]:
    """Yield a text from its start, in parts of whole lines."""
    text.seek(0)
    lines, part = io.TextIOWrapper(text, encoding="utf-8", newline="\n"), bytearray()
    rest = ""
    try:
        while line := rest + lines.readline(_MAX_LINE_CHARS - len(rest)):
            # It is broken between two words or values where that is possible, so that a search finds each.
            whole = _UP_TO_LAST_GAP.match(line) if len(line) == _MAX_LINE_CHARS and line[-1] != "\n" else None
            line, rest = (whole[0], line[whole.end() :]) if whole else (line, "")
            part += line.removesuffix("\n").encode() + b"\n"
            if len(part) >= _PART_BYTES:
                yield bytes(part)
                part.clear()
        yield from filter(None, [bytes(part)])
    finally:
        if not text.closed:
            lines.detach()


@asynccontextmanager
async def examine_file(
    file: FileInfo, content: IO[bytes], limits: FileLimits, *, is_text: bool = False, folder: Path | None = None
) -> AsyncIterator[tuple[FileInfo, IO[bytes], str | None]]:
    """Yield `file` with the details found in its content, its text, and an error if it is unreadable.

    With `is_text` the content is known to be UTF-8, and is its own text. Temporary files are made in `folder`.
    """
    with await asyncio.to_thread(lambda: tempfile.TemporaryFile(dir=folder)) as converted:
        report = {} if is_text else await _convert(suffix_of(file.name), content, converted, limits, folder)
        error = report.pop("error", None)
        text = io.BytesIO() if error else content if is_text else converted
        file = await asyncio.to_thread(_measured, replace(file, **report), text)
        if not (file.lines or file.is_image):
            file = replace(file, warning=error or _NO_TEXT, extent="")
        yield file, text, error


async def _convert(
    suffix: str, content: IO[bytes], text: IO[bytes], limits: FileLimits, folder: Path | None
) -> dict[str, Any]:
    with await asyncio.to_thread(_on_disk, content, folder) as given:
        bounds = math.ceil(limits.file_seconds), limits.file_memory_bytes, 2 * limits.file_bytes
        try:
            done = await _CONVERT.run(suffix, *bounds, seconds=limits.file_seconds, stdin=given, stdout=text)
        except TimeoutError:
            return {"error": f"Reading it took over {limits.file_seconds:g} s (limits.file_seconds). Send a part."}
    if done.returncode:
        return {"error": "It is damaged, or reading it takes more memory than limits.file_memory_bytes allows."}
    return dict(json.loads(done.stderr.splitlines()[-1]))


def _on_disk(content: IO[bytes], folder: Path | None) -> IO[bytes]:
    """Return a copy that another process can read."""
    copy = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
    content.seek(0)
    shutil.copyfileobj(content, copy)
    copy.seek(0)
    return copy


def _measured(file: FileInfo, text: IO[bytes]) -> FileInfo:
    ends, size = [0], 0
    for part in text_parts(text):
        ends.append(ends[-1] + part.count(b"\n"))
        size += len(part)
    by_name = MEDIA_TYPES.get(suffix_of(file.name)) or mimetypes.types_map.get(suffix_of(file.name))
    # Only its content makes a file an image.
    by_name = None if by_name in VISIBLE else by_name
    media_type = file.media_type or by_name or ("text/plain" if size else "application/octet-stream")
    extent = file.extent or (f"{ends[-1]} line{'s' * (ends[-1] > 1)}" if size else "")
    return replace(file, media_type=media_type, extent=extent, text_bytes=size, part_ends=tuple(ends[1:]))
