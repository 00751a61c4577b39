"""What the protocol allows a tool server, and what it does not."""

import asyncio
import json
import sys
import uuid
from contextlib import aclosing

import pytest
from aiohttp import web

from muster.tools.config import ToolServerConfig
from muster.tools.server import ToolServer
from muster.tools.toolbox import Dialog, ToolContext, ToolFailed
from tests.support import bare_tool_server as bare
from tests.support.client import eventually
from tests.support.scripted_model import says
from tests.support.sites import site
from tests.support.tools import with_tools

CONTEXT = ToolContext(None, "clerk", "run", {}, "key")


async def called(server, name, arguments):
    return (await server.call(name, arguments, CONTEXT, Dialog())).text


def program(*args):
    entry = {"command": sys.executable, "args": ["-S", bare.__file__, *args], "env": {"GIVEN": "canary-key"}}
    return aclosing(ToolServer(ToolServerConfig(name="bare", **entry)))


async def test_an_old_server_with_pages_and_results_that_hold_no_text():
    async with program() as server:
        assert [tool.name for tool in await server.tools(30)] == list(bare.TOOLS)
        results = [await called(server, name, {}) for name in ("nothing", "data", "half")]
        assert results == ["", '{"count":7}', "Cut ?"]
        with pytest.raises(ToolFailed, match="The tool failed"):
            await called(server, "mute", {})
        with pytest.raises(ToolFailed, match="gave no result: No such thing"):
            await called(server, "unlisted", {})


@pytest.mark.parametrize(("listing", "cause"), [("endless", "100 pages"), ("heavy", "more than 4194304 bytes")])
async def test_an_endless_list_of_tools_is_refused(listing, cause):
    async with program(listing) as server:
        with pytest.raises(ToolFailed, match=cause):
            await server.tools(30)


async def test_what_a_program_prints_is_logged_without_its_secrets(caplog):
    async with program() as server:
        with pytest.raises(ToolFailed, match=r"Wrong key \*\*\*"):
            await called(server, "leak", {})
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


@pytest.mark.parametrize(
    ("result", "text"),
    [
        (bare.text("3 rows") | {"structuredContent": {"rows": [1, 2, 3]}}, '3 rows\n{"rows":[1,2,3]}'),
        (bare.text('{"n": 7}') | {"structuredContent": {"n": 7}}, '{"n": 7}'),
        (bare.text("Hi") | {"structuredContent": {"result": "Hi"}}, "Hi"),
        (bare.text("Only text"), "Only text"),
        ({"content": [], "structuredContent": {"n": "seven"}}, '{"n":"seven"}'),
        ({"content": "Not in a list"}, "Not in a list"),
        ({"content": [{"text": "No type"}]}, '{"text":"No type"}'),
        ({"answer": 42}, '{"answer":42}'),
    ],
)
async def test_what_a_tool_returns_reaches_the_model_whatever_its_server_promised(result, text):
    async with program() as server:
        await server.tools(30)
        assert await called(server, "typed", {"result": result}) == text


async def test_a_schema_is_offered_as_strict_servers_take_it(start, model):
    entry = {"name": "bare", "command": sys.executable, "args": ["-S", bare.__file__]}
    model.script(clerk=says("Done"))
    await (await (await start(**with_tools([entry], clerk=["bare"]))).client().init("clerk")).turn("clerk")
    schemas = {each["function"]["name"]: each["function"]["parameters"] for each in model.calls[0].body["tools"]}
    assert schemas["bare__nothing"] == {"type": "object", "properties": {}}
    assert schemas["bare__typed"] == {
        "type": "object",
        "properties": {"result": {}, "tags": {"type": "array", "items": {}}},
    }


async def test_a_server_that_has_restarted_and_answers_400_to_the_old_session_is_joined_again():
    sessions, made = [], []

    async def answer(request):
        if request.method != "POST":
            return web.Response(status=405)
        if (body := await request.json())["method"] == "initialize":
            sessions.append(uuid.uuid4().hex)
        elif request.headers.get("mcp-session-id") not in sessions:
            error = {"code": -32000, "message": "Bad Request: No valid session ID provided"}
            return web.json_response({"jsonrpc": "2.0", "error": error, "id": None}, status=400)
        made.extend([body["params"]["name"]] if body["method"] == "tools/call" else [])
        reply = bare.answer(body)
        return web.json_response(reply, headers={"mcp-session-id": sessions[-1]}) if reply else web.Response(status=202)

    async with site(answer) as url, aclosing(ToolServer(ToolServerConfig(name="web", url=url))) as server:
        for _ in range(2):
            assert len(await server.tools(30)) == len(bare.TOOLS)
            sessions.clear()
            assert await called(server, "data", {}) == '{"count":7}'
            sessions.clear()
    assert made == ["data"] * 2


async def test_a_server_on_the_older_sse_transport_works_and_is_joined_again():
    replies = asyncio.Queue()

    async def answer(request):
        if request.path == "/messages":
            if reply := bare.answer(await request.json()):
                replies.put_nowait(reply)
            return web.Response(status=202)
        if request.method != "GET":
            return web.Response(status=404, text="Cannot POST /sse")
        await (stream := web.StreamResponse(headers={"content-type": "text/event-stream"})).prepare(request)
        await stream.write(b"event: endpoint\ndata: /messages\n\n")
        while reply := await replies.get():
            await stream.write(f"event: message\ndata: {json.dumps(reply)}\n\n".encode())
        return stream

    async with site(answer) as url, aclosing(ToolServer(ToolServerConfig(name="old", url=url))) as server:
        for _ in range(2):
            assert len(await server.tools(30)) == len(bare.TOOLS)
            assert await called(server, "data", {}) == '{"count":7}'
            replies.put_nowait(None)


async def test_a_run_warns_of_tools_that_were_missing(start, model):
    model.script(clerk=says("I cannot look that up."))
    ada = (await start(**with_tools([{"name": "gone", "command": "/no/such/program"}], clerk=["gone"]))).client()
    [warning] = (await (await ada.start(strategy="broadcast")).outcome())["warnings"]
    assert warning.startswith("clerk lacked some of its tools. The tool server gone cannot be used")
