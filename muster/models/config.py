"""The config of a model: where it is served, and how to call it."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    field_validator,
    model_validator,
)
from yarl import URL

from muster.exceptions import ConfigError, ProviderError
from muster.models import catalog
from muster.models.providers import NEEDS_RESPONSES, PROVIDERS, Provider, provider_named, served_by_openai
from muster.security import without_secrets
from muster.usage import Price, Usage
from muster.validation import split_commas

MAX_REPLY_BYTES = 4 * 2**20
_DEFAULT_WINDOW = 128_000
_NO_PROVIDER = Provider(needs_key=False)
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+\n[\t -~]*", re.ASCII)
_BARE_VARIABLE = re.compile(r"\$[A-Z_][A-Z0-9_]*")

VARIABLE = re.compile(r"\$\{(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^}]*))?\}")
"""A reference to an environment variable in a config file."""


def _without_login(url: HttpUrl) -> HttpUrl:
    if url.username or url.password:
        raise ValueError("Leave the login out of the URL. Credentials have keys of their own")
    return url


def _can_be_sent(headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
    for name, value in headers.items():
        if not _HEADER.fullmatch(f"{name}\n{value.get_secret_value().strip()}"):
            raise ValueError("A header is a name with no space or colon, and one line of ASCII. Paste it again")
    return headers


Headers = Annotated[dict[str, SecretStr], AfterValidator(_can_be_sent)]
BaseUrl = Annotated[HttpUrl, AfterValidator(_without_login)]
Temperature = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class ModelConfig(BaseModel):
    """One entry of the config's `models`."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, hide_input_in_errors=True)

    name: str = Field(min_length=1)
    """What callers send."""
    model: str | None = None
    """What the provider is sent. Default: `name`."""
    provider: str | None = None
    """Such as `openai`, `anthropic`, `google` or `deepseek`. It gives the URL and the key's variable."""
    api: Literal["chat", "responses"] | None = None
    """Which of OpenAI's two APIs to use. Default: the one that the model needs."""
    base_url: BaseUrl | None = None
    """In place of the provider's. Without a provider it is required, and is the part before `/chat/completions`."""
    api_key: SecretStr | None = None
    """Default: the provider's variable. With no provider and no key, none is sent."""
    headers: Headers = {}
    """Added to each request, and kept secret as the key is."""
    fallbacks: Annotated[list[str], BeforeValidator(split_commas)] = []
    """The names of other models, which are tried in order for a call that this one fails."""
    retries: NonNegativeInt = 2
    """Extra tries of a model call that fails in passing."""
    backoff: NonNegativeFloat = 0.5
    """The longest wait before the first retry, in seconds. It doubles with each."""
    timeout: PositiveFloat = 120
    """Seconds to a model's first token and between tokens. Keep-alives do not count."""
    context_tokens: PositiveInt | None = None
    """Tokens in a model's window, into which each call's history is fitted. Default: as listed, or else 128,000."""
    tool_calls: bool = True
    """With `false` the leader dispatches in text, and skills are given in full."""
    vision: bool | None = None
    """Whether it takes images. If not, it gets a note in place of each. Default: true at OpenAI, Azure, Anthropic and
    Google."""
    thinking: bool | Literal["minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    """`true`, `false`, or how hard the model thinks, from `minimal` to `max`. Sent only when set."""
    temperature: Temperature | None = None
    """Sent only when set."""
    max_tokens: PositiveInt | None = None
    """Sent only when set."""
    max_reply_bytes: PositiveInt = MAX_REPLY_BYTES
    """Bytes in a model's reply. A longer one fails."""
    extra_body: dict[str, JsonValue] = {}
    """Merged into each request. `null` removes a field, such as `stream_options`."""
    price: Price | None = None
    """For a million tokens: `input`, `output`, and optionally `cached_input` and `cache_write`. Default: as listed."""

    @field_validator("provider")
    @classmethod
    def _is_known(cls, provider: str | None) -> str | None:
        return None if provider is None else provider_named(provider)

    @model_validator(mode="after")
    def _has_address(self) -> "ModelConfig":
        if not (self.provider or self.base_url):
            raise ValueError(f"Give model {self.name!r} a provider, such as openai or anthropic, or a base_url")
        if self.api == "responses" and self._provider.in_library and self.provider != "azure":
            raise ValueError(f"`api: responses` does not go with the provider {self.provider}. Leave it out")
        return self

    @property
    def url(self) -> str:
        """Empty where only the provider library knows it."""
        return str(self.base_url or self._provider.base_url or "").rstrip("/")

    def address(self, path: str) -> str:
        """Of `path` under `url`. A query, such as Azure's `api-version`, stays at the end."""
        base, mark, query = self.url.partition("?")
        return f"{base.rstrip('/')}/{path}{mark}{query}"

    def is_at(self, provider: str) -> bool:
        """Whether that provider's own server is called."""
        return self.url.removesuffix("/v1") == str(PROVIDERS[provider].base_url).removesuffix("/v1")

    @property
    def served_name(self) -> str:
        """What the provider is sent. A name that it has retired stands for its successor."""
        name = self.model or self.name
        if name == "deepseek-chat" and self.is_at("deepseek"):
            return "deepseek-flash"
        return served_by_openai(name) if name.startswith("gpt-4o") and self.is_at("openai") else name

    @property
    def uses_responses(self) -> bool:
        if self.api or "reasoning_effort" in self.extra_body:  # That field is of chat completions.
            return self.api == "responses"
        return bool(NEEDS_RESPONSES.match(self.served_name)) and (self.provider == "azure" or self.is_at("openai"))

    @property
    def uses_library(self) -> bool:
        return self._provider.in_library or self.uses_responses

    @property
    def sees_images(self) -> bool:
        return self._is_multimodal if self.vision is None else self.vision

    @property
    def takes_schema_with_tools(self) -> bool:
        """Other servers hold the whole reply to the schema, so that the model can call no tool."""
        return self._is_multimodal

    @property
    def _is_multimodal(self) -> bool:
        """Whether its provider's current models all take images, and structured output beside tools."""
        return self.provider in ("azure", "anthropic", "google") or self.uses_responses or self.is_at("openai")

    @property
    def is_hosted(self) -> bool:
        """Whether the catalog may know it. A model on a local server has no list price, whatever its name."""
        return self._provider.in_library or self.url.startswith("https:")

    @property
    def window(self) -> int:
        return self.context_tokens or (listing.window if (listing := self._listing) else None) or _DEFAULT_WINDOW

    @property
    def rates(self) -> Price | None:
        """Its price in a form that can be stored. For a listed model that is its rate for a short prompt, now."""
        if self.price or not (listing := self._listing):
            return self.price
        return Price(input=listing.cost_of(Usage(1)) * 1e6, output=listing.cost_of(Usage(0, 1)) * 1e6)

    def priced(self, usage: Usage) -> Usage:
        if self.price:
            cost = self.price.of(usage)
        else:
            cost = listing.cost_of(usage) if (listing := self._listing) else usage.cost
        return replace(usage, model=self.name, cost=cost)

    def unset_variable(self) -> str | None:
        """The environment variable that should hold this model's key and does not."""
        if self.api_key:
            unfilled = VARIABLE.search(self.api_key.get_secret_value())
            return unfilled["name"] if unfilled else None
        if self._provider.needs_key and not self._key_in_environment():
            return self._provider.key_variables[0]
        return None

    def key(self) -> str:
        """The key as it is now; empty for a server that needs none."""
        if variable := self.unset_variable():
            raise ProviderError(f"Model {self.name!r} has no key. {how_to_set(variable)} Or give it an api_key.")
        key = self.api_key.get_secret_value().strip() if self.api_key else self._key_in_environment()
        if _BARE_VARIABLE.fullmatch(key):
            raise ProviderError(
                f"The key of model {self.name!r} is the name of a variable. Give that variable's value."
            )
        if not (key.isascii() and key.isprintable()):
            raise ProviderError(f"The key of model {self.name!r} has characters that no key has. Paste it again.")
        return key

    def extra_headers(self) -> dict[str, str]:
        return {name.lower(): value.get_secret_value().strip() for name, value in self.headers.items()}

    def without_secrets(self, error: str) -> str:
        key = self.api_key.get_secret_value().strip() if self.api_key else self._key_in_environment()
        values = [*self.extra_headers().values(), *(value for _, value in URL(self.url).query.items())]
        error = error.replace(key, "***") if key else error
        return without_secrets(error, *values, *(value.rpartition(" ")[2] for value in values))

    @property
    def _provider(self) -> Provider:
        return PROVIDERS[self.provider] if self.provider else _NO_PROVIDER

    @property
    def _listing(self) -> catalog.CatalogEntry | None:
        if not self.is_hosted:
            return None
        if self.provider and (self._provider.in_library or not self.base_url):
            return catalog.find_in_catalog(self.served_name, self.provider, None)
        return catalog.find_in_catalog(self.served_name, None, self.url)

    def _key_in_environment(self) -> str:
        return next(filter(None, (os.environ.get(name, "").strip() for name in self._provider.key_variables)), "")


def how_to_set(variable: str) -> str:
    """A process reads its environment and its `.env` only as it starts, and `docker compose restart` reads neither."""
    return f"Set {variable} in the environment or in .env, and start Muster again (with Compose: docker compose up -d)."


def choose_model(models: Sequence[ModelConfig], name: str | None) -> ModelConfig:
    """The one of that name. With none: the first that has its key, else the first. `LookupError` if there is none."""
    if name:
        return {model.name: model for model in models}[name]
    return next((model for model in models if not model.unset_variable()), models[0])


def fallbacks_of(model: ModelConfig, models: Sequence[ModelConfig]) -> list[ModelConfig]:
    """Return those that `model` names itself, and not theirs in turn. Raises `ConfigError`."""
    others = {each.name: each for each in models if each.name != model.name} if model.fallbacks else {}
    if unknown := [name for name in model.fallbacks if name not in others]:
        known = ", ".join(others) or "there is none"
        raise ConfigError(
            f"Model {model.name!r} has {unknown[0]!r} in its fallbacks. Use another of `models`: {known}."
        )
    return [others[name] for name in dict.fromkeys(model.fallbacks)]
