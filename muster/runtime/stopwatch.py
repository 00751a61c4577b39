"""Times one turn."""

import time


class Stopwatch:
    """It is made when the turn is asked for. All its figures are seconds."""

    __slots__ = ("_asked", "_started", "first_token")

    def __init__(self) -> None:
        self._asked = time.monotonic()
        self._started: float | None = None
        self.first_token: float | None = None

    @property
    def has_started(self) -> bool:
        return self._started is not None

    @property
    def waited(self) -> float:
        return (self._started or time.monotonic()) - self._asked

    @property
    def elapsed(self) -> float:
        """Since it started."""
        return 0 if self._started is None else time.monotonic() - self._started

    def start(self) -> None:
        self._started = time.monotonic()

    def hear_token(self) -> None:
        if self.first_token is None:
            self.first_token = self.elapsed
