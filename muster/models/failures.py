"""The ways a model call fails, which of them deserve another try, and when."""

import random
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import orjson

from muster.exceptions import ProviderError
from muster.models.config import ModelConfig
from muster.usage import Usage

MAX_WAIT_SECONDS = 8.0
NOT_A_COMPLETION = "Model {!r} sent something that is not a chat completion. Check its base_url."

# 520 to 524 are Cloudflare's for a server that fails it, and 529 is Anthropic's for overload.
_TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524, 529}
# An empty balance often comes as a 429, which no wait will mend. 1113 is GLM's code for it.
_EMPTY_BALANCE = re.compile(
    r"^1113$|insufficient[ _](quota|balance|credits|funds)|credit[ _]balance|billing_hard_limit|exceeded_current_quota",
    re.I | re.M,
)
_TOO_LONG = re.compile(
    r"context[ _](length|size|window)|maximum context|(prompt|input) is too long|reduce the length of the messages"
    r"|input token count.* exceeds|exceeds? (the )?max\w* (model )?length"
    r"|maximum prompt length|exceeded model token limit",
    re.I,
)
_NO_TOOLS = re.compile(
    r"(tools?|function[ _]call\w*)\b.*(not support|unsupported|requires (--|\w+ flag))"
    r"|not support.*tool|no endpoints.*tool use",
    re.I,
)
# One tool's schema, at fault, must not cost every agent on that model its tools.
_OF_ONE_TOOL = re.compile(r"schema|\bparameters\b|tools[.\[]\d", re.I)
_MAX_WRAPPINGS = 8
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


class RequestRefused(ProviderError):
    """The provider does not take this request, and might take a plainer one."""


class ToolsRefused(ProviderError):
    """The model takes no tools on this endpoint."""


class ContextOverflow(ProviderError):
    """The prompt is longer than the model's window."""

    @property
    def share_that_fits(self) -> float:
        """Of the prompt, by the two sizes that most providers name, and with a margin."""
        said = str(self).partition(": ")[2].replace(",", "")
        sizes = sorted({int(digits) for digits in re.findall(r"\b\d{3,8}\b", said)})
        return min(max(0.8 * sizes[-2] / sizes[-1], 0.1), 0.75) if sizes[1:] else 0.6


class ModelUnusable(ProviderError):
    """The key, the balance or the model's name is at fault, so the next call would fail too."""


def refusal(model: ModelConfig, status: int, headers: Mapping[str, str], body: object) -> ProviderError:
    """Return the error for an answer that is not a 2xx. `body` is its bytes, or its JSON."""
    error = _error_in(body)
    said = quote(error, model.without_secrets)
    message = f"Model {model.name!r} answered HTTP {status}" + (f": {said}." if said else ".")
    if lasting := _lasting(error, said, message, may_overflow=status != 429):
        return lasting
    if status in _TRANSIENT_STATUSES:
        return TransientError(f"{message} Try again later.", _retry_after(headers))
    if status in (400, 404) and "/v1/responses" in said:
        return ProviderError(f"{message} Set api: responses on it.")
    if status in (400, 404, 422) and _NO_TOOLS.search(said) and not _OF_ONE_TOOL.search(said):
        return ToolsRefused(f"{message} Set tool_calls: false on it.")
    if 300 <= status < 400:
        return ModelUnusable(f"{message} A key follows no redirect: set base_url to the final address.")
    return ModelUnusable(f"{message} {_REMEDIES[status]}") if status in _REMEDIES else RequestRefused(message)


def failure_in_reply(model: ModelConfig, error: object) -> ProviderError:
    """Return the error for one that a 200 holds."""
    said = quote(error, model.without_secrets)
    message = f"Model {model.name!r} failed: {said or 'no reason'}."
    return _lasting(error, said, message, may_overflow=True) or TransientError(message)


def quote(error: object, masked: Callable[[str], str]) -> str:
    """The first line of a provider's error, shortened, and `masked`, as providers like to echo a key."""
    return masked(_said(error)).strip().partition("\n")[0][:300].rstrip(".")


def _lasting(error: object, said: str, message: str, *, may_overflow: bool) -> ProviderError | None:
    codes = [str(error.get(key)) for key in ("code", "type")] if isinstance(error, dict) else []
    if _EMPTY_BALANCE.search(signs := "\n".join([*codes, said])):
        return ModelUnusable(f"{message} {_REMEDIES[402]}")
    return ContextOverflow(message) if may_overflow and _TOO_LONG.search(signs) else None


def _said(error: object, depth: int = 0) -> str:
    """A gateway wraps its provider's error in its own, sometimes as text that holds JSON."""
    if isinstance(error, str):
        inner = _error_in(error.encode(errors="replace")) if error.lstrip()[:1] in "{[" else None
        return (inner is not None and depth < _MAX_WRAPPINGS and _said(inner, depth + 1)) or error
    if depth >= _MAX_WRAPPINGS or not (error and isinstance(error, dict | list)):
        return ""
    if isinstance(error, list):
        return _said(error[0], depth + 1)
    raw = metadata.get("raw") if isinstance(metadata := error.get("metadata"), dict) else None
    causes = (raw, *(error.get(key) for key in ("message", "Message", "error", "detail", "msg")))
    said = next(filter(None, (_said(each, depth + 1) for each in causes)), "")
    place = ".".join(map(str, error["loc"])) if isinstance(error.get("loc"), list) else ""  # Of a validation error.
    return f"{said} ({place})" if said and place else said or str(error.get("code") or "")


def unreachable(model: ModelConfig, cause: BaseException) -> TransientError:
    """Name only the class of `cause`, whose text quotes the URL and what the server sent."""
    return TransientError(
        f"Model {model.name!r} cannot be reached ({type(cause).__name__}). "
        "Check its base_url, and that its server is running."
    )


def timed_out(model: ModelConfig) -> TransientError:
    return TransientError(
        f"Model {model.name!r} wrote nothing for {model.timeout:g} s. Try again, or raise its timeout."
    )


def wait_before_retry(error: TransientError, retries_made: int, backoff: float) -> float:
    """Seconds: full jitter under a doubling ceiling, raised to what the provider asked for."""
    jitter = random.uniform(0, min(backoff * 2**retries_made, MAX_WAIT_SECONDS))
    return min(max(jitter, error.retry_after), MAX_WAIT_SECONDS)


def _error_in(body: object) -> Any:
    try:
        parsed = orjson.loads(body) if isinstance(body, bytes) else body
    except orjson.JSONDecodeError:
        return None
    if isinstance(parsed, list) and parsed:  # Gemini wraps its error in a list.
        parsed = parsed[0]
    if not isinstance(parsed, dict):
        return None
    # Beside a message of its own, `error` is only the name of the status.
    return parsed if isinstance(parsed.get("error"), str) and parsed.get("message") else _inner(parsed)


def _inner(parsed: dict[str, Any]) -> Any:
    return parsed.get("error") or parsed.get("Error") or parsed.get("detail") or parsed


def _retry_after(headers: Mapping[str, str]) -> float:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError, OverflowError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return 0
