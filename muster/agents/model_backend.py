"""A model as an agent's backend: calls it, and has its tool calls served, until it answers."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from muster.agents.backend import Answer, Turn
from muster.agents.serving import Serving
from muster.agents.shaping import shape
from muster.agents.skills import Skill, introduce
from muster.cache import ResponseCache
from muster.exceptions import AgentError
from muster.models.client import ModelClient, shared_client
from muster.models.failures import ToolsRefused
from muster.models.messages import Keep, Listener, Message, Reply, Tool
from muster.models.model import Model
from muster.models.request import Request
from muster.models.usage import Usage, estimate_tokens
from muster.tools.config import ToolLimits
from muster.tools.source import ToolSource
from muster.tools.toolbox import Toolbox

_LONG_REPLY_TOKENS = 4096
_ANSWER_NOW = Message("user", "You can call no more tools. Answer now, from what you have.", keep=Keep.ALWAYS)
_TOOLS_MISSING = "Some of your tools are missing. Where the task needs them, say so and do not guess."


@dataclass(frozen=True, slots=True)
class ModelBackend:
    model: Model
    system_prompt: str
    skills: Sequence[Skill]
    tools: Sequence[ToolSource]
    limits: ToolLimits
    client: ModelClient | None
    cache: ResponseCache
    caches: bool
    verbatim: bool
    """This and `caches` hold for a turn that leaves the choice to the agent."""

    async def answer(self, turn: Turn) -> Answer:
        toolbox = await Toolbox.open(self.tools, self.limits)
        if toolbox.missing:
            turn = replace(turn, instructions="\n".join([turn.instructions, _TOOLS_MISSING, *toolbox.missing]).strip())
        serving, history, usage = Serving(turn, self.skills, toolbox), list(turn.messages), Usage()
        rounds_left = self.limits.tool_rounds
        while True:
            reply = await self._call(turn, history if rounds_left else [*history, _ANSWER_NOW], serving.tools)
            usage += reply.usage
            calls = reply.message.tool_calls
            if not (rounds_left or serving.is_last(calls)):
                limits = f"{self.limits.tool_rounds} rounds, or of its budget"
                raise AgentError(
                    f"Model {self.model.name!r} called tools past the limit of {limits}, and gave no answer."
                )
            turn.listener.added(reply.message, reply)
            results = await serving.results(reply)
            if serving.is_last(calls):
                stopped_on = serving.stopping_skill(calls)
                return Answer(reply.message.content, usage, reply.truncated, stopped_on, reply.cached)
            # A skill is needed whole. Tools' results are shortened where the window is full.
            keep = Keep.IN_PART if any(call.name in toolbox.offers for call in calls) else Keep.ALWAYS
            history += [replace(message, keep=keep) for message in (reply.message, *results)]
            rounds_left = rounds_left - 1 if turn.has_room(usage) else 0

    def estimate(self, turn: Turn) -> Usage:
        texts = (self.system_prompt, *(message.content for message in turn.messages))
        return self.model.priced(Usage(sum(map(estimate_tokens, texts)), self.model.max_tokens or _LONG_REPLY_TOKENS))

    async def _call(self, turn: Turn, history: Sequence[Message], offered: Sequence[Tool]) -> Reply:
        client = self.client or await shared_client()
        complete: Callable[[Request, Listener], Awaitable[Reply]] = client.complete
        if self.caches if turn.cache is None else turn.cache:
            complete = partial(client.complete_cached, cache=self.cache, scope=turn.cache_scope)
        if offered and client.takes_tools(self.model):
            try:
                return await complete(self._request(turn, history, offered), turn.listener)
            except ToolsRefused:
                pass
        if offered and self.tools:
            raise AgentError(f"Model {self.model.name!r} takes no tools, and this agent has some. Use another model.")
        return await complete(self._request(turn, history, ()), turn.listener)

    def _request(self, turn: Turn, history: Sequence[Message], tools: Sequence[Tool]) -> Request:
        parts = (self.system_prompt, turn.instructions, introduce(self.skills, loadable=bool(tools)))
        system = "\n\n".join(part for part in parts if part)
        if self.verbatim if turn.verbatim is None else turn.verbatim:
            head = [Message("system", system)] if system else []
            return Request(self.model, [*head, *history], tools, stream=False, response_format=turn.response_format)
        schemas = estimate_tokens(str(tools)) if self.tools else 0
        return Request(self.model, shape(system, history, self.model, with_tools=bool(tools), reserved=schemas), tools)
