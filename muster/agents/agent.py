"""`Agent`, a named persona with one backend, and `FallbackAgent`, which tries other agents in order."""

import math
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from muster.agents.backend import Backend, ChatMessages, Handler, HandlerBackend, Prompt, answer_alone
from muster.agents.loop import ModelBackend, names_of
from muster.agents.skills import Skill
from muster.cache import ResponseCache
from muster.concurrency import run_blocking
from muster.exceptions import AgentError, BudgetExceeded, error_in
from muster.memory import MessageStore
from muster.messages import Message
from muster.models.client import ModelClient
from muster.models.config import PROVIDERS, ModelConfig, provider_named
from muster.run.turn import Answer, ProviderOutage, Turn
from muster.security import error_text
from muster.tools.config import ToolLimits
from muster.tools.toolbox import FunctionTool, InputNeeded, ToolSource
from muster.usage import Price, Usage
from muster.validation import split_commas

_counting = threading.Lock()
_TOOL_LIMITS = ToolLimits()


class Agent:
    """Answers through a `handler`, a `provider`, or a `model` that is a whole `ModelConfig`.

    `role` and `description` are only labels. An agent with no backend can be built, and fails when it is called.
    `approve` names those of its functions that a person must approve, or is true for all.
    """

    def __init__(
        self,
        name: str,
        handler: Handler | None = None,
        *,
        role: str | None = None,
        system_prompt: str | None = None,
        provider: str | None = None,
        model: str | ModelConfig | None = None,
        temperature: float | None = None,
        max_tokens: int | None = None,
        api_key: str | None = None,
        base_url: str | None = None,
        retries: int = 2,
        memory: MessageStore | None = None,
        timeout: float | None = 60.0,
        cache: bool | ResponseCache = False,
        capabilities: Iterable[str] | str | None = None,
        description: str = "",
        price: Price | Mapping[str, float] | None = None,
        skills: Sequence[Skill] = (),
        tools: Iterable[Callable[..., Any] | ToolSource] = (),
        tool_limits: ToolLimits | Mapping[str, float] = _TOOL_LIMITS,
        client: ModelClient | None = None,
        fallbacks: Sequence[ModelConfig] = (),
        approve: bool | Iterable[str | Callable[..., Any]] = (),
        write_files: bool = False,
    ) -> None:
        provider = None if provider is None else provider_named(provider)
        if provider and not (model or PROVIDERS[provider].default_model):
            raise ValueError(f"Agent {name!r} needs a model, as the provider {provider} has no default one.")
        if handler is not None and (provider or isinstance(model, ModelConfig)):
            raise ValueError(f"Agent {name!r} has one backend: give it a handler or a provider, not both.")
        self.name = name
        self.handler = handler
        self.role = role
        self.system_prompt = system_prompt
        self.provider = provider
        self.model = model or (PROVIDERS[self.provider].default_model if self.provider else None)
        self.temperature = temperature
        self.max_tokens = max_tokens
        self.api_key = api_key
        self.base_url = base_url
        self.retries = retries
        self.memory = MessageStore() if memory is None else memory
        self.timeout = timeout
        self.cache = isinstance(cache, ResponseCache) or bool(cache)
        self.response_cache = cache if isinstance(cache, ResponseCache) else ResponseCache()
        self.cache_hits = 0
        self.capabilities = frozenset(filter(None, (each.strip() for each in split_commas(capabilities or ()))))
        self.description = description
        self.price = None if price is None else Price.model_validate(price)
        self.skills = skills
        self.write_files = write_files
        self._tools = _sources(name, list(tools), approve)
        self._tool_limits = ToolLimits.model_validate(tool_limits)
        if handler is not None and self._tools:
            raise ValueError(f"Agent {name!r} has a handler, and only a model can call tools.")
        names = [each.tool.name for each in self._tools if isinstance(each, FunctionTool)]
        if len(set(names)) < len(names):
            raise ValueError(f"Agent {name!r} has two tools of one name. Rename one.")
        self._client = client
        self._fallbacks = fallbacks
        self._checked: tuple[dict[str, Any], ModelConfig] | None = None
        self._usage = Usage()

    @property
    def total_usage(self) -> dict[str, int]:
        """Tokens of every answer in this agent's lifetime."""
        return self._usage.counts()

    @property
    def calls_model(self) -> bool:
        return self.provider is not None or isinstance(self.model, ModelConfig)

    async def ahandle(self, message: object, context: ChatMessages | None = None) -> Any:
        """What the handler returns for `message`, or the model's text for `context` followed by `message`."""
        return await self._reply(Prompt.of(message, context, verbatim=True))

    async def achat(self, messages: ChatMessages, response_format: Mapping[str, Any] | None = None) -> str:
        """The model's text for `[{role, content}]`, after the system prompt."""
        if self.handler is not None:
            raise AgentError(f"Agent {self.name!r} has a handler, and only a model can chat. Call handle().")
        prompt = Prompt(list(map(Message.from_chat, messages)), verbatim=True, response_format=response_format)
        return str(await self._reply(prompt))

    def handle(self, message: object, context: ChatMessages | None = None) -> Any:
        """`ahandle`, blocking."""
        return run_blocking(lambda: self.ahandle(message, context))

    def chat(self, messages: ChatMessages, response_format: Mapping[str, Any] | None = None) -> str:
        """`achat`, blocking."""
        return run_blocking(lambda: self.achat(messages, response_format))

    def describe(self) -> dict[str, Any]:
        """What may be shown to anyone: never the key or the URL."""
        model = self.model
        return {
            "name": self.name,
            "role": self.role,
            "provider": model.provider if isinstance(model, ModelConfig) else self.provider,
            "model": model.name if isinstance(model, ModelConfig) else model,
            "capabilities": sorted(self.capabilities),
            "has_handler": self.handler is not None,
            "total_usage": self.total_usage,
            "cache": self.cache,
            "cache_hits": self.cache_hits,
        }

    async def answer(self, prompt: Prompt, turn: Turn) -> Answer:
        """Take a turn for Muster: through `handle` or `ahandle`, where a subclass or a test has replaced one."""
        if method := self._replaced("handle", "ahandle"):
            return await HandlerBackend(method).answer(prompt, turn)
        return await self._answer(prompt, turn)

    def possible_models(self) -> Sequence[ModelConfig]:
        """Return all the models that may take its turn, or none where anything but a model may."""
        if self.handler is not None or not self.calls_model or self._replaced("handle", "ahandle", "answer"):
            return ()
        return [self._model(), *self._fallbacks]

    async def tool_names(self) -> list[str]:
        """Return the names of its tools, for a teammate to know."""
        return await names_of(self._tools, writes_files=self.write_files)

    def estimate(self, prompt: Prompt) -> Usage:
        """Return what answering may cost, on the high side."""
        return self._backend().estimate(prompt)

    def _replaced(self, *names: str) -> Handler | None:
        """Return the first of these methods that is not this class's own."""
        for name in names:
            method: Handler = getattr(self, name)
            if getattr(method, "__func__", None) is not getattr(Agent, name):
                return method
        return None

    async def _reply(self, prompt: Prompt) -> Any:
        return (await answer_alone(self.name, self._answer, prompt)).value

    async def _answer(self, prompt: Prompt, turn: Turn) -> Answer:
        answer = await self._backend().answer(prompt, turn)
        with _counting:
            self._usage += answer.usage
            self.cache_hits += answer.cached
        return answer

    def _backend(self) -> Backend:
        if self.handler is not None:
            return HandlerBackend(self.handler)
        return ModelBackend(
            [self._model(), *(self._with_own(each, "temperature", "max_tokens") for each in self._fallbacks)],
            self.system_prompt or "",
            self.skills,
            self._tools,
            self._tool_limits,
            self._client,
            self.response_cache,
            caches=self.cache,
            verbatim=not isinstance(self.model, ModelConfig),
            writes_files=self.write_files,
        )

    def _model(self) -> ModelConfig:
        if isinstance(self.model, ModelConfig):
            return self._with_own(self.model, "temperature", "max_tokens", "price")
        if self.provider is None:
            raise AgentError(f"Agent {self.name!r} has no backend. Give it a handler or a provider.")
        connection = {key: getattr(self, key) for key in ("provider", "base_url", "api_key", "retries")}
        own = {key: getattr(self, key) for key in ("temperature", "max_tokens", "price")}
        fields = {"name": str(self.model), "timeout": self.timeout or math.inf, **connection, **own}
        # Its attributes may be changed at any time, and checking them takes a twentieth of a call.
        if not (self._checked and self._checked[0] == fields):
            self._checked = fields, ModelConfig(**fields)
        return self._checked[1]

    def _with_own(self, model: ModelConfig, *options: str) -> ModelConfig:
        own = {key: value for key in options if (value := getattr(self, key)) is not None}
        return model.model_copy(update=own) if own else model


