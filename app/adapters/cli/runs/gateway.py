"""The interface through which a command works with runs, whether in this process or on a server."""

from collections.abc import AsyncGenerator
from typing import IO, Protocol

from app.runs.requests import PendingDecision, RunRequest
from muster.run.events import LogEvent
from muster.run.views import RunPage, RunReceipt, RunView, Status
from muster.security import Role


class Gateway(Protocol):
    """The operations on runs and files that commands need. Each raises `DSMAError` if it is refused."""

    async def role(self) -> Role: ...

    async def specialists(self) -> list[str]: ...

    async def start(self, request: RunRequest) -> RunReceipt: ...

    async def page(self, status: Status | None, cursor: str | None, limit: int) -> RunPage: ...

    async def get(self, run_id: str) -> RunView: ...

    def follow(self, run_id: str) -> AsyncGenerator[LogEvent]:
        """Yield each of the run's events once, from the first to the last."""

    async def decide(self, run_id: str, entry_id: str, decision: PendingDecision) -> None:
        """Decide a pending entry. Raises `Conflict` if somebody else decided it first."""

    async def cancel(self, run_id: str) -> RunView: ...

    async def upload(self, name: str, content: IO[bytes]) -> str:
        """Upload a file, and return its id."""

    def download(self, file_id: str) -> AsyncGenerator[bytes]: ...
