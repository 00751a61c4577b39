"""An MCP server of 2024 on no SDK: quick to start, and able to misbehave. As a program it speaks on standard I/O."""

import json
import os
import sys

BARE_SHOP = {"name": "shop", "command": sys.executable, "args": ["-S", __file__]}


def text(said):
    return {"content": [{"type": "text", "text": said}]}


def flood():
    while True:
        sys.stdout.write("x" * 2**16)


def leak():
    for stream in (sys.stdout, sys.stderr):
        print(f"\x1b[31mStarted with {os.environ['GIVEN']}", file=stream, flush=True)
    return text(f"Wrong key {os.environ['GIVEN']}") | {"isError": True}


TOOLS = {
    "stock": lambda item: text(f"{len(item) * 7} {item} in stock"),
    "ramble": lambda length: text("x" * length),
    "about": lambda **_: text(" ".join([str(os.getpid()), *os.environ])),
    "nothing": lambda: {"content": []},
    "data": lambda: {"content": [], "structuredContent": {"count": 7}},
    "half": lambda: text("Cut \ud83d"),
    "mute": lambda: {"content": [], "isError": True},
    "stall": lambda: None,
    "die": lambda: os._exit(1),
    "flood": flood,
    "leak": leak,
    "typed": lambda result: result,
}
TYPED = {
    "inputSchema": {
        "type": "object",
        "anyOf": [{"properties": {"result": {}}}, {"properties": {"tags": {"type": "array"}}}],
    },
    "outputSchema": {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]},
}


def listing(page, style):
    """An empty page, and then one of all the tools. In another style there is no last page."""
    padding, schema = " " * 2**18 * (style == "heavy"), {"type": "object"}
    tools = [{"name": name, "description": f"About {name}.{padding}", "inputSchema": schema} for name in TOOLS if page]
    tools = [tool | TYPED if tool["name"] == "typed" else tool for tool in tools]
    return {"tools": tools} | ({} if page and style == "paged" else {"nextCursor": str(page + 1)})


def answer(request, style="paged"):
    """None where there is none."""
    params, head = request.get("params") or {}, {"jsonrpc": "2.0", "id": request.get("id")}
    if "id" not in request:
        return None
    if request["method"] == "initialize":
        about = {"name": "bare", "version": "1"}
        result = {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}, "serverInfo": about}
    elif request["method"] == "tools/list":
        result = listing(int(params.get("cursor") or 0), style)
    elif params.get("name") in TOOLS:
        result = TOOLS[params["name"]](**params["arguments"])
    else:
        return head | {"error": {"code": -32601, "message": "No such thing"}}
    return result and head | {"result": result}


if __name__ == "__main__":
    for line in sys.stdin:
        if reply := answer(json.loads(line), *sys.argv[1:]):
            print(json.dumps(reply), flush=True)
