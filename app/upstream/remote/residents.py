"""Agents as a remote server has them."""

import uuid
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from app.agents.roster import AgentProfile

_MIRRORS = uuid.UUID("5f0c1a52-7d0e-4f3b-9a55-6d7573746572")


@dataclass(frozen=True, slots=True)
class RemoteAgent:
    profile: AgentProfile
    assistant_id: str | None = None
    """What a run names. None where this account has yet to get its mirror of the agent."""
    record: Mapping[str, Any] = field(default_factory=dict)
    """The server's own description of it."""


class RemoteAgents(Protocol):
    """The agents of one account. A mirror is the copy that we keep there of an agent that belongs elsewhere.

    Its name derives from the agent's and its owner's, so callers who share an account never meet.
    """

    async def find(self, names: Collection[str] | None) -> dict[str, RemoteAgent]:
        """Those of `names`, or all, that are no mirrors."""

    async def mirror(self, owner: str, agent: RemoteAgent) -> RemoteAgent:
        """Its mirror, created or brought up to date."""

    async def remove_mirror(self, owner: str, name: str) -> None: ...

    async def models(self) -> Mapping[str, str]: ...

    async def skills(self) -> Mapping[str, str]: ...


def mirror_id(owner: str, name: str) -> uuid.UUID:
    """`owner` is empty for a mirror that all callers use."""
    return uuid.uuid5(_MIRRORS, repr((owner, name)))
