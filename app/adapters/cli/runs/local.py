"""This process as the place where a command's runs are."""

import logging
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from typing import IO

from app.auth.tokens import ADMIN
from app.bodies import can_specialise
from app.runs.requests import PendingDecision, RunRequest
from app.services import Services, open_services
from app.settings import Settings
from muster.run.events import LogEvent
from muster.run.views import RunPage, RunReceipt, RunView, Status
from muster.security import Role


@asynccontextmanager
async def local_gateway(settings: Settings) -> AsyncIterator["LocalGateway"]:
    """Acts as the caller of the data folder's admin token."""
    logging.getLogger("app.teams").setLevel(logging.ERROR)  # The display shows failed turns itself.
    async with open_services(settings, durable=False) as services:
        try:
            yield LocalGateway(services)
        finally:
            services.stop()


@dataclass(frozen=True, slots=True)
class LocalGateway:
    """A `Gateway`, with what only `muster eval` needs too."""

    services: Services

    async def check(self, request: RunRequest) -> None:
        """Raise what `start` would, and call no model."""
        await self.services.runs.run_builder.describe(ADMIN, request)

    async def role(self) -> Role:
        return ADMIN.role

    async def specialists(self) -> list[str]:
        profiles = await self.services.upstream.catalog.agents(ADMIN)
        return [name for name, profile in profiles.items() if can_specialise(name, profile.skills)]

    async def start(self, request: RunRequest) -> RunReceipt:
        return await self.services.runs.start(ADMIN, request)

    async def page(self, status: Status | None, cursor: str | None, limit: int) -> RunPage:
        return await self.services.runs.page(ADMIN, status, int(cursor) if cursor else None, limit)

    async def get(self, run_id: str) -> RunView:
        return await self.services.runs.get(ADMIN, run_id)

    async def follow(self, run_id: str) -> AsyncGenerator[LogEvent]:
        async with aclosing(self.services.runs.events(ADMIN, run_id)) as batches:
            async for events in batches:
                for event in events:
                    yield event

    async def decide(self, run_id: str, entry_id: str, decision: PendingDecision) -> None:
        await self.services.human_input.decide(ADMIN, run_id, entry_id, decision)

    async def upload(self, name: str, content: IO[bytes]) -> str:
        return (await self.services.files.upload(ADMIN.id, name, content)).id

    async def download(self, file_id: str) -> AsyncGenerator[bytes]:
        [file] = await self.services.files.find(ADMIN.id, [file_id])
        async for part in self.services.files.content(file):
            yield part

    async def cancel(self, run_id: str) -> RunView:
        return await self.services.runs.cancel(ADMIN, run_id)
