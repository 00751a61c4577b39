"""An agent as a config file or a request describes it."""

import codecs
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    HttpUrl,
    InstanceOf,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    Tag,
    model_validator,
)

from muster.agents.agent import Agent
from muster.models.model import BaseUrl
from muster.models.usage import Price
from muster.validation import split_commas

Kind = Literal["mock", "echo", "http", "deepseek", "openai", "custom", "cli", "fallback", "model"]
PROVIDER_KINDS = ("deepseek", "openai")

_OF_ANY_KIND = {"name", "kind", "description", "role", "capabilities"}
_OF_MODELS = {"model", "system_prompt", "temperature", "max_tokens", "cache", "price", "tools"}
_OPTIONS = {
    "mock": {"message_template"},
    "echo": set(),
    "http": {"url", "timeout", "send_context"},
    "custom": {"handler"},
    "cli": {"command", "args", "cwd", "encoding", "timeout", "stdin", "send_context"},
    "fallback": {"backends"},
    "model": _OF_MODELS | {"skills"},
} | dict.fromkeys(PROVIDER_KINDS, _OF_MODELS | {"api_key", "base_url", "retries", "timeout"})
_REQUIRED = {"http": "url", "custom": "handler", "cli": "command", "fallback": "backends"}


def used_options(entry: Any) -> Any:
    """An entry as it counts: its kind spelt out, and only those of that kind's options that have a value."""
    if not isinstance(entry, dict):
        return entry
    kind = str(entry.get("kind") or ("mock" if entry.get("handler") is None else "custom")).strip().lower()
    used = _OF_ANY_KIND | _OPTIONS.get(kind, set())
    blanks = {key for key, value in entry.items() if value is None or (value == "" and key != "message_template")}
    options = {key: value for key, value in entry.items() if key in used - blanks} | {"kind": kind}
    if isinstance(backends := options.get("backends"), list):
        options["backends"] = list(map(used_options, backends))
    return options


def _is_an_encoding(name: str) -> str:
    try:
        codecs.lookup(name)
    except LookupError:
        raise ValueError("Unknown encoding. Use one such as utf-8") from None
    return name


def _form_of(backend: object) -> str:
    return "name" if isinstance(backend, str) else "agent" if isinstance(backend, Agent) else "entry"


_Path = Annotated[str, BeforeValidator(lambda value: value.__fspath__() if hasattr(value, "__fspath__") else value)]
_Backend = Annotated[
    Annotated[str, Tag("name")] | Annotated[InstanceOf[Agent], Tag("agent")] | Annotated["AgentConfig", Tag("entry")],
    Discriminator(_form_of),
]


class AgentConfig(BaseModel):
    """One entry of `agents`. Each kind reads its own options, and ignores the rest."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, hide_input_in_errors=True)

    name: str = Field(pattern=r"\S")
    kind: Kind = "mock"
    description: str = ""
    role: str | None = None
    capabilities: Annotated[list[str], BeforeValidator(split_commas)] = []
    timeout: PositiveFloat | None = None
    """None means the kind's own default."""

    model: str | None = None
    system_prompt: str = ""
    skills: list[str] = []
    tools: Annotated[list[str | Callable[..., Any]], BeforeValidator(split_commas)] = []
    """Each is `server`, `server.tool`, or a function."""
    temperature: NonNegativeFloat | None = None
    max_tokens: PositiveInt | None = None
    cache: bool = False
    price: Price | None = None
    api_key: SecretStr | None = None
    base_url: BaseUrl | None = None
    retries: NonNegativeInt = 2

    message_template: str = "{msg}"
    handler: Callable[..., Any] | str | None = None
    """The function, or its name as `package.module:function`."""
    url: HttpUrl | None = None
    command: _Path | None = None
    args: list[_Path] = []
    cwd: _Path | None = None
    encoding: Annotated[str, AfterValidator(_is_an_encoding)] = "utf-8"
    stdin: bool = False
    send_context: bool = True
    backends: list[_Backend] = []

    @model_validator(mode="before")
    @classmethod
    def _as_people_write_it(cls, entry: Any) -> Any:
        return used_options(entry)

    @model_validator(mode="after")
    def _is_complete(self) -> "AgentConfig":
        if (option := _REQUIRED.get(self.kind)) and not getattr(self, option):
            raise ValueError(f"An agent of the kind {self.kind} requires `{option}`")
        return self

    def with_inline_backends(self) -> list["AgentConfig"]:
        """This entry, and those written inside it at any depth."""
        inline = (each for each in self.backends if isinstance(each, AgentConfig))
        return [self, *(entry for each in inline for entry in each.with_inline_backends())]
