"""Answers the tool calls of one reply: those that end the turn, those for a skill, and those for a tool."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from muster.agents.backend import Turn
from muster.agents.skills import LOAD_SKILL, Skill, requested_skill
from muster.models.messages import Message, Reply, Tool, ToolCall
from muster.telemetry import tool_span
from muster.tools.source import ToolFailed
from muster.tools.toolbox import Toolbox


@dataclass(frozen=True, slots=True)
class Serving:
    """For one turn."""

    turn: Turn
    skills: Sequence[Skill]
    toolbox: Toolbox

    @property
    def tools(self) -> list[Tool]:
        own = (self.turn.ending_tool, LOAD_SKILL if self.skills else None)
        return [*filter(None, own), *(offer.tool for offer in self.toolbox.offers.values())]

    def is_last(self, calls: Sequence[ToolCall]) -> bool:
        """Whether the turn ends with the reply that has these."""
        return not calls or any(map(self._ends, calls)) or self.stopping_skill(calls) is not None

    def stopping_skill(self, calls: Sequence[ToolCall]) -> str | None:
        invoked = (requested_skill(call, self.skills) for call in calls if call.name not in self.toolbox.offers)
        return next((skill.name for skill in invoked if skill and skill.name.lower() in self.turn.stop_skills), None)

    async def results(self, reply: Reply) -> list[Message]:
        """Tools run at the same time. The turn's listener hears of each result as it comes."""
        calls, most = reply.message.tool_calls, self.toolbox.limits.tool_calls
        refusals = dict.fromkeys(range(most, len(calls)), f"a reply may have {most} at most")
        if reply.truncated:  # Its arguments may look whole, and lack what would have narrowed it.
            refusals[len(calls) - 1] = "your reply was cut off in it, at your length limit"
        results = (self._result(call, refusals.get(place)) for place, call in enumerate(calls))
        if not any(call.name in self.toolbox.offers for call in calls):
            return [await result for result in results]
        tasks = list(map(asyncio.create_task, results))
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    async def _result(self, call: ToolCall, refusal: str | None) -> Message:
        try:
            text, failed = await self._text(call, refusal), False
        except ToolFailed as failure:
            text, failed = f"Error: {failure}", True
        result = Message("tool", text, tool_call_id=call.id, tool=call.name, failed=failed)
        self.turn.listener.added(result)
        return result

    async def _text(self, call: ToolCall, refusal: str | None) -> str:
        if self._ends(call):
            return "Received."
        if refusal:
            raise ToolFailed(f"This call was not made: {refusal}.")
        if call.name in self.toolbox.offers:
            with tool_span(call.name, call.id):
                return await self.toolbox.call(call)
        if skill := requested_skill(call, self.skills):
            return skill.body
        skills = ", ".join(skill.name for skill in self.skills) or "none"
        raise ToolFailed(f"there is no such tool or skill. Skills that you can load: {skills}.")

    def _ends(self, call: ToolCall) -> bool:
        return self.turn.ending_tool is not None and call.name == self.turn.ending_tool.name
