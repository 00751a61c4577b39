"""The config of a model, the providers that it may name, and the prices and windows of hosted models.

Prices and windows come from the installed copy of genai-prices.
"""

import asyncio
import importlib
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Literal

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
from muster.security import without_secrets
from muster.usage import Price, Usage
from muster.validation import split_commas

if TYPE_CHECKING:
    from genai_prices import types

_CATALOG_PROVIDER_IDS = {
    "bedrock": "aws",
    "bedrock-mantle": "aws",
    "glm": "zhipuai",
    "google-cloud": "google",
    "xai": "x-ai",
}
_CATALOG_MODULE = "genai_prices.data"

MAX_REPLY_BYTES = 4 * 2**20
_DEFAULT_WINDOW = 128_000
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+\n[\t -~]*", re.ASCII)
_BARE_VARIABLE = re.compile(r"\$[A-Z_][A-Z0-9_]*")

VARIABLE = re.compile(r"\$\{(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^}]*))?\}")
"""A reference to an environment variable in a config file."""


@dataclass(frozen=True, slots=True)
class Provider:
    """How to reach a model provider, and where to find its key."""

    key_variables: tuple[str, ...] = ()
    """The environment variables that may hold the key. Error messages name the first."""
    base_url: str | None = None
    """The base URL of its chat-completions API, if Muster's own client calls it."""
    default_model: str | None = None
    in_library: bool = False
    """Whether it is called through pydantic-ai, which then knows its address."""
    needs_key: bool = True


def _in_library(*key_variables: str, default_model: str | None = None, needs_key: bool = True) -> Provider:
    return Provider(key_variables, None, default_model, in_library=True, needs_key=needs_key)


# Listed here so that a config can be checked without importing pydantic-ai. A test compares this with its list.
PROVIDERS = {
    "deepseek": Provider(("DEEPSEEK_API_KEY",), "https://api.deepseek.com", "deepseek-chat"),
    "openai": Provider(("OPENAI_API_KEY",), "https://api.openai.com/v1", "gpt-4o-mini"),
    "glm": Provider(("GLM_API_KEY",), "https://open.bigmodel.cn/api/paas/v4", "glm-4-plus"),
    "ollama": Provider(("OLLAMA_API_KEY",), "http://127.0.0.1:11434/v1", needs_key=False),
    "vllm": Provider(("VLLM_API_KEY",), "http://127.0.0.1:8000/v1", needs_key=False),
    "litellm": Provider(("LITELLM_API_KEY",), "http://127.0.0.1:4000/v1", needs_key=False),
    # The library would need another SDK for each of these.
    "cohere": Provider(("CO_API_KEY",), "https://api.cohere.ai/compatibility/v1"),
    "huggingface": Provider(("HF_TOKEN",), "https://router.huggingface.co/v1"),
    "xai": Provider(("XAI_API_KEY",), "https://api.x.ai/v1"),
    "anthropic": _in_library("ANTHROPIC_API_KEY", default_model="claude-sonnet-5-6"),
    "google": _in_library("GOOGLE_API_KEY", "GEMINI_API_KEY", default_model="gemini-3.8-flash"),
    "azure": _in_library("AZURE_OPENAI_API_KEY"),
    # Without a key, these use their cloud's own credentials.
    "bedrock": _in_library("AWS_BEARER_TOKEN_BEDROCK", needs_key=False),
    "bedrock-mantle": _in_library("AWS_BEARER_TOKEN_BEDROCK", needs_key=False),
    "google-cloud": _in_library(needs_key=False),
    "alibaba": _in_library("ALIBABA_API_KEY", "DASHSCOPE_API_KEY"),
    "cloudflare": _in_library("CLOUDFLARE_API_TOKEN", "CLOUDFLARE_API_KEY"),
    "github-copilot": _in_library("GITHUB_COPILOT_API_KEY", "GITHUB_COPILOT_API_TOKEN", "COPILOT_GITHUB_TOKEN"),
    "heroku": _in_library("HEROKU_INFERENCE_KEY"),
    "snowflake": _in_library("SNOWFLAKE_TOKEN"),
    "vercel": _in_library("VERCEL_AI_GATEWAY_API_KEY", "VERCEL_OIDC_TOKEN"),
} | {
    name: _in_library(f"{name.upper()}_API_KEY")
    for name in (
        *("cerebras", "crusoe", "fireworks", "groq", "meta", "mistral", "moonshotai", "nebius", "openrouter"),
        *("otari", "ovhcloud", "sambanova", "stav", "together", "zai"),
    )
}
OTHER_NAMES = {"gemini": "google", "claude": "anthropic", "azure-openai": "azure", "vertex": "google-cloud"}

