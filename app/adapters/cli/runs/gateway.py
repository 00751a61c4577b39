"""What a command needs of the place where its runs are."""

from collections.abc import AsyncGenerator
from typing import IO, Protocol

from app.runs.requests import PendingDecision, RunRequest
from muster.run.events import LogEvent
from muster.run.views import RunPage, RunReceipt, RunView, Status
from muster.security import Role


class Gateway(Protocol):
    """The runs' routes. A refusal raises `DSMAError`."""

    async def role(self) -> Role: ...

    async def specialists(self) -> list[str]: ...

    async def start(self, request: RunRequest) -> RunReceipt: ...

    async def page(self, status: Status | None, cursor: str | None, limit: int) -> RunPage: ...

    async def get(self, run_id: str) -> RunView: ...

    def follow(self, run_id: str) -> AsyncGenerator[LogEvent]:
        """Each event once, from the first to the last."""

    async def decide(self, run_id: str, entry_id: str, decision: PendingDecision) -> None:
        """Raises `Conflict` where somebody else was quicker."""

    async def cancel(self, run_id: str) -> RunView: ...

    async def upload(self, name: str, content: IO[bytes]) -> str:
        """Return the file's id."""

    def download(self, file_id: str) -> AsyncGenerator[bytes]: ...
