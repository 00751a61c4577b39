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

_REQUIRED = {"http": "url", "custom": "handler", "cli": "command", "fallback": "backends"}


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
        if not isinstance(entry, dict):
            return entry
        entry = {key: value for key, value in entry.items() if value is not None}
        if isinstance(entry.get("kind"), str):
            entry["kind"] = entry["kind"].strip().lower()
        elif "kind" not in entry and "handler" in entry:
            entry["kind"] = "custom"
        return entry

    @model_validator(mode="after")
    def _is_complete(self) -> "AgentConfig":
        if (option := _REQUIRED.get(self.kind)) and not getattr(self, option):
            raise ValueError(f"An agent of the kind {self.kind} requires `{option}`")
        return self

    def with_inline_backends(self) -> list["AgentConfig"]:
        """This entry, and those written inside it at any depth."""
        inline = (each for each in self.backends if isinstance(each, AgentConfig))
        return [self, *(entry for each in inline for entry in each.with_inline_backends())]
