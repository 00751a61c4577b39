"""Answers that never end, to a server that has little memory to spare."""

import itertools
import json
import zlib

from aiohttp import web

from tests.support import bare_tool_server as bare
from tests.support.capped import capped
from tests.support.scripted_model import chunk, says
from tests.support.sites import site
from tests.support.teams import python
from tests.support.tools import results_in, uses, with_tools

LONG = "x" * 2**16
STREAM, JSON = {"content-type": "text/event-stream"}, {"content-type": "application/json"}
PACKED = {"content-encoding": "gzip"}
TOO_LONG = "more than 4194304 bytes"


def frames(delta):
    return (f"data: {json.dumps(chunk(**delta(str(number))))}\n\n".encode() for number in itertools.count())


def tool_calls(call):
    return frames(lambda number: {"tool_calls": [call(number)]})


def line():
    return itertools.repeat(LONG.encode())


def packed():
    """A gigabyte for each megabyte that is sent."""
    packer = zlib.compressobj(wbits=31)
    first, again = (packer.compress(b"x" * 2**20) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    return itertools.chain([first], itertools.repeat(again * 100))


ANSWERS = {
    "line": (200, STREAM, line),
    "content": (200, STREAM, lambda: frames(lambda _: {"content": LONG})),
    "reasoning": (200, STREAM, lambda: frames(lambda _: {"reasoning_content": LONG})),
    "tags": (200, STREAM, lambda: frames(lambda _: {"content": "<think></think>" * 5000})),
    "arguments": (200, STREAM, lambda: tool_calls(lambda _: {"id": "1", "function": {"arguments": LONG}})),
    "calls": (200, STREAM, lambda: tool_calls(lambda number: {"id": number})),
    "ids": (200, STREAM, lambda: tool_calls(lambda number: {"id": number + LONG * 8})),
    "names": (200, STREAM, lambda: tool_calls(lambda number: {"id": number, "function": {"name": LONG * 8}})),
    "extras": (200, STREAM, lambda: tool_calls(lambda number: {"id": number, "extra_content": LONG * 8})),
    "body": (200, JSON, line),
    "packed-line": (200, STREAM | PACKED, packed),
    "packed-body": (200, JSON | PACKED, packed),
    "error": (400, JSON, line),
}


async def endless(request):
    """As the first step of the path says. To a tool server's client, only for the tool `flood`."""
    asked = await request.json()
    if "jsonrpc" in asked and (asked.get("params") or {}).get("name") != "flood":
        return web.json_response(bare.answer(asked)) if "id" in asked else web.Response(status=202)
    status, headers, pieces = ANSWERS[request.path.split("/")[1]]
    response = web.StreamResponse(status=status, headers=headers)
    await response.prepare(request)
    try:
        for piece in pieces():
            await response.write(piece)
    except ConnectionError:
        return response


async def test_each_is_refused_with_its_cause_and_the_server_goes_on(configure, spawn, stack, model):
    url = await stack.enter_async_context(site(endless))
    served = {"kind": "openai", "api_key": "none", "retries": 0}
    agents = {name: served | {"base_url": f"{url}/{name}"} for name in ANSWERS}
    agents |= {
        f"http-{name}": {"kind": "http", "url": f"{url}/{name}", "timeout": 60} for name in ("body", "packed-body")
    }
    agents |= {name: python(f"[sys.{name}.write('x' * 9999) for _ in iter(int, 1)]") for name in ("stdout", "stderr")}
    causes = {"line": "4194304", "body": TOO_LONG, "error": TOO_LONG, "packed-body": "compressed"}
    servers = [{"name": name, "url": f"{url}/{name}"} for name in causes]
    servers.append(bare.BARE_SHOP | {"name": "stdio"})
    sections = with_tools(servers, clerk=[server["name"] for server in servers])
    sections["agents"] += [{"name": name} | entry for name, entry in agents.items()]
    configure(**sections)
    gateway = await spawn()
    ada = gateway.client()

    async def reply_of(agent):
        result = await ada.ok(
            "POST", "/run", {"type": "run", "prompt": "x", "strategy": "sequential", "order": [agent]}
        )
        return result["rounds"][0]["response"]

    async with capped(gateway.process.process.pid):
        for name in agents:
            assert ("HTTP 400" if name == "error" else TOO_LONG) in (await reply_of(name))["error"], name
        floods = uses(**{f"{server['name']}__flood": {} for server in servers})
        model.script(clerk=[floods, uses(stdio__ramble={"length": 2}, body__ramble={"length": 3}), says("Done")])
        assert await reply_of("clerk") == "Done"
    for cause, result in zip([*causes.values(), TOO_LONG], results_in(model.calls[1]), strict=True):
        assert cause in result
    assert results_in(model.calls[2]) == ["xx", "xxx"]
