"""Tries a model's key on its server's list of models, which costs no tokens."""

import asyncio

from pydantic import BaseModel, ValidationError

from app.upstream.protocol import Finding
from muster.exceptions import ProviderError
from muster.models.config import ModelConfig
from muster.models.failures import TransientError, refusal
from muster.models.http import HttpResponse, NetworkError, Transport, read_up_to
from muster.models.providers import PROVIDERS

_MAX_SECONDS = 10
_MAX_BYTES = 8 * 2**20
_UNTRIED = "If calls to it fail, check its base_url and key."


class _Listed(BaseModel):
    id: str


class _Listing(BaseModel):
    data: list[_Listed] | None
    """Ollama's is null until a model has been pulled."""


async def probe(http: Transport, model: ModelConfig) -> Finding:
    """`FAIL` where calls to the model would fail, and `warn` where its server leaves that open."""
    try:
        key = model.key()
        if model.provider and PROVIDERS[model.provider].in_library:
            return Finding("ok", "model", f"Model {model.name!r} is set up, and untried. Add --call to try it")
        response, body = await _ask(http, model, key)
    except ProviderError as error:
        return Finding("FAIL", "model", str(error))
    if response.status < 300:
        return _read_listing(model, key, body)
    status = response.status
    refused = refusal(model, status, response.headers, body)
    if _holds_for_calls(status, refused):
        return Finding("FAIL", "model", str(refused))
    return Finding("warn", "model", f"Model {model.name!r} is untried: GET /models gave HTTP {status}. {_UNTRIED}")


async def _ask(http: Transport, model: ModelConfig, key: str) -> tuple[HttpResponse, bytes]:
    headers = {"authorization": f"Bearer {key}"} if key else {}
    headers |= model.extra_headers()
    seconds = min(model.timeout, _MAX_SECONDS)
    try:
        async with asyncio.timeout(seconds), http.request("GET", model.address("models"), headers) as response:
            return response, await read_up_to(response, _MAX_BYTES)
    except TimeoutError:
        fault = f"gave no answer in {seconds:g} s"
    except NetworkError as error:
        fault = f"cannot be reached ({type(error).__name__})"
    raise ProviderError(f"Model {model.name!r} {fault}. Check its base_url, and that its server is running.")


def _holds_for_calls(status: int, refused: ProviderError) -> bool:
    """Whether a chat call would be refused too, or only this route is missing, barred or busy."""
    said = str(refused).partition(f" answered HTTP {status}")[2].lower()
    if status in (401, 403):
        return "scope" not in said  # A restricted key may be allowed to chat, and not to list.
    if status == 400:
        return "key" in said  # Some servers refuse a wrong key this way.
    if status == 429:
        return not isinstance(refused, TransientError)  # The balance is empty.
    return 300 <= status < 400 or status in (402, 502, 503, 504)


def _read_listing(model: ModelConfig, key: str, body: bytes) -> Finding:
    try:
        listed = {_bare(entry.id) for entry in _Listing.model_validate_json(body).data or ()}
    except ValidationError:
        return Finding("warn", "model", f"Model {model.name!r} is untried: GET /models gave no list. {_UNTRIED}")
    answers = f"Model {model.name!r}: its server {'accepts the key' if key else 'answers without a key'}"
    if _bare(model.served_name) in listed:
        return Finding("ok", "model", answers)
    # Not a failure: many servers also answer to names that they do not list.
    return Finding("warn", "model", f"{answers}, but does not list {model.served_name!r}. Check that name.")


def _bare(name: str) -> str:
    """Without what Gemini and Ollama add to a name in their lists."""
    return name.removeprefix("models/").removesuffix(":latest")
