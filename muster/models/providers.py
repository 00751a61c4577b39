"""The providers that a config may name, and what is particular to each."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime


@dataclass(frozen=True, slots=True)
class Provider:
    key_variables: tuple[str, ...] = ()
    """The first is the one that a message asks for."""
    base_url: str | None = None
    """Of its chat completions, where our own client calls them."""
    default_model: str | None = None
    in_library: bool = False
    """Whether pydantic-ai calls it. That library then knows its address."""
    needs_key: bool = True


def _in_library(*key_variables: str, default_model: str | None = None, needs_key: bool = True) -> Provider:
    return Provider(key_variables, None, default_model, in_library=True, needs_key=needs_key)


# Spelt out, so that a config is checked without importing the library. A test holds this to the library's own list.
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
    """Return its key in `PROVIDERS`, or raise `ValueError`."""
    name = written.strip().lower().replace("_", "-")
    if (name := OTHER_NAMES.get(name, name)) not in PROVIDERS:
        raise ValueError(f"Unknown provider {written!r}. Give a base_url alone, or use one of: {', '.join(PROVIDERS)}")
    return name


def served_by_openai(model: str) -> str:
    """Return the name under which OpenAI serves that model today: its own, or its successor's once it is retired."""
    return _SUCCESSORS[model] if model in _SUCCESSORS and datetime.now(UTC).date() >= _OPENAI_SHUTDOWN else model