def _sources(
    agent: str, tools: Sequence[Callable[..., Any] | ToolSource], approve: bool | Iterable[str | Callable[..., Any]]
) -> list[ToolSource]:
    functions = {getattr(tool, "__name__", "") for tool in tools if not isinstance(tool, ToolSource)}
    listed = (functions if approve else ()) if isinstance(approve, bool) else split_commas(approve)
    names = {getattr(each, "__name__", each) for each in listed}
    if unknown := names - functions:
        raise ValueError(f"Agent {agent!r} has no function {unknown.pop()!r} to approve. Name one of its tools.")
    return [
        tool
        if isinstance(tool, ToolSource)
        else FunctionTool(tool, needs_approval=getattr(tool, "__name__", "") in names)
        for tool in tools
    ]


class FallbackAgent(Agent):
    """Answers as the first of `backends` that does not fail. It can do whatever any of them can."""

    def __init__(self, name: str, backends: Iterable[Agent], role: str | None = None, *, description: str = "") -> None:
        self.backends = list(backends)
        if not self.backends:
            raise ValueError(f"Fallback agent {name!r} needs at least one agent in backends.")
        capabilities = [capability for backend in self.backends for capability in backend.capabilities]
        super().__init__(name, role=role, capabilities=capabilities, description=description)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"backends": [backend.name for backend in self.backends]}

    def _backend(self) -> Backend:
        return _Chain(self.name, self.backends)


