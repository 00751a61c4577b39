"""Every key of the config file."""

import re
import unicodedata
from pathlib import Path
from typing import Annotated, Literal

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
)
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from app.bodies import folded
from app.run_options import NamedTeam
from muster.agents.kinds import AgentConfig
from muster.agents.skills import Skill
from muster.config.team import CoordinatorConfig, TeamLimits
from muster.models.model import BaseUrl, Model
from muster.security import Role
from muster.tools.config import ToolServerConfig


def name_key(name: str) -> str:
    """The form in which the names of agents and skills are stored and compared."""
    return unicodedata.normalize("NFC", name).strip().lower()


def _as_origin(origin: str) -> str:
    if origin != "*" and "://" not in origin:
        raise ValueError("An origin has a scheme, as in http://localhost:3000")
    return origin.rstrip("/").lower()


def _as_prefix(prefix: str) -> str:
    steps = prefix.strip().strip("/")
    if steps and not re.fullmatch(r"[\w~-][\w.~-]*(/[\w~-][\w.~-]*)*", steps, re.ASCII):
        raise ValueError("A prefix is a plain path, as in /muster")
    return steps and f"/{steps}"


def _fits_header(secret: SecretStr) -> SecretStr:
    if not (secret.get_secret_value().isascii() and secret.get_secret_value().isprintable()):
        raise ValueError("This has characters that no key has. Paste it again")
    return secret


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True)


class Token(Section):
    name: str = Field(min_length=1)
    role: Role = Role.USER
    token: SecretStr = Field(min_length=1)


class User(Section):
    username: str = Field(min_length=1)
    role: Role = Role.USER
    password_hash: SecretStr


class Jwt(Section):
    issuer: str = Field(min_length=1)
    audience: str = Field(min_length=1)
    jwks_url: HttpUrl
    # No HS256: with that, anyone who has the public key could sign.
    algorithms: list[Literal["RS256", "RS384", "RS512", "ES256", "ES384", "ES512"]] = Field(
        ["RS256", "ES256"], min_length=1
    )
    role_claim: str | None = None
    roles: dict[str, Role] = {}
    default_role: Role | None = None
    keys_seconds: PositiveFloat = 300


class Auth(Section):
    tokens: list[Token] = []
    users: list[User] = []
    jwt: Jwt | None = None
    passwordless_login: bool = False
    login_days: PositiveFloat = 7


class Limits(Section, TeamLimits):
    body_bytes: PositiveInt = 8 * 2**20
    turns: PositiveInt = 2000
    turns_per_caller: PositiveInt = 500
    runs: PositiveInt = 2000
    requests: PositiveInt = 10_000
    sessions_per_caller: PositiveInt = 100
    session_seconds: NonNegativeFloat = 900
    traces: PositiveInt = 10_000
    trace_days: PositiveFloat = 7
    daily_tokens: PositiveInt | None = None
    daily_cost: PositiveFloat | None = None
    failed_logins: PositiveInt = 5
    reader_buffer_bytes: PositiveInt = 2**20
    reader_stall_seconds: PositiveFloat = 60
    stream_after_seconds: PositiveFloat = 10
    heartbeat_seconds: PositiveFloat = 10
    shutdown_grace_seconds: PositiveFloat = 30
    lost_after_seconds: PositiveFloat = 6
    upstream_seconds: PositiveFloat = 30
    upstream_reply_bytes: PositiveInt = 64 * 2**20

    @property
    def renewal_seconds(self) -> float:
        """How often a process shows that its work is attended."""
        return self.lost_after_seconds / 4


class Retention(Section):
    """None keeps them for good."""

    run_days: PositiveFloat | None = None
    thread_days: PositiveFloat | None = None


class Logging(Section):
    format: Annotated[Literal["text", "json"], BeforeValidator(folded)] = "text"
    level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(folded)] = "info"
    prompts: bool = False


class History(Section):
    file: Path | None = None
    prompt_limit: NonNegativeInt | None = None
    final_limit: NonNegativeInt | None = None


class UpstreamSettings(Section):
    kind: Literal["embedded", "deerflow", "langgraph"] = "embedded"
    url: BaseUrl | None = None
    auth: Literal["cookie", "bearer"] = "cookie"
    username: str | None = None
    password: SecretStr | None = None
    login_role: Role = Role.USER
    grant_coordinator: bool = False
    api_key: Annotated[SecretStr, AfterValidator(_fits_header)] | None = None
    token: Annotated[SecretStr, AfterValidator(_fits_header)] | None = None
    graph: str = Field("muster", min_length=1)


UPSTREAM_KEYS = {
    "embedded": {"kind"},
    "deerflow": {"kind", "url", "auth", "username", "password", "login_role", "grant_coordinator"},
    "langgraph": {"kind", "url", "api_key", "token", "graph"},
}


class Config(BaseSettings):
    """What a file may hold. `MUSTER_*` variables override it, with `__` between levels."""

    model_config = SettingsConfigDict(
        env_prefix="MUSTER_",
        env_nested_delimiter="__",
        env_ignore_empty=True,
        extra="ignore",
        frozen=True,
        coerce_numbers_to_str=True,
    )

    language: Literal["zh", "en"] = "zh"
    default_model: str | None = None
    models: list[Model] = []
    tool_servers: list[ToolServerConfig] = []
    agents: list[AgentConfig] = []
    teams: list[NamedTeam] = []
    upstream: UpstreamSettings = UpstreamSettings()
    data_dir: Path = Field(default_factory=lambda: user_data_path("muster", appauthor=False))
    database_url: SecretStr | None = None
    jwt_secret: SecretStr | None = Field(default=None, min_length=32)
    encryption_key: SecretStr | None = Field(default=None, min_length=32)
    auth: Auth = Auth()
    console: bool = True
    cors_origins: list[Annotated[str, AfterValidator(_as_origin)]] = []
    path_prefix: Annotated[str, AfterValidator(_as_prefix)] = ""
    trusted_proxies: list[IPvAnyNetwork] = []
    coordinator: CoordinatorConfig = CoordinatorConfig()
    history: History = History()
    retention: Retention = Retention()
    logging: Logging = Logging()
    limits: Limits = Limits()

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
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
    """By `name_key`."""
