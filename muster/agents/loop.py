"""The agent loop: call the model, call the tools that it asks for, and again, until it answers."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from muster.agents.backend import Prompt
from muster.agents.files import WRITE_FILE, FileTools, with_files
from muster.agents.model_calls import ModelCaller, RestartTurn
from muster.agents.skills import LOAD_SKILL, Skill, SkillFiles, requested_skill
from muster.agents.tool_calls import ASKING_THE_USER, ToolUse, client_tool, markup_in, repair_tool_calls
from muster.cache import ResponseCache
from muster.exceptions import AgentError
from muster.messages import INTERRUPTED_CALL, Message, Reply, ToolCallPart, ToolResult, TrimPriority
from muster.models.client import ModelClient, shared_client
from muster.models.config import ModelConfig
from muster.run.events import REVISION
from muster.run.turn import Answer, Turn
from muster.tools.config import ToolLimits
from muster.tools.toolbox import AvailableTool, InputNeeded, Toolbox, ToolFailed, ToolOutput, ToolSource, arguments_in
from muster.usage import Usage, estimate_tokens

_LONG_REPLY_TOKENS = 4096
_LISTING_SECONDS = 10
_ANSWER_NOW = Message.of(
    "user", "You can call no more tools. Answer now, from what you have.", keep=TrimPriority.ALWAYS
)
_INTERRUPTED = ToolOutput(INTERRUPTED_CALL)
_TOOLS_MISSING = "Some of your tools are missing. Where the task needs them, say so and do not guess."


@dataclass(frozen=True, slots=True)
class ModelBackend:
    """A model as an agent's backend."""

    models: Sequence[ModelConfig]
    """The agent's own model, followed by its fallbacks."""
    system_prompt: str
    skills: Sequence[Skill]
    tools: Sequence[ToolSource]
    limits: ToolLimits
    client: ModelClient | None
    cache: ResponseCache
    caches: bool
    verbatim: bool
    """This and `caches` apply only if the prompt and the run leave the choice to the agent."""
    writes_files: bool = False

    async def answer(self, prompt: Prompt, turn: Turn) -> Answer:
        files = (
            [SkillFiles(self.skills, self.limits.tool_result_chars)]
            if any(skill.files for skill in self.skills)
            else []
        )
        toolbox = await Toolbox.open([*self.tools, *files] if turn.spec.offers_tools else (), self.limits)
        caches = self.caches if turn.run.cache is None else turn.run.cache
        model_caller = ModelCaller(
            self.client or await shared_client(),
            self.models,
            self.cache if caches and turn.spec.part != REVISION else None,  # A correction may repeat the last one.
            self.system_prompt,
            self.skills,
            needs_tools=bool(self.tools),
            verbatim=self.verbatim if prompt.verbatim is None else prompt.verbatim,
            prompt=prompt,
            turn=turn,
            output_schema=turn.spec.output_schema,
        )
        window = self.models[0].window
        if prompt.builder:
            schemas = sum(estimate_tokens(str(offer.tool)) for offer in toolbox.available_tools.values())
            prompt = await prompt.builder.build(
                prompt, model_caller.room_in(self.models[0]) - schemas, window, model_caller.complete_internal
            )
        if turn.spec.offers_tools:
            model_caller.own_tools = self._add_builtin_tools(toolbox, turn, prompt.tools)
        if turn.run.files.listed:
            prompt = replace(prompt, messages=await with_files(prompt.messages, turn, window))
        if toolbox.missing:
            turn.warnings += (f"{turn.spec.agent} lacked some of its tools. {cause}" for cause in toolbox.missing)
            prompt = replace(
                prompt, instructions="\n".join([prompt.instructions, _TOOLS_MISSING, *toolbox.missing]).strip()
            )
        model_caller.prompt = prompt
        while True:
            try:
                return await _Loop(self, model_caller, toolbox, prompt, turn).run()
            except RestartTurn:
                turn.begin()

    def _add_builtin_tools(self, toolbox: Toolbox, turn: Turn, of_prompt: Sequence[AvailableTool]) -> list[str]:
        """Add the built-in tools, and return their names. An agent's tool of the same name takes precedence."""
        store, agent = turn.run.files, turn.spec.agent
        if self.writes_files and not store.has_artifacts:
            turn.warnings.append(f"{agent} could not write files here. Use a run of /api/multi-agent/runs.")
        # A token is about three bytes, so this is a sixth of the window. A result that was shortened would skip lines.
        result_bytes = min(self.limits.tool_result_chars, self.models[0].window // 2) if store.listed else 0
        offers = FileTools(store, result_bytes, turn.warnings).available_tools(
            writes=self.writes_files and store.has_artifacts
        )
        added = []
        ask_tools = [ASKING_THE_USER] if "question" in turn.run.waits_for else []
        for offer in (*offers, *of_prompt, *ask_tools, *map(client_tool, turn.run.client_tools)):
            if toolbox.available_tools.setdefault(offer.tool.name, offer) is offer:
                added.append(offer.tool.name)
            else:
                turn.warnings.append(f"{agent} has a tool named {offer.tool.name}, and so lacks Muster's.")
        return added

    def estimate(self, prompt: Prompt) -> Usage:
        texts = (self.system_prompt, *(message.text for message in prompt.messages))
        config = self.models[0]
        return config.priced(Usage(sum(map(estimate_tokens, texts)), config.max_tokens or _LONG_REPLY_TOKENS))


async def names_of(tools: Sequence[ToolSource], *, writes_files: bool) -> list[str]:
    """Return the names of the tools that these sources offer now. If listing takes too long, leave them all out."""
    toolbox = Toolbox(ToolLimits())
    with suppress(TimeoutError):
        toolbox = await asyncio.wait_for(Toolbox.open(tools, toolbox.limits), _LISTING_SECONDS) if tools else toolbox
    return [*toolbox.available_tools, *([WRITE_FILE.name] if writes_files else [])]


@dataclass(frozen=True, slots=True)
class _Loop:
    """One pass of the agent loop. It starts from the first model call, and replays those that the turn has recorded."""

    agent: ModelBackend
    model_caller: ModelCaller
    toolbox: Toolbox
    prompt: Prompt
    turn: Turn

    async def run(self) -> Answer:
        turn, history, usage, number = self.turn, list(self.prompt.messages), Usage(), 0
        if added := {each.id for each in turn.run.journal.state.steering}:
            history = [replace(each, keep=TrimPriority.ALWAYS) if each.id in added else each for each in history]
        while True:
            turn.limit = turn.limit_reached() if number else None
            must_answer = number >= self.toolbox.limits.tool_rounds or turn.limit is not None
            number += 1
            history = _with_appended(history, await turn.read_steering(number, history))
            reply = await turn.call_model(number, partial(self._reply, history, must_answer), self._needs_recording)
            usage += reply.usage
            calls = reply.message.tool_calls
            results = await self._results(reply)
            if forwarded := self._forwarded_answer(calls):
                await turn.add_answer(forwarded.value)
                return replace(forwarded, usage=usage, is_forwarded=True)
            if self._is_last(calls):
                return Answer(reply.message.text, usage, reply.truncated, self._stopping_skill(calls), reply.cached)

            # A skill is needed whole. Tools' results are shortened where the window is full.
            keep = TrimPriority.SHORTEN if self._calls_a_tool(calls) else TrimPriority.ALWAYS
            history = _with_appended(history, [replace(message, keep=keep) for message in (reply.message, *results)])

    async def _reply(self, history: Sequence[Message], must_answer: bool) -> Reply:
        prompt = self.prompt
        own = (
            prompt.ending_tool if prompt.offers_ending_tool else None,
            prompt.answer_tool[0]
            if prompt.answer_tool and prompt.answer_tool[0].name not in self.toolbox.available_tools
            else None,
            LOAD_SKILL if self.agent.skills else None,
        )
        tools = [*filter(None, own), *(offer.tool for offer in self.toolbox.available_tools.values())]
        tools = tools if self.turn.spec.offers_tools else []
        reply = await self.model_caller.reply([*history, _ANSWER_NOW] if must_answer else history, tools)
        if tools:
            known = filter(None, (*tools, prompt.ending_tool, *self.agent.skills))
            reply = repair_tool_calls(reply, list(dict.fromkeys(each.name for each in known)))
        elif markup_in(reply.message.text.lstrip()[:100]) == 0:
            self.turn.warnings.append(f"A reply of {self.turn.spec.agent} is a tool call, and that agent has no tools.")
        if must_answer and not self._is_last(reply.message.tool_calls):
            limits = f"{self.toolbox.limits.tool_rounds} rounds, or of its budget"
            name = self.agent.models[0].name
            raise AgentError(f"Model {name!r} called tools past the limit of {limits}, and gave no answer.")
        return reply

    async def _results(self, reply: Reply) -> list[Message]:
        """Run a reply's tool calls concurrently. If some wait for a person, finish the others before pausing."""
        calls, keep, awaited = reply.message.tool_calls, self._needs_recording(reply), list[str]()

        async def result(place: int) -> Message | None:
            try:
                return await self.turn.add_result(reply, place, partial(self._result, reply, place), keep=keep)
            except InputNeeded as needed:
                awaited.extend(needed.ids)
                return None

        if not self._calls_a_tool(calls):
            results = [await result(place) for place in range(len(calls))]
        else:
            tasks = [asyncio.create_task(result(place)) for place in range(len(calls))]
            try:
                results = await asyncio.gather(*tasks)
            finally:
                for task in tasks:
                    task.cancel()
        if awaited:
            raise InputNeeded(*awaited)
        return [each for each in results if each]

    async def _result(self, reply: Reply, place: int) -> Message:
        call = reply.message.tool_calls[place]
        try:
            output = await self._output(reply, place, call)
            failed = output is _INTERRUPTED
        except ToolFailed as failure:
            output, failed = ToolOutput(f"Error: {failure}"), True
        return Message.of("tool", output.text, ToolResult(call.id, call.name, failed), *output.attachments)

    async def _output(self, reply: Reply, place: int, call: ToolCallPart) -> ToolOutput:
        if self._ends_turn(call):
            if self._asks_for_input(reply.message.tool_calls):
                raise ToolFailed("No task was handed out, as you also asked the user. Decide again, with the answer.")
            return ToolOutput("Received.")
        if self._is_answer(call):
            self._answer_of(reply.message.tool_calls)
            return ToolOutput("Sent.")
        if place >= (most := self.toolbox.limits.tool_calls):
            raise ToolFailed(f"This call was not made: a reply may have {most} at most.")
        if reply.truncated and place == len(reply.message.tool_calls) - 1:
            # The arguments may look complete, and yet be missing one that would have restricted the call.
            raise ToolFailed("This call was not made: your reply was cut off in it, at your length limit.")
        offer, use = self.toolbox.available_tools.get(call.name), ToolUse(self.turn, reply, place)
        if use.was_interrupted and not (offer and offer.repeatable):
            return _INTERRUPTED
        if offer:
            return await use.make(offer, self.toolbox)
        if skill := requested_skill(call, self.agent.skills):
            return ToolOutput(skill.instructions)
        if use.was_approved:
            self.turn.warnings.append(f"An approved call of {call.name} was not made: its agent has lost that tool.")
        skills = ", ".join(skill.name for skill in self.agent.skills) or "none"
        tools = f" Your tools: {', '.join(self.toolbox.available_tools)}." if self.toolbox.available_tools else ""
        raise ToolFailed(f"there is no such tool or skill.{tools} Skills that you can load: {skills}.")

    def _needs_recording(self, reply: Reply) -> bool:
        """Return whether to record a reply as a step. A final reply needs none, unless it also calls a tool."""
        calls = reply.message.tool_calls
        return self._calls_a_tool(calls) or not self._is_last(calls)

    def _calls_a_tool(self, calls: Sequence[ToolCallPart]) -> bool:
        return any(call.name in self.toolbox.available_tools for call in calls)

    def _is_last(self, calls: Sequence[ToolCallPart]) -> bool:
        ends = any(map(self._ends_turn, calls)) or self._stopping_skill(calls) is not None
        return not calls or (ends and not self._asks_for_input(calls)) or self._forwarded_answer(calls) is not None

    def _is_answer(self, call: ToolCallPart) -> bool:
        of_prompt = self.prompt.answer_tool
        return (
            of_prompt is not None and call.name == of_prompt[0].name and call.name not in self.toolbox.available_tools
        )

    def _answer_of(self, calls: Sequence[ToolCallPart]) -> Answer:
        """Return the answer that a call of the prompt's `answer_tool` gives. Raises `ToolFailed`."""
        assert self.prompt.answer_tool
        if calls[1:]:
            raise ToolFailed("This call was not made: it ends your turn, so it must be your only one.")
        return self.prompt.answer_tool[1](arguments_in(calls[0]))

    def _forwarded_answer(self, calls: Sequence[ToolCallPart]) -> Answer | None:
        with suppress(ToolFailed):
            return self._answer_of(calls) if calls and self._is_answer(calls[0]) else None
        return None

    def _asks_for_input(self, calls: Sequence[ToolCallPart]) -> bool:
        return any(offer.only_asks for call in calls if (offer := self.toolbox.available_tools.get(call.name)))

    def _ends_turn(self, call: ToolCallPart) -> bool:
        return self.prompt.ending_tool is not None and call.name == self.prompt.ending_tool.name

    def _stopping_skill(self, calls: Sequence[ToolCallPart]) -> str | None:
        invoked = (
            requested_skill(call, self.agent.skills) for call in calls if call.name not in self.toolbox.available_tools
        )
        return next((skill.name for skill in invoked if skill and skill.name.lower() in self.prompt.stop_skills), None)


def _with_appended(history: list[Message], more: Sequence[Message]) -> list[Message]:
    """Append `more`. A paused or retried turn's thread already has some of those messages, which move to the end."""
    ids = {message.id for message in more}
    return [*(message for message in history if message.id not in ids), *more] if more else history