def leaf_agents(agent: Agent) -> list[Agent]:
    """The agents that may do `agent`'s work: itself, or those at the ends of its chains."""
    if isinstance(agent, FallbackAgent):
        return [end for backend in agent.backends for end in leaf_agents(backend)]
    return [agent]


@dataclass(frozen=True, slots=True)
class _Chain:
    name: str
    agents: Sequence[Agent]

    async def answer(self, prompt: Prompt, turn: Turn) -> Answer:
        """All backends share the turn, so a later one goes on from the tool calls that an earlier one has made."""
        failure, outages, held_already = None, [], turn.holds_text
        paused_at = f"backend/{self.name}"
        for position, agent in islice(enumerate(self.agents, 1), int(str(turn.steps.get(paused_at, 1))) - 1, None):
            # No reader should get half of one backend's answer, and then the next one's.
            turn.holds_text = held_already or position < len(self.agents)
            try:
                answer = await agent.answer(prompt, turn)
            except BudgetExceeded:
                raise
            except InputNeeded:
                turn.run.journal.put(turn.key, paused_at, str(position))  # An earlier one may lack the tool.
                raise
            except Exception as error:
                failure = error_text(error)
                outages += [error.outage] if isinstance(error, ProviderOutage) else []
                continue
            finally:
                turn.holds_text = held_already
            if not (failure := error_in(answer.value)):
                return answer
        reason = f"Agent {self.name!r}: all {len(self.agents)} backends failed. The last error: {failure}"
        if outages:
            raise ProviderOutage(replace(min(outages, key=lambda outage: outage.retry_at), reason=reason))
        raise AgentError(reason)

    def estimate(self, prompt: Prompt) -> Usage:
        return max((agent.estimate(prompt) for agent in self.agents), key=lambda each: (each.cost, each.total_tokens))
