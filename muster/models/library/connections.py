"""Builds pydantic-ai's model for a config, on HTTP clients that follow no redirect and read nothing without a limit."""

import asyncio
import inspect
import logging
import os
from functools import partial
from typing import Any

import httpx
import httpx2
from cachetools import LRUCache
from pydantic_ai import models
from pydantic_ai.providers import infer_provider_class
from yarl import URL

from muster.exceptions import ProviderError
from muster.models.bounded import BoundedStream
from muster.models.config import PROVIDERS, ModelConfig, how_to_set
from muster.models.failures import ModelUnusable, quote
from muster.models.library.model import LibraryModel, Oversized, Redirected

_NO_TIMEOUT = 10**6
"""Seconds. Each call has a deadline of ours, and some SDKs read None as their own default."""
_PROFILE = {"openai_chat_streaming_requires_finish_reason": True}
"""The library would otherwise take a stream that has been cut off for a whole answer."""
_OPTIONS_BY_OTHER_NAMES = {"token": "api_key"}

# Below that level they log each request, with users' text and sometimes its headers.
for _name in ("anthropic", "botocore", "google_genai", "groq", "httpx", "httpx2", "mistralai", "openai"):
    logging.getLogger(_name).setLevel(logging.WARNING)


class Connections:
    def __init__(self) -> None:
        self._models: LRUCache[object, models.Model] = LRUCache(maxsize=256)
        self._clients: dict[tuple[bool, int], httpx2.AsyncClient | httpx.AsyncClient] = {}
        self._building = asyncio.Lock()

    async def model(self, config: ModelConfig, key: str) -> LibraryModel:
        identity = config.provider, config.served_name, config.url, config.uses_responses, config.max_reply_bytes, key
        if identity not in self._models:
            async with self._building:
                if identity not in self._models:
                    # In a thread, as it imports the provider's SDK and reads certificates.
                    self._models[identity] = await asyncio.to_thread(self._build, config, key)
        return LibraryModel(config, self._models[identity])

    async def aclose(self) -> None:
        for client in self._clients.values():
            await client.aclose()

    def _build(self, config: ModelConfig, key: str) -> models.Model:
        name = config.provider if config.provider and PROVIDERS[config.provider].in_library else "openai"
        kind = f"{name}-responses" if config.uses_responses else name
        try:
            provider_class = infer_provider_class(name)
            # OpenAI's SDK would otherwise send OPENAI_API_KEY to a server that was given no key.
            options = {"api_key": key or ("none" if name == "openai" else None), "base_url": config.url or None}
            options |= _azure_address(config) if name == "azure" else {}
            offered = options | {"http_client": self._client(config)}
            wanted = {
                each: _OPTIONS_BY_OTHER_NAMES.get(each, each) for each in inspect.signature(provider_class).parameters
            }
            provider = provider_class(**{each: offered[ours] for each, ours in wanted.items() if ours in offered})
            model_class: Any = type(models.infer_model(f"{kind}:{config.served_name}", lambda _: provider))
            model: models.Model = model_class(config.served_name, provider=provider, profile=_PROFILE)
            _import_the_rest(provider.client)
            return model
        except ImportError:
            raise ModelUnusable(
                f"Model {config.name!r} needs an SDK that is not installed. Install Muster with its extra: "
                "pip install '.[bedrock]'."
            ) from None
        except ProviderError:
            raise
        except Exception as error:
            remedy = " Set AWS_DEFAULT_REGION." if "region" in str(error) and name.startswith("bedrock") else ""
            raise ModelUnusable(
                f"Model {config.name!r} cannot be used: {quote(str(error), config.without_secrets)}.{remedy}"
            ) from None

    def _client(self, config: ModelConfig) -> httpx2.AsyncClient | httpx.AsyncClient:
        identity = is_groq, limit = config.provider == "groq", config.max_reply_bytes
        if identity not in self._clients:
            library: Any = httpx if is_groq else httpx2
            self._clients[identity] = library.AsyncClient(
                timeout=library.Timeout(_NO_TIMEOUT, connect=10),
                limits=library.Limits(max_connections=None, keepalive_expiry=30),
                event_hooks={"request": [_prepare], "response": [partial(_vet, limit)]},
            )
        return self._clients[identity]


def _azure_address(config: ModelConfig) -> dict[str, Any]:
    """Take a resource's address in any form that Azure's portal shows. Without an `api-version`, use the v1 API."""
    if not (written := config.url or os.environ.get("AZURE_OPENAI_ENDPOINT", "").strip()):
        raise ModelUnusable(
            f"Model {config.name!r} has no address. {how_to_set('AZURE_OPENAI_ENDPOINT')} Or give it a base_url."
        )
    resource = written.partition("?")[0].rstrip("/").removesuffix("/openai").partition("/openai/")[0]
    if (version := URL(written).query.get("api-version")) and version[:1].isdigit():
        return {"azure_endpoint": resource, "api_version": version}
    return {"azure_endpoint": resource if resource.endswith("/v1") else f"{resource}/openai/v1"}


def _import_the_rest(sdk: object) -> None:
    """The SDKs import each part of their API when it is first used, which would be on the event loop."""
    for part in ("beta.messages", "chat.completions", "responses", "aio.models"):
        found = sdk
        for name in part.split("."):
            found = getattr(found, name, None)


async def _prepare(request: httpx2.Request | httpx.Request) -> None:
    request.headers["accept-encoding"] = "identity"  # So that the limit on bytes is one on memory.
    request.headers.pop("cookie", None)  # One that a caller's request was given would go out on the next caller's.


async def _vet(limit: int, response: Any) -> None:
    if 300 <= response.status_code < 400:
        raise Redirected(response.status_code)
    if response.headers.get("content-encoding", "identity").lower() != "identity":
        raise Oversized
    by_event = "text/event-stream" in response.headers.get("content-type", "")
    response.stream = BoundedStream(response.stream, limit, Oversized, by_event=by_event)
