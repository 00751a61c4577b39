"""One model call with no agent round it."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

from muster.blocking import run_blocking
from muster.cache import ResponseCache
from muster.messages import Message, Reply
from muster.models.client import shared_client
from muster.models.config import ModelConfig
from muster.models.failures import NoCompletion
from muster.models.model import CachedModel, Listener, Request
from muster.usage import Usage


def chat_completion(
    base_url: str,
    api_key: str | None,
    model: str,
    messages: Iterable[Mapping[str, Any]],
    temperature: float | None = None,
    max_tokens: int | None = None,
    timeout: float | None = 60.0,
    retries: int = 2,
    backoff: float = 0.5,
    response_format: Mapping[str, Any] | None = None,
    return_usage: bool = False,
    cache: ResponseCache | None = None,
) -> Any:
    """The model's text or, with `return_usage`, `{content, usage}`. Raises `ProviderError`.

    A JSON reply that holds neither a message nor an error is returned whole, as text.
    """
    sampling: dict[str, Any] = {"temperature": temperature, "max_tokens": max_tokens}
    connection: dict[str, Any] = {"base_url": base_url, "api_key": api_key}
    served = ModelConfig(
        name=model, timeout=timeout or math.inf, retries=retries, backoff=backoff, **connection, **sampling
    )
    request = Request(list(map(Message.from_chat, messages)), stream=False, response_format=response_format)
    reply = run_blocking(lambda: _complete(served, request, cache))
    if not return_usage:
        return reply.message.text
    reported = Usage() if reply.usage.estimated else reply.usage
    return {
        "content": reply.message.text,
        "usage": reported.counts() | ({"cache_hit": True} if reply.cached else {}),
    }


async def _complete(config: ModelConfig, request: Request, cache: ResponseCache | None) -> Reply:
    model = await (await shared_client()).model(config)
    try:
        return await (model if cache is None else CachedModel(model, cache)).complete(request, Listener())
    except NoCompletion as other:
        return Reply(Message.of("assistant", json.dumps(other.body, ensure_ascii=False)), other.usage)
