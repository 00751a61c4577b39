"""Every key of the config file. The docs' tables are made from the docstring under each."""

import base64
import json
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from platformdirs import user_data_path
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    IPvAnyNetwork,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    model_validator,
)
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, PydanticBaseSettingsSource, SettingsConfigDict

from app.bodies import NamedTeam
from muster.agents.kinds import AgentConfig
from muster.agents.skills import Skill
from muster.config.team import CoordinatorConfig, TeamLimits
from muster.models.config import BaseUrl, ModelConfig
from muster.security import Role
from muster.tools.config import ToolServerConfig
from muster.validation import folded, split_commas

T = TypeVar("T")


def without_empties(section: Any) -> Any:
    """Drop a section's empty values, such as `${UNSET:-}` leaves, so that their defaults apply."""
    if not isinstance(section, dict):
        return section
    return {key: value for key, value in section.items() if folded(value) not in ("", [], {})}


def from_home(path: Path | str) -> Path:
    # Unlike pathlib, this leaves `~name` unchanged if there is no such user, as shells do.
    return Path(os.path.expanduser(path))  # noqa: PTH111


def _as_list(written: Any) -> Any:
    return json.loads(written) if isinstance(written, str) and written.startswith("[") else split_commas(written)


def _as_origin(origin: str) -> str:
    if not re.fullmatch(r"\*|[\w+.-]+://[^/]+/*", origin):
        raise ValueError("An origin has a scheme and no path, as in http://localhost:3000")
    return origin.rstrip("/").lower()


def _as_prefix(prefix: str) -> str:
    steps = prefix.strip("/")
    if steps and not re.fullmatch(r"[\w~-][\w.~-]*(/[\w~-][\w.~-]*)*", steps, re.ASCII):
        raise ValueError("A prefix is a plain path, as in /muster")
    return steps and f"/{steps}"


def _fits_header(secret: SecretStr) -> SecretStr:
    if not (secret.get_secret_value().isascii() and secret.get_secret_value().isprintable()):
        raise ValueError("This has characters that no key or token has. Use ASCII, or paste it again")
    return secret


def signing_key(secret: SecretStr) -> bytes:
    """Decode a webhook's secret from the Standard Webhooks format. Its padding may be left out."""
    return base64.b64decode(secret.get_secret_value().strip().removeprefix("whsec_") + "==")


def _can_sign(secret: SecretStr) -> SecretStr:
    if not re.fullmatch(r"(whsec_)?([A-Za-z0-9+/]{4}){8,}([A-Za-z0-9+/]{2,3}=*)?", secret.get_secret_value().strip()):
        raise ValueError(
            "This is not whsec_ and 24 bytes or more in Base64. Run: echo whsec_$(openssl rand -base64 32)"
        )
    return secret


SigningSecret = Annotated[SecretStr, AfterValidator(_can_sign)]
AnyCase = Annotated[T, BeforeValidator(folded)]
Several = Annotated[list[T], NoDecode, BeforeValidator(_as_list)]
"""A list, which may also be text: JSON, or with commas."""
UserPath = Annotated[Path, AfterValidator(from_home)]
Origin = Annotated[str, AfterValidator(_as_origin)]
PathPrefix = Annotated[str, AfterValidator(_as_prefix)]
HeaderSecret = Annotated[SecretStr, AfterValidator(_fits_header)]


class Section(BaseModel):
    """The base class of the config's sections, in which an empty value means the default."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _as_people_write_it(cls, written: Any) -> Any:
        return without_empties(written)


class Token(Section):
    name: str = Field(min_length=1)
    """The caller. Tokens of one name are one caller."""
    role: AnyCase[Role] = Role.USER
    """The caller's role."""
    token: HeaderSecret
    """The bearer token."""


class User(Section):
    username: str = Field(min_length=1)
    """The caller's name."""
    role: AnyCase[Role] = Role.USER
    """The caller's role."""
    password_hash: SecretStr
    """From `muster hash-password`."""


