"""The agent loop: call the model, call the tools that it asks for, and again, until it answers."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from muster.agents.asking import Asking, StartAgain
from muster.agents.backend import Prompt
from muster.agents.calls import as_meant, markup_in
from muster.agents.skills import LOAD_SKILL, Skill, SkillFiles, requested_skill
from muster.cache import ResponseCache
from muster.exceptions import AgentError
from muster.messages import INTERRUPTED_CALL, Keep, Message, Reply, ToolCall, ToolResult
from muster.models.client import ModelClient, shared_client
from muster.models.config import ModelConfig
from muster.run.context import Answer, Turn
from muster.tools.config import ToolLimits
from muster.tools.toolbox import Toolbox, ToolFailed, ToolSource
from muster.usage import Usage, estimate_tokens

_LONG_REPLY_TOKENS = 4096
_ANSWER_NOW = Message.of("user", "You can call no more tools. Answer now, from what you have.", keep=Keep.ALWAYS)
_TOOLS_MISSING = "Some of your tools are missing. Where the task needs them, say so and do not guess."


@dataclass(frozen=True, slots=True)
class ModelBackend:
    """A model as an agent's backend."""

    models: Sequence[ModelConfig]
    """The agent's own, and then its fallbacks."""
    system_prompt: str
    skills: Sequence[Skill]
    tools: Sequence[ToolSource]
    limits: ToolLimits
    client: ModelClient | None
    cache: ResponseCache
    caches: bool
    verbatim: bool
    """This and `caches` hold for a turn that leaves the choice to the agent."""

    async def answer(self, prompt: Prompt, turn: Turn) -> Answer:
        files = (
            [SkillFiles(self.skills, self.limits.tool_result_chars)]
            if any(skill.files for skill in self.skills)
            else []
        )
        toolbox = await Toolbox.open([*self.tools, *files], self.limits)
        if toolbox.missing:
            turn.warnings += (f"{turn.spec.agent} lacked some of its tools. {cause}" for cause in toolbox.missing)
            prompt = replace(
                prompt, instructions="\n".join([prompt.instructions, _TOOLS_MISSING, *toolbox.missing]).strip()
            )
        asking = Asking(
            self.client or await shared_client(),
            self.models,
            self.cache if (self.caches if turn.run.cache is None else turn.run.cache) else None,
            self.system_prompt,
            self.skills,
            needs_tools=bool(self.tools),
            verbatim=self.verbatim if prompt.verbatim is None else prompt.verbatim,
            prompt=prompt,
            turn=turn,
        )
        while True:
            try:
                return await _Loop(self, asking, toolbox, prompt, turn).run()
            except StartAgain:
                turn.begin()

    def estimate(self, prompt: Prompt) -> Usage:
        texts = (self.system_prompt, *(message.text for message in prompt.messages))
        config = self.models[0]
        return config.priced(Usage(sum(map(estimate_tokens, texts)), config.max_tokens or _LONG_REPLY_TOKENS))


