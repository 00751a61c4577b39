"""Logs the tool calls of one turn."""

from dataclasses import dataclass, field

from app.runs.events import ToolFinished, ToolStarted
from app.runs.log.writer import Writer
from app.runs.story import TurnStory
from muster.context import truncate

_CHARS_SHOWN = 2000
"""The agent's thread has them whole."""


@dataclass(frozen=True, slots=True)
class ToolLog:
    writer: Writer
    turn: TurnStory
    _open: dict[str, ToolStarted] = field(default_factory=dict)
    """By the provider's id, which some use again in each reply."""

    def started(self, call_id: str, tool: str, arguments: str) -> None:
        number, shown = len(self.turn.tool_calls) + 1, truncate(arguments, _CHARS_SHOWN)
        self._open[call_id] = ToolStarted(**self.turn.names, call=number, tool=tool, arguments=shown)
        self.writer.add(self._open[call_id])

    def finished(self, call_id: str, result: str, *, failed: bool) -> None:
        if start := self._open.pop(call_id, None):
            shown = truncate(result, _CHARS_SHOWN)
            self.writer.add(
                ToolFinished(**self.turn.names, call=start.call, tool=start.tool, result=shown, failed=failed)
            )
