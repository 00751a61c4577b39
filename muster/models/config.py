"""The config of a model: where it is served, and how to call it."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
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

from muster.exceptions import ProviderError
from muster.usage import Price, Usage


@dataclass(frozen=True)
class Provider:
    base_url: str
    key_variable: str
    default_model: str


PROVIDERS = {
    "deepseek": Provider("https://api.deepseek.com", "DEEPSEEK_API_KEY", "deepseek-chat"),
    "openai": Provider("https://api.openai.com/v1", "OPENAI_API_KEY", "gpt-4o-mini"),
    "glm": Provider("https://open.bigmodel.cn/api/paas/v4", "GLM_API_KEY", "glm-4-plus"),
}

MAX_REPLY_BYTES = 4 * 2**20

VARIABLE = re.compile(r"\$\{(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^}]*))?\}")
"""A reference to an environment variable in a config file."""


def _without_login(url: HttpUrl) -> HttpUrl:
    if url.username or url.password:
        raise ValueError("Leave the login out of the URL. Credentials have keys of their own")
    return url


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
    """`deepseek`, `glm` or `openai`. It gives the URL, and the key's variable, such as `DEEPSEEK_API_KEY`."""
    base_url: BaseUrl | None = None
    """The part before `/chat/completions`. Required without a provider."""
    api_key: SecretStr | None = None
    """Default: the provider's variable. With no provider and no key, none is sent."""
    retries: NonNegativeInt = 2
    """Extra tries of a model call that fails in passing."""
    backoff: NonNegativeFloat = 0.5
    """The longest wait before the first retry, in seconds. It doubles with each."""
    timeout: PositiveFloat = 120
    """Seconds to a model's first token and between tokens. Keep-alives do not count."""
    context_tokens: PositiveInt = 128_000
    """Tokens in a model's window, into which each call's history is fitted."""
    tool_calls: bool = True
    """With `false` the leader dispatches in text, and skills are given in full."""
    temperature: Temperature | None = None
    """Sent only when set."""
    max_tokens: PositiveInt | None = None
    """Sent only when set."""
    max_reply_bytes: PositiveInt = MAX_REPLY_BYTES
    """Bytes in a model's reply. A longer one fails."""
    extra_body: dict[str, JsonValue] = {}
    """Merged into each request. `null` removes a field, such as `stream_options`."""
    price: Price | None = None
    """For a million tokens: `input`, `output`, and optionally `cached_input`."""

    @field_validator("provider")
    @classmethod
    def _is_known(cls, provider: str | None) -> str | None:
        if provider is not None and provider.lower() not in PROVIDERS:
            raise ValueError(f"Unknown provider {provider!r}. Use {', '.join(PROVIDERS)}, or give a base_url alone")
        return provider and provider.lower()

    @model_validator(mode="after")
    def _has_address(self) -> "ModelConfig":
        if not (self.provider or self.base_url):
            raise ValueError(f"Give model {self.name!r} a provider ({', '.join(PROVIDERS)}) or a base_url")
        return self

    @property
    def url(self) -> str:
        return str(self.base_url or PROVIDERS[self.provider or ""].base_url).rstrip("/")

    def address(self, path: str) -> str:
        """Of `path` under `url`. A query, such as Azure's `api-version`, stays at the end."""
        base, mark, query = self.url.partition("?")
        return f"{base.rstrip('/')}/{path}{mark}{query}"

    def priced(self, usage: Usage) -> Usage:
        return replace(usage, model=self.name, cost=self.price.of(usage) if self.price else usage.cost)

    def unset_variable(self) -> str | None:
        """The environment variable that should hold this model's key and does not."""
        if self.api_key:
            unfilled = VARIABLE.search(self.api_key.get_secret_value())
            return unfilled["name"] if unfilled else None
        if self.provider and not self._key_in_environment():
            return PROVIDERS[self.provider].key_variable
        return None

    def key(self) -> str:
        """The key as it is now; empty for a server that needs none."""
        if variable := self.unset_variable():
            raise ProviderError(
                f"Model {self.name!r} has no key. Set {variable} in the environment or in .env, or give it an api_key."
            )
        key = self.api_key.get_secret_value().strip() if self.api_key else self._key_in_environment()
        if not (key.isascii() and key.isprintable()):
            raise ProviderError(f"The key of model {self.name!r} has characters that no key has. Paste it again.")
        return key

    def _key_in_environment(self) -> str:
        return os.environ.get(PROVIDERS[self.provider].key_variable, "").strip() if self.provider else ""


def choose_model(models: Sequence[ModelConfig], name: str | None) -> ModelConfig:
    """The one of that name. With none: the first that has its key, else the first. `LookupError` if there is none."""
    if name:
        return {model.name: model for model in models}[name]
    return next((model for model in models if not model.unset_variable()), models[0])
