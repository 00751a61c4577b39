"""Keeps the history of `run` events."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from muster.context import truncate
from muster.history import RunHistory

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Chronicle:
    history: RunHistory | None = None
    prompt_limit: int | None = None
    final_limit: int | None = None
    """The characters that are kept of each. 0 keeps none."""

    async def add(self, result: Mapping[str, Any], session_id: str | None, **more: object) -> None:
        """A run that failed is left out. One that cannot be written down is logged, and keeps its result."""
        meta = result["meta"]
        if self.history is None or meta["status"] == "failed":
            return
        record = {
            "strategy": result["strategy"],
            "prompt": _kept(result["prompt"], self.prompt_limit),
            "final": _kept(result["final"], self.final_limit),
            "rounds": len(result["rounds"]),
            "session_id": session_id,
            "elapsed_seconds": meta["elapsed_seconds"],
            "run_id": meta["run_id"],
        }
        try:
            await asyncio.to_thread(self.history.append, record | more)
        except OSError as error:
            logger.error("Run %s is missing from the history: %s", meta["run_id"], error.strerror)

    async def latest(self, limit: int) -> dict[str, Any]:
        if self.history is None:
            return {"records": [], "enabled": False}
        return {"records": await asyncio.to_thread(self.history.recent, limit)}


def _kept(text: str, limit: int | None) -> str:
    return "" if limit == 0 else truncate(text, limit)
