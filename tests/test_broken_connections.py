"""What a server sent before its connection broke reaches each of our readers, however busy that was at the time."""

import asyncio
from contextlib import aclosing
from unittest import mock

import httpx
import pytest
from aiohttp import web

from app.errors import UpstreamError
from app.settings import Limits
from app.upstream.remote.client import Api, ServerConnection, session_for
from muster.agents.a2a.task import ConnectionLost, _Transport
from tests.support.sites import site

FIRST, LAST = b"data: first\n\n", b"data: last\n\n"


@pytest.fixture
async def server():
    """Its URL, and a function that has it send its last frame and hang up."""
    go, has_hung_up = asyncio.Event(), asyncio.Event()

    async def answer(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(FIRST)
        await go.wait()
        await response.write(LAST)
        request.transport.close()
        has_hung_up.set()
        return response

    async def hang_up():
        go.set()
        await has_hung_up.wait()
        await asyncio.sleep(0.05)

    async with site(answer) as url:
        yield url, hang_up


async def test_a_remote_upstreams_last_frame_is_read(server):
    url, hang_up = server
    account, read = mock.Mock(headers=mock.AsyncMock(return_value={})), []

    async def read_all(api):
        async with api.stream("GET", ("stream",)) as stream:
            async for batch in stream.batches:
                read.extend(batch)
                await hang_up()

    async with await session_for(url) as session:
        with pytest.raises(UpstreamError, match="broke the connection off"):
            await read_all(Api(ServerConnection("DeerFlow", url, session, Limits()), account))
    assert read == [FIRST.strip(), LAST.strip()]


async def test_an_outside_agents_last_frame_is_read(server):
    url, hang_up = server
    response = await _Transport("outsider", httpx.URL(url)).handle_async_request(httpx.Request("GET", url))
    async with aclosing(response.aiter_raw()) as pieces:
        assert await anext(pieces) == FIRST
        await hang_up()
        assert await anext(pieces) == LAST
        with pytest.raises(ConnectionLost):
            await anext(pieces)
