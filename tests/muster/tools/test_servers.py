"""What the protocol allows a tool server, and what it does not."""

import asyncio
import sys
from contextlib import aclosing

import pytest
from aiohttp import web

from muster.tools.config import ToolServerConfig
from muster.tools.server import ToolServer
from muster.tools.toolbox import ToolContext, ToolFailed
from tests.support import bare_tool_server as bare
from tests.support.client import eventually
from tests.support.sites import site

CONTEXT = ToolContext(None, "clerk", "run", {}, "key")


def program(*args):
    entry = {"command": sys.executable, "args": ["-S", bare.__file__, *args], "env": {"GIVEN": "canary-key"}}
    return aclosing(ToolServer(ToolServerConfig(name="bare", **entry)))


async def test_an_old_server_with_pages_and_results_that_hold_no_text():
    async with program() as server:
        assert [tool.name for tool in await server.tools(30)] == list(bare.TOOLS)
        results = [await server.call(name, {}, CONTEXT) for name in ("nothing", "data", "half")]
        assert results == ["", '{"count":7}', "Cut ?"]
        with pytest.raises(ToolFailed, match="The tool failed"):
            await server.call("mute", {}, CONTEXT)
        with pytest.raises(ToolFailed, match="gave no result: No such thing"):
            await server.call("unlisted", {}, CONTEXT)


@pytest.mark.parametrize(("listing", "cause"), [("endless", "100 pages"), ("heavy", "more than 4194304 bytes")])
async def test_an_endless_list_of_tools_is_refused(listing, cause):
    async with program(listing) as server:
        with pytest.raises(ToolFailed, match=cause):
            await server.tools(30)


async def test_what_a_program_prints_is_logged_without_its_secrets(caplog):
    async with program() as server:
        with pytest.raises(ToolFailed, match=r"Wrong key \*\*\*"):
            await server.call("leak", {}, CONTEXT)
        await eventually(lambda: asyncio.sleep(0, caplog.text.count(r"wrote: '\x1b[31mStarted with ***'") == 2))
    assert "canary" not in caplog.text


async def test_so_are_the_last_words_of_one_that_cannot_start(caplog):
    code = "import sys; sys.exit('Frame\\n' * 30 + 'The cause')"
    async with aclosing(
        ToolServer(ToolServerConfig(name="bare", command=sys.executable, args=["-Sc", code]))
    ) as server:
        with pytest.raises(ToolFailed, match="closed"):
            await server.tools(30)
    assert "wrote: 'The cause'" in caplog.text


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        ({"status": 401}, "HTTP 401. Check its headers"),
        ({"text": '{"key": "canary-header"', "content_type": "application/json"}, "Failed to parse"),
        ({"status": 307, "headers": {"location": "http://127.0.0.1:{port}/canary-query"}}, "not followed"),
    ],
)
async def test_a_server_on_http_says_why_it_failed_without_its_secrets(caplog, response, cause):
    async def elsewhere(request):
        return web.Response(status=500)

    async def respond(request):
        headers = {
            name: value.format(port=other.rpartition(":")[2]) for name, value in response.get("headers", {}).items()
        }
        return web.Response(**response | {"headers": headers})

    async with site(elsewhere) as other, site(respond) as url:
        config = ToolServerConfig(name="bare", url=f"{url}/?key=canary-query", headers={"key": "canary-header\n"})
        async with aclosing(ToolServer(config)) as server:
            with pytest.raises(ToolFailed, match=cause) as raised:
                await server.tools(30)
    assert "canary" not in f"{raised.value} {caplog.text}"