NEEDS_RESPONSES = re.compile(r"gpt-(5\.[4-9]|[6-9])|(gpt-5|o\d).*-(pro|codex|deep-research)|codex-")
"""OpenAI's models that chat completions serve not at all, or only without tools while they reason."""

_OPENAI_SHUTDOWN = date(2027, 1, 14)
_SUCCESSORS = {"gpt-4o": "gpt-6.1-terra", "gpt-4o-mini": "gpt-6-luna"}


def provider_named(written: str) -> str:
    """Return the key in `PROVIDERS` for a provider's name or alias. Raises `ValueError`."""
    name = written.strip().lower().replace("_", "-")
    if (name := OTHER_NAMES.get(name, name)) not in PROVIDERS:
        raise ValueError(f"Unknown provider {written!r}. Give a base_url alone, or use one of: {', '.join(PROVIDERS)}")
    return name


def served_by_openai(model: str) -> str:
    """Return the name under which OpenAI serves that model today: its own, or its successor's once it is retired."""
    return _SUCCESSORS[model] if model in _SUCCESSORS and datetime.now(UTC).date() >= _OPENAI_SHUTDOWN else model


@dataclass(frozen=True, slots=True)
class CatalogEntry:
    """A hosted model's prices and window, from genai-prices."""

    provider: "types.Provider"
    model: "types.ModelInfo"

    @property
    def window(self) -> int | None:
        return self.model.context_window

    def cost_of(self, usage: Usage) -> float:
        """Return the cost in US dollars, at the rates for this hour and for a prompt of this length."""
        from genai_prices import Usage as Counted

        counted = Counted(
            input_tokens=usage.prompt_tokens,
            cache_read_tokens=usage.cached_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            output_tokens=usage.total_tokens - usage.prompt_tokens,
        )
        return float(self.model.calc_price(counted, self.provider).total_price)


async def load_catalog() -> None:
    """Import the catalog off the event loop, so that `find_in_catalog` does not block it."""
    if _CATALOG_MODULE not in sys.modules:
        await asyncio.to_thread(importlib.import_module, _CATALOG_MODULE)


@lru_cache(maxsize=256)
def find_in_catalog(model: str, provider: str | None, url: str | None) -> CatalogEntry | None:
    """Look a model up by its provider or, without one, by its server's address."""
    from genai_prices.data_snapshot import get_snapshot

    try:
        return CatalogEntry(
            *get_snapshot().find_provider_model(model, None, _CATALOG_PROVIDER_IDS.get(provider or "", provider), url)
        )
    except LookupError:
        return None


