"""A scripted upstream, as a process of its own. A state write takes its time, and all else is instant.

It serves DeerFlow's routes under /api and a LangGraph server's at the root. A run streams as many tokens as its
message says.
"""

import argparse
import asyncio
import uuid
from collections import defaultdict
from typing import Any

import orjson
import uvloop
from aiohttp import web

_NOW = "2026-01-01T00:00:00+00:00"
_TOKEN = b"event: messages\ndata: %b\nid: 1\n\n" % orjson.dumps(
    [{"type": "AIMessageChunk", "content": "word", "id": "a"}, {"langgraph_node": "model", "rest": "x" * 900}]
)
"""As large as the real servers' are."""
_BATCH = 100
_THREADS: defaultdict[str, list[Any]] = defaultdict(list)


def _json(body: object, status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(body), status=status, content_type="application/json")


async def _run(request: web.BaseRequest, thread: list[Any]) -> web.StreamResponse:
    thread += (await request.json())["input"]["messages"]
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    await response.write(b'event: metadata\ndata: {"run_id": "r"}\n\n')
    for _ in range(int(thread[-1]["content"]) // _BATCH):
        await response.write(_TOKEN * _BATCH)
        await asyncio.sleep(0.001)
    thread.append({"type": "ai", "content": "The result.", "id": str(uuid.uuid4())})
    await response.write(b"event: values\ndata: %b\n\nevent: end\ndata: null\n\n" % orjson.dumps({"messages": thread}))
    return response


async def _answer(request: web.BaseRequest) -> web.StreamResponse:
    match request.method, *request.path.removeprefix("/api").strip("/").split("/"):
        case "GET", "threads", thread, "state":
            return _json({"values": {"messages": _THREADS[thread]}})
        case "POST", "threads", thread, "state":
            written = (await request.json())["values"]["messages"]
            await asyncio.sleep(flags.write_seconds)
            _THREADS[thread] = written if request.path.startswith("/api") else _THREADS[thread] + written
            return _json({})
        case ("GET", "threads", _, "runs") | ("POST", "assistants", "search"):
            return _json([])
        case "POST", "threads", thread, "runs", "stream":
            return await _run(request, _THREADS[thread])
        case "GET", "threads", _, "runs", run:
            return _json({"run_id": run, "status": "success"})
        case "POST", "threads" | "agents" | "assistants":
            return _json(await request.json() | {"created_at": _NOW, "updated_at": _NOW})
    return _json({"detail": "Agent not found"}, 404)


async def _serve() -> None:
    runner = web.ServerRunner(web.Server(_answer, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", flags.port, backlog=1024).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--write-seconds", type=float, default=0.05)
    flags = parser.parse_args()
    uvloop.run(_serve())
