"""Lets tokens gather under load. A read costs about as much for one as for ten, so this keeps the core free."""

import time

_SHORTEST_SECONDS = 0.02
_LONGEST_SECONDS = 0.25


class ReadThrottle:
    """Spaces out the reads of many streams, once together they come faster than `per_second`."""

    def __init__(self, per_second: float) -> None:
        self._interval = 1 / per_second
        self._next = 0.0

    def next_pause(self) -> float:
        """Count a read, and return the seconds that its stream should wait before the next."""
        now = time.monotonic()
        self._next = min(max(self._next + self._interval, now), now + _LONGEST_SECONDS)
        return pause if (pause := self._next - now) >= _SHORTEST_SECONDS else 0
