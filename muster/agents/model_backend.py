"""A model as an agent's backend: calls it, and serves its tool calls, until it answers."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from muster.agents.backend import Answer, Turn
from muster.agents.history import shape
from muster.agents.skills import LOAD_SKILL, Skill, introduce, requested_skill
from muster.cache import ResponseCache
from muster.exceptions import AgentError
from muster.models.client import ModelClient, shared_client
from muster.models.failures import ToolsRefused
from muster.models.messages import Keep, Listener, Message, Reply, Tool, ToolCall
from muster.models.model import Model
from muster.models.request import Request
from muster.models.usage import Usage, estimate_tokens

MAX_CALLS_PER_TURN = 10
_LONG_REPLY_TOKENS = 4096


@dataclass(frozen=True, slots=True)
class ModelBackend:
    model: Model
    system_prompt: str
    skills: Sequence[Skill]
    client: ModelClient | None
    cache: ResponseCache
    caches: bool
    verbatim: bool
    """This and `caches` hold for a turn that leaves the choice to the agent."""

    async def answer(self, turn: Turn) -> Answer:
        history = list(turn.messages)
        usage = Usage()
        for _ in range(MAX_CALLS_PER_TURN):
            reply = await self._call(turn, history)
            usage += reply.usage
            calls = reply.message.tool_calls
            results = [Message("tool", self._result(call, turn), tool_call_id=call.id) for call in calls]
            turn.listener.added(reply.message, reply)
            for result in results:
                turn.listener.added(result)

            stopped_on = self._stopping_skill(calls, turn)
            if stopped_on or not calls or any(_ends(turn, call) for call in calls):
                return Answer(reply.message.content, usage, reply.truncated, stopped_on, reply.cached)
            history += [replace(message, keep=Keep.ALWAYS) for message in (reply.message, *results)]
        raise AgentError(f"Model {self.model.name!r} called tools {MAX_CALLS_PER_TURN} times, and gave no answer.")

    def estimate(self, turn: Turn) -> Usage:
        texts = (self.system_prompt, *(message.content for message in turn.messages))
        return self.model.priced(Usage(sum(map(estimate_tokens, texts)), self.model.max_tokens or _LONG_REPLY_TOKENS))

    async def _call(self, turn: Turn, history: Sequence[Message]) -> Reply:
        client = self.client or await shared_client()
        complete: Callable[[Request, Listener], Awaitable[Reply]] = client.complete
        if self.caches if turn.cache is None else turn.cache:
            complete = partial(client.complete_cached, cache=self.cache, scope=turn.cache_scope)
        offered = [tool for tool in (turn.ending_tool, LOAD_SKILL if self.skills else None) if tool]
        if offered and client.takes_tools(self.model):
            try:
                return await complete(self._request(turn, history, offered), turn.listener)
            except ToolsRefused:
                pass
        return await complete(self._request(turn, history, ()), turn.listener)

    def _request(self, turn: Turn, history: Sequence[Message], tools: Sequence[Tool]) -> Request:
        parts = (self.system_prompt, turn.instructions, introduce(self.skills, loadable=bool(tools)))
        system = "\n\n".join(part for part in parts if part)
        if self.verbatim if turn.verbatim is None else turn.verbatim:
            head = [Message("system", system)] if system else []
            return Request(self.model, [*head, *history], tools, stream=False, response_format=turn.response_format)
        return Request(self.model, shape(system, history, self.model, with_tools=bool(tools)), tools)

    def _result(self, call: ToolCall, turn: Turn) -> str:
        if _ends(turn, call):
            return "Received."
        if skill := requested_skill(call, self.skills):
            return skill.body
        names = ", ".join(skill.name for skill in self.skills) or "none"
        return f"Error: there is no such tool or skill. Skills that you can load: {names}."

    def _stopping_skill(self, calls: Sequence[ToolCall], turn: Turn) -> str | None:
        invoked = (requested_skill(call, self.skills) for call in calls)
        return next((skill.name for skill in invoked if skill and skill.name.lower() in turn.stop_skills), None)


def _ends(turn: Turn, call: ToolCall) -> bool:
    return turn.ending_tool is not None and call.name == turn.ending_tool.name
