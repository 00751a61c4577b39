"""A turn's frames on their way to one reader."""

import asyncio
from collections.abc import AsyncGenerator

from app.errors import GatewayError
from muster import sse

_FELL_BEHIND = GatewayError(
    "You read too slowly, so this stream ends here. The turn goes on: get its outcome by its run id.",
    phrase="reader too slow",
)


def error_frame(error: GatewayError) -> bytes:
    return sse.encode("error", error.frame_data())


class Feed:
    """A bounded buffer whose writer never waits, so that no reader can hold a turn up."""

    def __init__(self, limit_bytes: int) -> None:
        self._limit = limit_bytes
        self._waiting = bytearray()
        self._largest = 0
        self._news = asyncio.Event()
        self._closed = False

    def send(self, frames: bytes) -> None:
        """Whole frames. The largest send is not held against the limit, as even a prompt reader gets it at once."""
        self._largest = max(self._largest, len(frames))
        if len(self._waiting) + len(frames) - self._largest > self._limit:
            self.close(error_frame(_FELL_BEHIND))
        elif not self._closed:
            self._waiting += frames
            self._news.set()

    def close(self, last_frames: bytes) -> None:
        if not self._closed:
            self._closed = True
            self._waiting += last_frames
            self._news.set()

    async def read(self) -> AsyncGenerator[bytes]:
        """All that has arrived, each time that some has. Once the reader leaves, nothing more is kept."""
        try:
            while self._waiting or not self._closed:
                await self._news.wait()
                self._news.clear()
                if self._waiting:
                    frames, self._waiting = bytes(self._waiting), bytearray()
                    yield frames
        finally:
            self._closed, self._waiting = True, bytearray()
