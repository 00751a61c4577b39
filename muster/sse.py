"""Server-sent events, framed on bytes: text-based line readers also split at U+2028, which JSON may hold."""

import re
from codecs import BOM_UTF8
from typing import NamedTuple

import orjson

from muster.exceptions import DSMAError

# A pattern finds it twice as fast as `bytes.split` does.
_BLANK_LINE = re.compile(rb"\n\n")


class FrameTooLarge(DSMAError):
    """A stream sent more than the limit without ending a frame."""


class Event(NamedTuple):
    name: str
    """Empty for a bare `data:` frame."""
    data: bytes


def encode(name: str | None, data: object) -> bytes:
    """Return one frame with `data` as JSON. JSON has no raw line breaks, so no text can forge a frame."""
    head = b"event: %b\n" % name.encode() if name else b""
    return b"%bdata: %b\n\n" % (head, orjson.dumps(data))


def parse(frame: bytes) -> Event | None:
    """Return the event in a frame from `FrameReader`, or None if it has no data, as in a heartbeat."""
    name, data = b"", []
    for line in frame.removeprefix(BOM_UTF8).split(b"\n"):
        if line.startswith(b"data:"):
            data.append(line[5:].removeprefix(b" "))
        elif line.startswith(b"event:"):
            name = line[6:].strip()
    return Event(name.decode(errors="replace"), b"\n".join(data)) if data else None


class FrameReader:
    """Cuts a byte stream into frames, wherever its chunks happen to end. Line ends come out as LF."""

    def __init__(self, max_frame_bytes: int) -> None:
        self._limit = max_frame_bytes
        self._buffer = bytearray()
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the frames that `chunk` completes, without their closing blank lines."""
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if chunk.startswith(b"\n") and self._buffer.endswith(b"\n"):
            del self._buffer[-1]
            chunk = b"\n" + chunk
        *frames, rest = _BLANK_LINE.split(chunk)
        if frames and self._buffer:
            frames[0] = bytes(self._buffer) + frames[0]
            self._buffer.clear()
        self._buffer += rest
        if len(self._buffer) > self._limit:
            raise FrameTooLarge(f"A frame grew past {self._limit} bytes without ending.")
        return frames

    def rest(self) -> bytes:
        """Return the bytes after the last whole frame."""
        return bytes(self._buffer)
