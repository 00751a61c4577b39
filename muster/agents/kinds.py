"""An agent as a config file or a request describes it."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    HttpUrl,
    InstanceOf,
    ModelWrapValidatorHandler,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    SecretStr,
    Tag,
    WithJsonSchema,
    model_validator,
)

from muster.agents import handlers
from muster.agents.agent import Agent
from muster.agents.backend import Handler
from muster.agents.handlers import Endpoint, Program
from muster.models.config import BaseUrl, Headers, Temperature
from muster.usage import Price
from muster.validation import split_commas


class KindRules(NamedTuple):
    """What one kind of agent reads from its config entry, and how its handler is made."""

    options: str = ""
    """The fields of `AgentConfig` that it reads, with spaces between them."""
    required: str | None = None
    handler: Callable[..., Handler] | None = None
    """Makes the handler from the agent's name and its options as keywords. None if `AgentBuilder` builds this kind."""


PROVIDER_KINDS = ("deepseek", "openai")
UNINTENDED_MOCK = "has no kind, so it is a mock and calls no model. Add `kind: model`."
_COMMON_OPTIONS = "name kind description role capabilities"
_MODEL_OPTIONS = "model system_prompt temperature max_tokens cache price tools write_files"

KINDS = {
    "mock": KindRules("message_template", handler=handlers.mock),
    "echo": KindRules(handler=handlers.echo),
    "http": KindRules("url timeout send_context", required="url", handler=Endpoint),
    **dict.fromkeys(PROVIDER_KINDS, KindRules(f"{_MODEL_OPTIONS} api_key base_url retries timeout")),
    "custom": KindRules("handler", required="handler", handler=handlers.custom),
    "cli": KindRules("command args cwd encoding timeout stdin send_context", required="command", handler=Program),
    "fallback": KindRules("backends", required="backends"),
    "model": KindRules(f"{_MODEL_OPTIONS} skills"),
    "a2a": KindRules("url headers timeout send_context", required="url"),
    "team": KindRules("team", required="team"),
}


def _is_a_kind(kind: str) -> str:
    if kind not in KINDS:
        raise ValueError(f"Input should be one of: {', '.join(KINDS)}")
    return kind


Kind = Annotated[str, AfterValidator(_is_a_kind), WithJsonSchema({"enum": list(KINDS), "type": "string"})]


def used_options(entry: Any) -> Any:
    """Normalize an entry: fill in its kind, and keep only that kind's options that have a value."""
    if not isinstance(entry, dict):
        return entry
    kind = str(entry.get("kind") or ("mock" if entry.get("handler") is None else "custom")).strip().lower()
    used = {*_COMMON_OPTIONS.split(), *KINDS.get(kind, KindRules()).options.split()}
    blanks = {key for key, value in entry.items() if value is None or (value == "" and key != "message_template")}
    options = {key: value for key, value in entry.items() if key in used - blanks} | {"kind": kind}
    if isinstance(backends := options.get("backends"), list):
        options["backends"] = list(map(used_options, backends))
    return options


def is_unintended_mock(entry: dict[str, Any]) -> bool:
    """Return whether an entry describes an agent that does real work, but is a mock because it has no `kind`."""
    given = {key for key, value in entry.items() if value}
    describes_work = given & {"description", "model", "system_prompt", "skills", "tools"}
    return bool(describes_work) and not given & {"kind", "handler", "message_template"}


def _is_an_encoding(name: str) -> str:
    try:
        "".encode(name)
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
    """The agent's name. Letter case is ignored in a leader's team, but matters in the coordinator."""
    kind: Kind = "mock"
    """One of the kinds above. With a `handler` the default is `custom`."""
    description: str = ""
    """Its duties. A leader or a supervisor chooses by this."""
    role: str | None = None
    """A label, which stands in for a missing description."""
    capabilities: Annotated[list[str], BeforeValidator(split_commas)] = []
    """What it can do, as a list or with commas. A supervisor's tasks are routed by these. A `fallback` inherits those
    of its backends."""
    timeout: PositiveFloat | None = None
    """Seconds for an agent's call. Default: 5 for `http`, 300 for `cli`, 600 for `a2a`, and 60 for `deepseek` and
    `openai`."""

    model: str | None = None
    """For the kind `model`, an entry of `models`, which a request's `model` overrides. Otherwise the model's name at
    the provider."""
    system_prompt: str = ""
    """Its persona."""
    skills: Annotated[list[str], BeforeValidator(split_commas)] = []
    """The names of its skills."""
    tools: Annotated[list[str | Callable[..., Any]], BeforeValidator(split_commas)] = []
    """Each is `server`, `server.tool`, or in Python a function."""
    write_files: bool = False
    """Gives it the tool `write_file`, for reports and tables that the user downloads."""
    temperature: Temperature | None = None
    """As for a model."""
    max_tokens: PositiveInt | None = None
    """As for a model."""
    cache: bool = False
    """Reuse the reply to an identical model request. Only the coordinator does this."""
    price: Price | None = None
    """As for a model."""
    api_key: SecretStr | None = None
    """As for a model."""
    base_url: BaseUrl | None = None
    """As for a model."""
    retries: NonNegativeInt = 2
    """As for a model."""

    message_template: str = "{msg}"
    """Its answer, with `{msg}` and `{name}` filled in."""
    handler: Callable[..., Any] | str | None = None
    """The function, or its name as `package.module:function`."""
    url: HttpUrl | None = None
    """Where the message is posted. For `a2a`, the agent's address or that of its card."""
    headers: Headers = {}
    """Sent with each request, and kept secret."""
    team: str | None = None
    """The name of one of the config's `teams`."""
    command: _Path | None = None
    """The program."""
    args: list[_Path] = []
    """Its arguments, before the message."""
    cwd: _Path | None = None
    """Its working folder."""
    encoding: Annotated[str, AfterValidator(_is_an_encoding)] = "utf-8"
    """The text encoding of the program's input and output."""
    stdin: bool = False
    """The message comes on standard input, and not as the last argument."""
    send_context: bool = True
    """Whether it also gets what was said before."""
    backends: list[_Backend] = []
    """The agents to try in order, each as a name or a whole agent entry."""

    _is_unintended_mock: bool = PrivateAttr(False)

    @model_validator(mode="wrap")
    @classmethod
    def _normalize_entry(cls, entry: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        config = validate(used_options(entry))
        if isinstance(entry, dict):
            config._is_unintended_mock = is_unintended_mock(entry)
        return config

    @property
    def is_unintended_mock(self) -> bool:
        return self._is_unintended_mock

    @model_validator(mode="after")
    def _is_complete(self) -> "AgentConfig":
        if (option := KINDS[self.kind].required) and not getattr(self, option):
            raise ValueError(f"An agent of the kind {self.kind} requires `{option}`")
        return self

    def make_handler(self) -> Handler:
        """Build the handler, for a kind that has one. Raises `ConfigError`."""
        options, _, make = KINDS[self.kind]
        assert make
        return make(self.name, **{key: getattr(self, key) for key in self.model_fields_set & {*options.split()}})

    def with_inline_backends(self) -> list["AgentConfig"]:
        """Return this entry and the entries nested in its `backends`, at any depth."""
        inline = (each for each in self.backends if isinstance(each, AgentConfig))
        return [self, *(entry for each in inline for entry in each.with_inline_backends())]
