"""The tools of one turn, and the making of a call within its limits."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from muster.exceptions import BudgetExceeded
from muster.models.messages import ToolCall
from muster.plain_json import read_models_json, without_surrogates
from muster.security import without_secrets
from muster.tools.config import ToolLimits
from muster.tools.source import Offer, ToolFailed, ToolSource


@dataclass(frozen=True, slots=True)
class Toolbox:
    limits: ToolLimits
    offers: dict[str, Offer] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    """Why a source has given no tools, for each that has not."""

    @classmethod
    async def open(cls, sources: Sequence[ToolSource], limits: ToolLimits) -> "Toolbox":
        toolbox = cls(limits)
        if sources:
            # In the sources' order: providers charge less for a prefix that stays the same.
            for offers in await asyncio.gather(*map(toolbox._offers_of, sources)):
                toolbox.offers.update({offer.tool.name: offer for offer in offers})
        return toolbox

    async def call(self, call: ToolCall) -> str:
        """The result of one of `offers`. Raises `ToolFailed`."""
        offer, most = self.offers[call.name], self.limits.tool_result_chars
        seconds = offer.timeout or self.limits.tool_seconds
        try:
            async with asyncio.timeout(seconds) as deadline:
                return _within(await offer.call(_arguments(call)), most) or "(The result is empty.)"
        except BudgetExceeded:
            raise
        except Exception as error:
            late = f"There was no result within {seconds:g} s. The tool may have acted all the same."
            cause = late if deadline.expired() else without_secrets(str(error)) or type(error).__name__
            raise ToolFailed(_within(cause, most)) from None

    async def _offers_of(self, source: ToolSource) -> Sequence[Offer]:
        try:
            return await source.offers(self.limits.tool_seconds)
        except ToolFailed as failure:
            self.missing.append(str(failure))
            return ()


def _arguments(call: ToolCall) -> dict[str, object]:
    try:
        arguments = read_models_json(call.arguments.strip() or "{}")
    except ValueError as error:
        raise ToolFailed(f"The arguments are not JSON: {error}. Call again with one JSON object.") from None
    if not isinstance(arguments, dict):
        raise ToolFailed("The arguments are no JSON object. Call again with one.")
    return arguments


def _within(text: str, most: int) -> str:
    kept: str = without_surrogates(text[:most])
    return kept if len(text) <= most else f"{kept}\n[Cut here: the whole has {len(text)} characters.]"