class Jwt(Section):
    issuer: str = Field(min_length=1)
    """A token's `iss` must be exactly this."""
    audience: str = Field(min_length=1)
    """A token's `aud` must hold this."""
    audience_claim: str = Field("aud", min_length=1)
    """The claim that holds the audience. Cognito's access tokens have it in `client_id`."""
    jwks_url: HttpUrl
    """The issuer's public keys."""
    # No HS256: with that, anyone who has the public key could sign.
    algorithms: list[Literal["RS256", "RS384", "RS512", "ES256", "ES384", "ES512"]] = Field(
        ["RS256", "ES256"], min_length=1
    )
    """The accepted signing algorithms, among `RS256`, `RS384`, `RS512`, `ES256`, `ES384` and `ES512`."""
    role_claim: str | None = None
    """The claim that holds the caller's role or roles, with dots for a nested claim. The highest role applies."""
    roles: dict[str, AnyCase[Role]] = {}
    """Maps the issuer's role names to ours, as in `{muster-admins: admin}`. Only these then count. Default: our own
    names."""
    default_role: AnyCase[Role] | None = None
    """The role of a token that names none. Default: `readonly` if `role_claim` is set, or else `user`."""
    keys_seconds: PositiveFloat = 300
    """Seconds for which an issuer's keys are cached, and so for which a withdrawn one still works."""


class Auth(Section):
    tokens: list[Token] = []
    """Fixed bearer tokens, each with `name`, `token` and `role`. `muster token` makes others without a restart."""
    users: list[User] = []
    """For the login route, each with `username`, `password_hash` and `role`. A new role applies to existing logins, and
    a new password ends them."""
    jwt: Jwt | None = None
    """An outside login service, whose JWTs are accepted as bearer tokens."""
    passwordless_login: bool = False
    """Lets any username log in with no password, with the role `user`. Whoever reaches the server can then use your
    models, and take any other passwordless name."""
    login_days: PositiveFloat = 7
    """Days that a login lasts."""


class Limits(Section, TeamLimits):
    body_bytes: PositiveInt = 8 * 2**20
    """Bytes in a request's body. More is a 413."""
    body_bytes_at_once: PositiveInt | None = None
    """Bytes of JSON bodies that one process works on at once, not counting those under 64 KiB. The rest wait, and then
    get a 429. Default: 24 MiB, or three times `limits.body_bytes` if that is more."""
    file_bytes_per_caller: PositiveInt = 2**30
    """Bytes in all of one caller's files, artifacts included. An upload past that is a 413. A file counts as its size,
    its extracted text's size or 4 KiB, whichever is most."""
    turns: PositiveInt = 2000
    """Turns and runs in flight in one process, queued ones included. More is a 429. It also caps the agent calls that
    runs make at once, and the rest wait."""
    turns_per_caller: PositiveInt = 500
    """Turns and runs of one caller in flight in one process. More is a 429."""
    runs_per_caller: PositiveInt = 64
    """Runs of one caller that one process works on at once. The rest wait in a queue that is fair among callers."""
    provider_wait_seconds: NonNegativeFloat = 600
    """Seconds for which a run keeps retrying a model call while its provider fails, if the run already has finished
    work to lose."""
    runs: PositiveInt = 2000
    """Runs of `POST /run` at once. More is a 429."""
    requests: PositiveInt = 10_000
    """HTTP requests under way in one process, open streams included. More is a 429."""
    sessions_per_caller: PositiveInt = 100
    """Sessions of one caller. The least recently active is deleted."""
    session_seconds: NonNegativeFloat = 900
    """Seconds that a session may be idle. It is then deleted."""
    traces: PositiveInt = 10_000
    """Stored traces. The oldest are deleted, once a minute."""
    trace_days: PositiveFloat = 7
    """Days for which a trace is kept."""
    daily_tokens: PositiveInt | None = None
    """Tokens that one caller may spend in a day. It then gets a 429 until midnight UTC."""
    daily_cost: PositiveFloat | None = None
    """Cost that one caller may run up in a day, by the models' prices. It then gets a 429 until midnight UTC."""
    failed_logins: PositiveInt = 5
    """Failed logins for one name from one address. More is a 429."""
    reader_buffer_bytes: PositiveInt = 2**20
    """Bytes that a stream's reader may be behind, before it gets an error frame. Its largest frame is not counted, nor
    is `values`, which holds a whole thread."""
    reader_stall_seconds: PositiveFloat = 60
    """Seconds for which a client may read nothing of a stream, or go without sending the next 64 KiB of its request. It
    is then cut off, and its buffer is freed."""
    stream_after_seconds: PositiveFloat = 10
    """Seconds after which a turn that is still waiting opens its stream anyway. A later refusal is an error frame, not
    an HTTP status."""
    heartbeat_seconds: PositiveFloat = 10
    """Seconds between the comment lines that keep a stream open."""
    shutdown_grace_seconds: PositiveFloat = 30
    """Seconds for work to end after SIGTERM. A turn or a `POST /run` then fails, and a run is left to the next
    server."""
    lost_after_seconds: PositiveFloat = 6
    """Seconds without a heartbeat after which a process counts as lost. Its runs are then taken over, and the rest of
    its work is failed."""
    database_writers: PositiveInt | None = None
    """Connections on which one process writes to PostgreSQL at once. Default: 2 for a database that is near, and up to
    16 for a distant one, by the round trip that the process measures as it starts."""
    upstream_seconds: PositiveFloat = 30
    """Seconds for which a remote upstream may be silent, before a 502 or an error frame. Its heartbeats count, and
    DeerFlow's are 15 s apart."""
    upstream_reply_bytes: PositiveInt = 64 * 2**20
    """Bytes in one reply or frame of a remote upstream. A thread's whole state is one reply. More is a 502, or an error
    frame."""

    @property
    def check_seconds(self) -> float:
        """How often a process looks for work that has been cancelled or lost."""
        return self.lost_after_seconds / 4


