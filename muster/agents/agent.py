"""`Agent`: a named persona with one backend."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from muster.agents.backend import Answer, Backend, Turn
from muster.agents.handler_backend import Handler, HandlerBackend
from muster.agents.model_backend import ModelBackend
from muster.agents.skills import Skill
from muster.blocking import run_blocking
from muster.exceptions import AgentError
from muster.models.client import ModelClient
from muster.models.messages import Message
from muster.models.model import Model
from muster.models.providers import PROVIDERS
from muster.models.usage import Usage

ChatMessages = Iterable[Mapping[str, Any]]


class Agent:
    """Answers through a `handler`, a `provider`, or a `model` that is a whole `Model`.

    `role` is only a label. An agent with no backend can be built, and fails when it is called.
    """

    def __init__(
        self,
        name: str,
        handler: Handler | None = None,
        *,
        role: str | None = None,
        system_prompt: str | None = None,
        provider: str | None = None,
        model: str | Model | None = None,
        temperature: float | None = None,
        max_tokens: int | None = None,
        api_key: str | None = None,
        base_url: str | None = None,
        retries: int = 2,
        timeout: float = 60.0,
        capabilities: Iterable[str] | str | None = None,
        skills: Sequence[Skill] = (),
        client: ModelClient | None = None,
    ) -> None:
        if provider is not None and provider.lower() not in PROVIDERS:
            raise ValueError(f"Unknown provider {provider!r}. Use one of: {', '.join(PROVIDERS)}.")
        if handler is not None and (provider or isinstance(model, Model)):
            raise ValueError(f"Agent {name!r} has one backend: give it a handler or a provider, not both.")
        self.name = name
        self.handler = handler
        self.role = role
        self.system_prompt = system_prompt
        self.provider = provider.lower() if provider else None
        self.model = model or (PROVIDERS[self.provider].default_model if self.provider else None)
        self.temperature = temperature
        self.max_tokens = max_tokens
        self.api_key = api_key
        self.base_url = base_url
        self.retries = retries
        self.timeout = timeout
        listed = capabilities.split(",") if isinstance(capabilities, str) else capabilities or ()
        self.capabilities = frozenset(filter(None, (capability.strip() for capability in listed)))
        self.skills = skills
        self._client = client
        self._usage = Usage()

    @property
    def total_usage(self) -> dict[str, int]:
        """Tokens of every answer in this agent's lifetime."""
        return {key: getattr(self._usage, key) for key in ("prompt_tokens", "completion_tokens", "total_tokens")}

    async def answer(self, turn: Turn) -> Answer:
        """Take one turn. Every other way of calling a model comes through here."""
        answer = await self._backend().answer(turn)
        self._usage += answer.usage
        return answer

    async def ahandle(self, message: object, context: ChatMessages | None = None) -> Any:
        """What the handler returns for `message`, or the model's text for `context` followed by `message`."""
        if self.handler is not None:
            return await HandlerBackend(self.handler).call(message)
        return await self.achat([*(context or ()), {"role": "user", "content": str(message)}])

    async def achat(self, messages: ChatMessages) -> str:
        """The model's text for `[{role, content}]`, after the system prompt."""
        if self.handler is not None:
            raise AgentError(f"Agent {self.name!r} has a handler, and only a model can chat. Call handle().")
        turn = Turn([Message(message["role"], str(message["content"])) for message in messages], verbatim=True)
        return str((await self.answer(turn)).value)

    def handle(self, message: object, context: ChatMessages | None = None) -> Any:
        """`ahandle`, blocking."""
        return run_blocking(lambda: self.ahandle(message, context))

    def chat(self, messages: ChatMessages) -> str:
        """`achat`, blocking."""
        return run_blocking(lambda: self.achat(messages))

    def describe(self) -> dict[str, Any]:
        """What may be shown to anyone: never the key or the URL."""
        return {
            "name": self.name,
            "role": self.role,
            "provider": self.provider,
            "model": self.model.name if isinstance(self.model, Model) else self.model,
            "capabilities": sorted(self.capabilities),
            "has_handler": self.handler is not None,
            "total_usage": self.total_usage,
        }

    def _backend(self) -> Backend:
        if self.handler is not None:
            return HandlerBackend(self.handler)
        return ModelBackend(self._model(), self.system_prompt or "", self.skills, self._client)

    def _model(self) -> Model:
        sampling = {key: value for key in ("temperature", "max_tokens") if (value := getattr(self, key)) is not None}
        if isinstance(self.model, Model):
            return self.model.model_copy(update=sampling) if sampling else self.model
        if self.provider is None:
            raise AgentError(f"Agent {self.name!r} has no backend. Give it a handler or a provider.")
        connection = {key: getattr(self, key) for key in ("provider", "base_url", "api_key", "retries", "timeout")}
        return Model(name=str(self.model), **connection, **sampling)