@dataclass(frozen=True, slots=True)
class _Loop:
    """It always starts from the first call. Those that the turn has made already, with any backend, are replayed."""

    agent: ModelBackend
    asking: Asking
    toolbox: Toolbox
    prompt: Prompt
    turn: Turn

    async def run(self) -> Answer:
        turn, history, usage, number = self.turn, list(self.prompt.messages), Usage(), 0
        while True:
            turn.limit = turn.limit_reached() if number else None
            must_answer = number >= self.toolbox.limits.tool_rounds or turn.limit is not None
            number += 1
            reply = await turn.call_model(number, partial(self._reply, history, must_answer), self._is_a_step)
            usage += reply.usage
            calls = reply.message.tool_calls
            results = await self._results(reply)
            if self._is_last(calls):
                return Answer(reply.message.text, usage, reply.truncated, self._stopping_skill(calls), reply.cached)

            # A skill is needed whole. Tools' results are shortened where the window is full.
            keep = Keep.IN_PART if self._has_tool(calls) else Keep.ALWAYS
            # The thread of a turn that is retried holds these messages already.
            added = {message.id: replace(message, keep=keep) for message in (reply.message, *results)}
            history = [*(message for message in history if message.id not in added), *added.values()]

    async def _reply(self, history: Sequence[Message], must_answer: bool) -> Reply:
        own = (self.prompt.ending_tool, LOAD_SKILL if self.agent.skills else None)
        tools = [*filter(None, own), *(offer.tool for offer in self.toolbox.offers.values())]
        reply = await self.asking.reply([*history, _ANSWER_NOW] if must_answer else history, tools)
        if tools:
            reply = as_meant(reply, [*(tool.name for tool in tools), *(skill.name for skill in self.agent.skills)])
        elif markup_in(reply.message.text.lstrip()[:100]) == 0:
            self.turn.warnings.append(f"A reply of {self.turn.spec.agent} is a tool call, and that agent has no tools.")
        if must_answer and not self._is_last(reply.message.tool_calls):
            limits = f"{self.toolbox.limits.tool_rounds} rounds, or of its budget"
            name = self.agent.models[0].name
            raise AgentError(f"Model {name!r} called tools past the limit of {limits}, and gave no answer.")
        return reply

    async def _results(self, reply: Reply) -> list[Message]:
        """Tools run at the same time."""
        calls, keep = reply.message.tool_calls, self._is_a_step(reply)
        results = (
            self.turn.add_result(reply, place, partial(self._result, reply, place, call), keep=keep)
            for place, call in enumerate(calls)
        )
        if not self._has_tool(calls):
            return [await result for result in results]
        tasks = list(map(asyncio.create_task, results))
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    async def _result(self, reply: Reply, place: int, call: ToolCall) -> Message:
        try:
            text, failed = await self._result_text(reply, place, call), False
        except ToolFailed as failure:
            text, failed = f"Error: {failure}", True
        return Message.of("tool", text or INTERRUPTED_CALL, ToolResult(call.id, call.name, failed or not text))

    async def _result_text(self, reply: Reply, place: int, call: ToolCall) -> str | None:
        """None stands for a call that was interrupted, and must not be made again."""
        if self._ends_turn(call):
            return "Received."
        if place >= (most := self.toolbox.limits.tool_calls):
            raise ToolFailed(f"This call was not made: a reply may have {most} at most.")
        if reply.truncated and place == len(reply.message.tool_calls) - 1:
            # Its arguments may look whole, and lack what would have narrowed it.
            raise ToolFailed("This call was not made: your reply was cut off in it, at your length limit.")
        offer = self.toolbox.offers.get(call.name)
        if self.turn.was_interrupted_in(place) and not (offer and offer.repeatable):
            return None
        if offer:
            return await self.turn.call_tool(reply, place, partial(self.toolbox.call, call))
        if skill := requested_skill(call, self.agent.skills):
            return skill.instructions
        skills = ", ".join(skill.name for skill in self.agent.skills) or "none"
        tools = f" Your tools: {', '.join(self.toolbox.offers)}." if self.toolbox.offers else ""
        raise ToolFailed(f"there is no such tool or skill.{tools} Skills that you can load: {skills}.")

    def _is_a_step(self, reply: Reply) -> bool:
        """A reply that ends the turn is recorded with that end, unless a tool is called for it first."""
        calls = reply.message.tool_calls
        return self._has_tool(calls) or not self._is_last(calls)

    def _has_tool(self, calls: Sequence[ToolCall]) -> bool:
        return any(call.name in self.toolbox.offers for call in calls)

    def _is_last(self, calls: Sequence[ToolCall]) -> bool:
        return not calls or any(map(self._ends_turn, calls)) or self._stopping_skill(calls) is not None

    def _ends_turn(self, call: ToolCall) -> bool:
        return self.prompt.ending_tool is not None and call.name == self.prompt.ending_tool.name

    def _stopping_skill(self, calls: Sequence[ToolCall]) -> str | None:
        invoked = (requested_skill(call, self.agent.skills) for call in calls if call.name not in self.toolbox.offers)
        return next((skill.name for skill in invoked if skill and skill.name.lower() in self.prompt.stop_skills), None)
