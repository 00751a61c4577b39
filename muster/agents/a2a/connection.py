"""The way to an outside agent: to the configured origin alone, and with a limit on what comes back."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import cast

import httpx
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH

from muster.agents.kinds import AgentConfig
from muster.exceptions import AgentError
from muster.models.client import shared_client
from muster.models.config import MAX_REPLY_BYTES
from muster.models.http import HttpResponse, NetworkError
from muster.telemetry import trace_headers


@asynccontextmanager
async def connect(config: AgentConfig) -> AsyncIterator[Client]:
    """Read the agent's card, and give a client for it."""
    url = httpx.URL(str(config.url))
    headers = {name: value.get_secret_value() for name, value in config.headers.items()} | trace_headers()
    transport = _Transport(config.name, url)
    async with httpx.AsyncClient(transport=transport, headers=headers, timeout=None, trust_env=False) as http:
        folder, _, name = str(url).rpartition("/")
        base, path = (folder, name) if url.path.endswith(".json") else (str(url), AGENT_CARD_WELL_KNOWN_PATH)
        card = await A2ACardResolver(http, base, path).get_agent_card()
        settings = ClientConfig(httpx_client=http, supported_protocol_bindings=["JSONRPC", "HTTP+JSON"])
        # For version 0.3 it imports more of the SDK.
        yield await asyncio.to_thread(ClientFactory(settings).create, card)


class _Transport(httpx.AsyncBaseTransport):
    """Sends the SDK's requests on the process's own connections, which follow no redirect."""

    def __init__(self, agent: str, allowed: httpx.URL) -> None:
        self._agent, self._allowed = agent, allowed
        self._bytes_left = MAX_REPLY_BYTES

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url, allowed = request.url, self._allowed
        if (url.scheme, url.host, url.port) != (allowed.scheme, allowed.host, allowed.port):
            origin = f"{url.scheme}://{url.netloc.decode()}"[:200]
            raise AgentError(
                f"The card of agent {self._agent!r} points to {origin}, and Muster calls only what the config names. "
                "Correct the card, or make that address the agent's url."
            )
        headers = {name: value for name, value in request.headers.items() if name != "accept-encoding"}
        parts = self._exchange(request.method, str(url), headers, await request.aread() or None)
        response = await anext(parts)
        assert not isinstance(response, bytes)
        kind = response.headers.get("content-type", "").encode(errors="replace")
        return httpx.Response(response.status, headers=[(b"content-type", kind)], stream=_Body(parts))

    async def _exchange(
        self, method: str, url: str, headers: dict[str, str], body: bytes | None
    ) -> AsyncGenerator[HttpResponse | bytes]:
        """Give the response, and then each piece of its body."""
        try:
            async with (await shared_client()).http.request(method, url, headers, body) as response:
                if response.status >= 300 and "json" not in response.headers.get("content-type", ""):
                    raise AgentError(
                        f"Agent {self._agent!r} answered HTTP {response.status}. Check its url and headers."
                    )
                yield response
                while piece := await response.content.readany():
                    self._bytes_left -= len(piece)
                    if self._bytes_left < 0:
                        raise AgentError(f"Agent {self._agent!r} sent more than {MAX_REPLY_BYTES} bytes for one task.")
                    yield piece
        except NetworkError as error:
            raise ConnectionLost(f"Agent {self._agent!r} cannot be reached ({type(error).__name__}).") from None


class ConnectionLost(AgentError):
    """A request failed on its way. The agent's task may go on."""


class _Body(httpx.AsyncByteStream):
    def __init__(self, parts: AsyncGenerator[HttpResponse | bytes]) -> None:
        self._parts = parts

    def __aiter__(self) -> AsyncIterator[bytes]:
        return cast(AsyncIterator[bytes], self._parts)

    async def aclose(self) -> None:
        await self._parts.aclose()
