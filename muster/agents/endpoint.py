"""The handler of an `http` agent."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from pydantic import HttpUrl

from muster import extras
from muster.exceptions import AgentError
from muster.models.client import shared_client
from muster.models.config import MAX_REPLY_BYTES
from muster.models.http import NetworkError, read_up_to
from muster.plain_json import as_json, read_json
from muster.telemetry import trace_headers


@dataclass(frozen=True, slots=True)
class Endpoint:
    """POSTs `{message}`, with `context` where there is some. No error names the URL, which may hold a secret."""

    agent: str
    url: HttpUrl = field(repr=False)
    timeout: float = 5
    send_context: bool = True

    async def __call__(self, message: object, context: list[dict[str, Any]] | None = None) -> Any:
        sent = {"message": message} | ({"context": context} if context and self.send_context else {})
        content, headers = as_json(sent), {"content-type": "application/json", **trace_headers()}
        http = (await shared_client()).http
        try:
            async with (
                asyncio.timeout(self.timeout),
                http.request("POST", str(self.url), headers, content) as response,
            ):
                if response.status >= 300:
                    raise AgentError(f"Agent {self.agent!r} answered HTTP {response.status}. Check its url.")
                body = await read_up_to(response, MAX_REPLY_BYTES)
        except NetworkError as error:
            raise AgentError(f"Agent {self.agent!r} cannot be reached ({type(error).__name__}).") from None
        except TimeoutError:
            raise AgentError(f"Agent {self.agent!r} hit its timeout of {self.timeout:g} s.") from None
        if len(body) > MAX_REPLY_BYTES:
            raise AgentError(f"Agent {self.agent!r} sent more than {MAX_REPLY_BYTES} bytes in one reply.")
        text = (await _text(body, response.headers.get("content-type", ""))).removeprefix("\ufeff")
        try:
            return read_json(text)
        except ValueError:
            return text


async def _text(body: bytes, content_type: str) -> str:
    httpx, headers = await extras.load("httpx"), {b"content-type": content_type.encode(errors="replace")}
    return str(httpx.Response(200, content=body, headers=headers).text)