class Retention(Section):
    """How long stored data is kept. None means forever."""

    run_days: PositiveFloat | None = None
    """Days for which a finished run is kept, with its events."""
    thread_days: PositiveFloat | None = None
    """Days for which a thread is kept after its last turn or notice through Muster, unless an unfinished run has it."""
    file_days: PositiveFloat | None = None
    """Days for which a file is kept after it was stored, and after the last run or turn in a conversation that has it.
    A conversation's files also go with the last of its runs and threads."""


class Logging(Section):
    format: AnyCase[Literal["text", "json"]] = "text"
    """`text`, or `json` for one object on each line, with `time`, `level`, `logger`, `message` and the text form's
    other fields."""
    level: AnyCase[Literal["debug", "info", "warning", "error"]] = "info"
    """`warning` and `error` keep only failures. `debug` adds the requests to `/health`, `/ready` and `/metrics` that
    went well."""
    prompts: bool = False
    """Adds the start of each turn's `prompt` and `answer`. Without it, only an `error` may quote them."""


class HistorySettings(Section):
    file: UserPath | None = None
    """`muster serve` and `muster mcp` add a JSON line here for each answered `POST /run`. It is never trimmed."""
    durable_runs: bool = False
    """Whether the runs of `/api/multi-agent/runs` are added too."""
    prompt_limit: NonNegativeInt | None = None
    """Characters to keep of each prompt. Default: all."""
    final_limit: NonNegativeInt | None = None
    """Characters to keep of each answer. Default: all."""


class Webhook(Section):
    name: str = Field(min_length=1)
    """What a run or a team calls it."""
    url: HttpUrl
    """Where events are posted."""
    secret: SigningSecret
    """`whsec_` and at least 24 random bytes in Base64, as from `echo whsec_$(openssl rand -base64 32)`."""


class UpstreamSettings(Section):
    kind: AnyCase[Literal["embedded", "deerflow", "langgraph"]] = "embedded"
    """`embedded`, `deerflow` or `langgraph`."""
    url: BaseUrl | None = None
    """The server's address, with no login in it."""
    auth: AnyCase[Literal["cookie", "bearer"]] = "cookie"
    """For DeerFlow: `cookie`, or `bearer` for a fork that takes tokens. That is tested only against a mock."""
    username: str | None = None
    """DeerFlow's service account."""
    password: SecretStr | None = None
    """That account's password."""
    login_role: AnyCase[Role] = Role.USER
    """The role of a caller who has a DeerFlow login."""
    grant_coordinator: bool = False
    """Lets such callers use the coordinator's strategies, which run on Muster's keys."""
    api_key: HeaderSecret | None = None
    """For LangGraph: sent as `x-api-key`."""
    token: HeaderSecret | None = None
    """For LangGraph: sent as a bearer token."""
    graph: str = Field("muster", min_length=1)
    """The name under which a LangGraph server loads Muster's graph."""


