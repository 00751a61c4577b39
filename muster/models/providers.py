"""What is known of each hosted provider, from its own documentation."""

import re
from dataclasses import dataclass
from typing import Any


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

_OPENAI_REASONING_MODEL = re.compile(r"o\d|gpt-[5-9]")


def adapt(body: dict[str, Any], provider: str | None, base_url: str) -> None:
    """Rewrite a request's body, in place, into what its provider accepts."""
    if body["model"] == "deepseek-chat" and base_url.removesuffix("/v1") == PROVIDERS["deepseek"].base_url:
        # DeepSeek retired this name. Its successor thinks unless told not to.
        body["model"] = "deepseek-flash"
        body["thinking"] = {"type": "disabled"}

    is_openai = provider == "openai" or base_url == PROVIDERS["openai"].base_url
    if is_openai and _OPENAI_REASONING_MODEL.match(body["model"]):
        # These refuse both fields. Other servers silently ignore `max_completion_tokens`, so only these get it.
        body.pop("temperature", None)
        if "max_tokens" in body:
            body["max_completion_tokens"] = body.pop("max_tokens")
