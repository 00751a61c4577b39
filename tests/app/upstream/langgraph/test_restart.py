"""A mock of Aegra as it answers after it was killed in the middle of a run."""

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.support.client import read

WHEN = {"created_at": "2026-01-01T00:00:00Z", "updated_at": "2026-01-01T00:00:00Z"}


async def test_a_run_that_is_called_running_and_has_no_events_is_given_up_and_cancelled(upstream, start, stack):
    cancelled = []

    async def answer(request):
        match request.method, request.path.rpartition("/")[2]:
            case "POST", "stream":
                return web.Response(
                    text='event: metadata\ndata: {"run_id": "dead"}\n\n', content_type="text/event-stream"
                )
            case "GET", "stream":
                return web.Response(text=": heartbeat\r\n\r\n", content_type="text/event-stream")
            case "GET", "dead":
                return web.json_response({"run_id": "dead", "status": "running"})
            case "POST", "cancel":
                cancelled.append(request.path)
            case "POST", "threads":
                return web.json_response(await request.json() | WHEN)
            case _, "runs" | "search":
                return web.json_response([])
        return web.json_response({"assistant_id": "a", "graph_id": "muster"})

    server = await stack.enter_async_context(RawTestServer(answer))
    upstream.settings = {"kind": "langgraph", "url": str(server.make_url("/"))}
    ada = (await start()).client()
    stream = await read(await ada.open_run(await ada.new_thread(), "writer", "Go."))
    assert (stream.error["error"], len(cancelled)) == ("interrupted", 1)