_NO_PROVIDER = Provider(needs_key=False)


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
    """The name by which agents and requests choose this model."""
    model: str | None = None
    """The model's name at the provider. Default: `name`."""
    provider: str | None = None
    """Such as `openai`, `anthropic`, `google` or `deepseek`. It sets the default URL, and the environment variable that
    holds the key."""
    api: Literal["chat", "responses"] | None = None
    """Which of OpenAI's APIs to use: `chat` or `responses`. Default: the one that the model needs."""
    base_url: BaseUrl | None = None
    """Replaces the provider's URL. Without a provider it is required, and is the part before `/chat/completions`."""
    api_key: SecretStr | None = None
    """The API key. With no provider and no key, none is sent. Default: the provider's environment variable."""
    headers: Headers = {}
    """Added to each request, and kept secret as the key is."""
    fallbacks: Annotated[list[str], BeforeValidator(split_commas)] = []
    """The names of other models, which are tried in order for a call that this one fails."""
    retries: NonNegativeInt = 2
    """How many times a model call is retried after a transient failure."""
    backoff: NonNegativeFloat = 0.5
    """The longest wait before the first retry, in seconds. It doubles with each retry."""
    timeout: PositiveFloat = 120
    """Seconds to a model's first token and between tokens. Keep-alives do not count."""
    context_tokens: PositiveInt | None = None
    """Tokens in a model's window, into which each call's history is fitted. Default: from genai-prices, or else
    128,000."""
    tool_calls: bool = True
    """Whether the model can call tools. If not, a leader writes its plan as text, and skills go into the prompt
    whole."""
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
    """The price of a million tokens: `input`, `output`, and optionally `cached_input` and `cache_write`. Default: from
    genai-prices."""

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
        """The base URL. Empty if only pydantic-ai knows it."""
        return str(self.base_url or self._provider.base_url or "").rstrip("/")

    def address(self, path: str) -> str:
        """Return the URL of `path` under `url`. A query, such as Azure's `api-version`, stays at the end."""
        base, mark, query = self.url.partition("?")
        return f"{base.rstrip('/')}/{path}{mark}{query}"

    def is_at(self, provider: str) -> bool:
        """Return whether this model is called on that provider's own server."""
        return self.url.removesuffix("/v1") == str(PROVIDERS[provider].base_url).removesuffix("/v1")

    @property
    def served_name(self) -> str:
        """The model name that the provider is sent. A retired name is replaced by its successor."""
        name = self.model or self.name
        if name == "deepseek-chat" and self.is_at("deepseek"):
            return "deepseek-flash"
        return served_by_openai(name) if name.startswith("gpt-4o") and self.is_at("openai") else name

    @property
    def uses_responses(self) -> bool:
        if self.api or "reasoning_effort" in self.extra_body:  # That field belongs to chat completions.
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
        """Whether a schema can be sent with tools. Some servers apply it to the whole reply, ruling out tool calls."""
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
        """The price, in a form that can be stored. For a listed model, this is the current rate for a short prompt."""
        if self.price or not (listing := self._listing):
            return self.price
        return Price(input=listing.cost_of(Usage(1)) * 1e6, output=listing.cost_of(Usage(0, 1)) * 1e6)

    def priced(self, usage: Usage) -> Usage:
        """Return `usage` with this model's name, and with its cost if the model has a price."""
        if self.price:
            cost = self.price.of(usage)
        else:
            cost = listing.cost_of(usage) if (listing := self._listing) else usage.cost
        return replace(usage, model=self.name, cost=cost)

    def unset_variable(self) -> str | None:
        """Return the name of the environment variable that should hold this model's key but is unset, or None."""
        if self.api_key:
            unfilled = VARIABLE.search(self.api_key.get_secret_value())
            return unfilled["name"] if unfilled else None
        if self._provider.needs_key and not self._key_in_environment():
            return self._provider.key_variables[0]
        return None

    def key(self) -> str:
        """Return the current key, which is empty if the server needs none. Raises `ProviderError` if it is unusable."""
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
    def _listing(self) -> CatalogEntry | None:
        if not self.is_hosted:
            return None
        if self.provider and (self._provider.in_library or not self.base_url):
            return find_in_catalog(self.served_name, self.provider, None)
        return find_in_catalog(self.served_name, None, self.url)

    def _key_in_environment(self) -> str:
        return next(filter(None, (os.environ.get(name, "").strip() for name in self._provider.key_variables)), "")


def how_to_set(variable: str) -> str:
    """Return advice on setting a variable.

    Muster reads its environment and `.env` only at start, and `docker compose restart` reloads neither.
    """
    return f"Set {variable} in the environment or in .env, and start Muster again (with Compose: docker compose up -d)."


def choose_model(models: Sequence[ModelConfig], name: str | None) -> ModelConfig:
    """Return the named model or, with no name, the first that has its key, or else the first of all.

    Raises `LookupError` if there is no such model.
    """
    if name:
        return {model.name: model for model in models}[name]
    return next((model for model in models if not model.unset_variable()), models[0])


def fallbacks_of(model: ModelConfig, models: Sequence[ModelConfig]) -> list[ModelConfig]:
    """Return the fallbacks that `model` names, without their own fallbacks. Raises `ConfigError`."""
    others = {each.name: each for each in models if each.name != model.name} if model.fallbacks else {}
    if unknown := [name for name in model.fallbacks if name not in others]:
        known = ", ".join(others) or "there is none"
        raise ConfigError(
            f"Model {model.name!r} has {unknown[0]!r} in its fallbacks. Use another of `models`: {known}."
        )
    return [others[name] for name in dict.fromkeys(model.fallbacks)]
