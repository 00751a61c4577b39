"""The ways a model call fails, which of them deserve another try, and when."""

import random
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import orjson

from muster.exceptions import ProviderError
from muster.security import without_secrets
from muster.usage import Usage

MAX_WAIT_SECONDS = 8.0
NOT_A_COMPLETION = "Model {!r} sent something that is not a chat completion. Check its base_url."

# 520 to 524 are Cloudflare's for a server that fails it, and 529 is Anthropic's for overload.
_TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524, 529}
# GLM's and OpenAI's codes for an empty balance. Both come as a 429, which no wait will mend.
_EMPTY_BALANCE = {"1113", "insufficient_quota"}
_NO_TOOLS = re.compile(r"(tools?|function[ _]call\w*)\b.*(not support|unsupported|requires)|not support.*tool", re.I)
# One tool's schema, at fault, must not cost every agent on that model its tools.
_OF_ONE_TOOL = re.compile(r"schema|\bparameters\b|tools[.\[]\d", re.I)
_REMEDIES = {
    401: "Check its key.",
    402: "Check the account's balance.",
    403: "Check that its key may use this model.",
    404: "Check its base_url and model name.",
}


class TransientError(ProviderError):
    """A failure that a later try may not meet. `retry_after` is the seconds that the provider asks us to wait."""

    retry_now = True
    """False where a retry would repeat text that was already streamed, or is likely to be paid for in vain."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class EmptyReply(TransientError):
    retry_now = False


class NoCompletion(ProviderError):
    """A whole JSON object that holds neither a message nor an error."""

    def __init__(self, model: str, body: object, usage: Usage) -> None:
        super().__init__(NOT_A_COMPLETION.format(model))
        self.body = body
        self.usage = usage


class ToolsRefused(ProviderError):
    """The model takes no tools on this endpoint."""


def refusal(model: str, status: int, headers: Mapping[str, str], body: bytes, key: str) -> ProviderError:
    """The error for an answer that is not a 2xx."""
    error = _error_in(body)
    said = quote(error, key)
    message = f"Model {model!r} answered HTTP {status}" + (f": {said}." if said else ".")
    if isinstance(error, dict) and str(error.get("code")) in _EMPTY_BALANCE:
        return ProviderError(f"{message} {_REMEDIES[402]}")
    if status in _TRANSIENT_STATUSES:
        return TransientError(f"{message} Try again later.", _retry_after(headers))
    if status in (400, 404, 422) and _NO_TOOLS.search(said) and not _OF_ONE_TOOL.search(said):
        return ToolsRefused(f"{message} Set tool_calls: false on it.")
    if 300 <= status < 400:
        return ProviderError(f"{message} A key follows no redirect: set base_url to the final address.")
    return ProviderError(f"{message} {_REMEDIES.get(status, '')}".rstrip())


def quote(error: object, key: str) -> str:
    """The first line of a provider's error, shortened, and without the key that providers like to echo."""
    text = error.get("message") if isinstance(error, dict) else error
    if not isinstance(text, str):
        return ""
    return without_secrets(text.replace(key, "***") if key else text).strip().partition("\n")[0][:300].rstrip(".")


def wait_before_retry(error: TransientError, retries_made: int, backoff: float) -> float:
    """Seconds: full jitter under a doubling ceiling, raised to what the provider asked for."""
    jitter = random.uniform(0, min(backoff * 2**retries_made, MAX_WAIT_SECONDS))
    return min(max(jitter, error.retry_after), MAX_WAIT_SECONDS)


def _error_in(body: bytes) -> Any:
    try:
        parsed = orjson.loads(body)
    except orjson.JSONDecodeError:
        return None
    if isinstance(parsed, list) and parsed:  # Gemini wraps its error in a list.
        parsed = parsed[0]
    return (parsed.get("error") or parsed.get("detail") or parsed) if isinstance(parsed, dict) else None


def _retry_after(headers: Mapping[str, str]) -> float:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError, OverflowError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return 0
