"""The seam between an agent and whatever has tools for it."""

import hashlib
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from muster.exceptions import DSMAError
from muster.models.messages import Tool

_MAX_NAME = 64


class ToolFailed(DSMAError):
    """Its message is for the model."""


@dataclass(frozen=True, slots=True)
class Offer:
    tool: Tool
    call: Callable[[dict[str, Any]], Awaitable[str]]
    """From the arguments to the result. Whatever it raises goes back to the model."""
    timeout: float | None = None
    """None means the agent's."""


@runtime_checkable
class ToolSource(Protocol):
    async def offers(self, timeout: float) -> Sequence[Offer]:
        """Its tools as they are now. Raises `ToolFailed` where it cannot tell."""


def wire_name(name: str) -> str:
    """As every provider accepts it. Different names stay different."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if plain == name and len(name) <= _MAX_NAME:
        return name
    return f"{plain[: _MAX_NAME - 9]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def first_of(error: BaseException) -> BaseException:
    """The error itself, out of the groups in which the SDK's tasks wrap it."""
    return first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