UPSTREAM_KEYS = {
    "embedded": {"kind"},
    "deerflow": {"kind", "url", "auth", "username", "password", "login_role", "grant_coordinator"},
    "langgraph": {"kind", "url", "api_key", "token", "graph"},
}


class Config(Section, BaseSettings):
    """What a file may hold. `MUSTER_*` variables override it, with `__` between levels."""

    model_config = SettingsConfigDict(env_prefix="MUSTER_", env_nested_delimiter="__", extra="ignore")

    language: AnyCase[Literal["zh", "en"]] = "zh"
    """The language of notices, briefings and status text: `zh` or `en`."""
    full_history: bool = False
    """Send each model its whole thread, with no summaries. The oldest messages are cut when the context window is
    full."""
    default_model: str | None = None
    """The model of an agent that names none. Default: the first whose key is set or not needed. On DeerFlow, its own
    default."""
    models: list[ModelConfig] = []
    """The models that agents can call. Default: those of the packaged config."""
    tool_servers: list[ToolServerConfig] = []
    """MCP servers, whose tools agents can be given."""
    agents: list[AgentConfig] = []
    """Agents that all callers share."""
    teams: list[NamedTeam] = []
    """Named teams."""
    webhooks: list[Webhook] = []
    """The receivers that are notified when a run ends or waits."""
    upstream: UpstreamSettings = UpstreamSettings()
    """What keeps threads and runs turns. Default: `{kind: embedded}`."""
    data_dir: UserPath = Field(default_factory=lambda: user_data_path("muster", appauthor=False))
    """The data folder. The `--data-dir` flag overrides it. Default: the system's folder for user data."""
    database_url: SecretStr | None = None
    """`sqlite:///FILE`, with SQLite 3.35 or later, or `postgresql://USER:PASSWORD@HOST:PORT/NAME`. `PGPASSWORD` can
    hold the password. Default: `muster.db` in the data folder."""
    jwt_secret: SecretStr | None = Field(default=None, min_length=32)
    """Signs tokens, and has at least 32 characters. Changing it ends all logins and the tokens from `muster token`.
    Default: generated once, and kept in the database."""
    encryption_key: SecretStr | None = Field(default=None, min_length=32)
    """At least 32 characters. It encrypts the keys and URLs of registered agents, and the DeerFlow tokens of running
    runs. Default: generated once, and kept in the data folder."""
    auth: Auth = Auth()
    """Who may call."""
    console: bool = True
    """Whether the console is served."""
    cors_origins: Several[Origin] = []
    """Origins whose pages may call the API. CORS is off until one is listed."""
    path_prefix: PathPrefix = ""
    """The path under which a proxy offers Muster, such as `/muster`."""
    trusted_proxies: Several[IPvAnyNetwork] = []
    """Addresses or networks whose `X-Forwarded-For` and `X-Forwarded-Proto` are believed."""
    coordinator: CoordinatorConfig = CoordinatorConfig()
    """The defaults of the coordinator's strategies."""
    history: HistorySettings = HistorySettings()
    """A file of finished runs."""
    retention: Retention = Retention()
    """When stored data expires."""
    logging: Logging = Logging()
    """The log's form and level."""
    limits: Limits = Limits()
    """Limits on sizes, concurrency, time and spending."""

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        assert isinstance(env_settings, EnvSettingsSource)
        # A shell that reads a file with Windows line ends leaves a carriage return on each value.
        trimmed = {name: (value or "").strip() for name, value in env_settings.env_vars.items()}
        env_settings.env_vars = {name: value for name, value in trimmed.items() if value}
        return env_settings, init_settings


class Settings(Config):
    """A checked config, with what came from flags and from the folders beside it."""

    file: Path = Path("config.yaml")
    is_packaged: bool = False
    """Whether the user has no config file, so that `file` is our own."""
    demo: bool = False
    team: list[AgentConfig] | None = None
    """The coordinator's agents, where a flag has put others in place of `agents`."""
    skills: dict[str, Skill] = {}
    """The skills, by their `name_key`."""
