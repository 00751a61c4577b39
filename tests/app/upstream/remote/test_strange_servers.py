"""A server that sends without end, or sends what fits into no URL, header or column. A replay of DeerFlow plays it."""

import itertools
import json
import zlib
from contextlib import suppress
from urllib.parse import quote

import httpx
import pytest
from aiohttp import web

from tests.support import clock
from tests.support.capped import capped
from tests.support.client import LEADER
from tests.support.replay import PASSWORD, Replay

SSE = {"content-type": "text/event-stream"}
METADATA = b'event: metadata\ndata: {"run_id": "run-1"}\n\n'
NO_STEPS = ["..", ".", "a/b", "../../agents", "?x", "#x", "%2e%2e", "a b", "a\r\nx-forged: 1", "a\0", "é", "x" * 3000]


class Strange(Replay):
    def __init__(self):
        super().__init__("2026-08")
        self.instead = {}
        """Handlers, by how a path ends."""
        self.heads = []

    async def _answer(self, incoming):
        self.heads.append((incoming.raw_path, dict(incoming.headers)))
        handlers = (handler for ending, handler in self.instead.items() if incoming.path.endswith(ending))
        return await next(handlers, super()._answer)(incoming)

    def answers(self, *messages, run_id="run-1"):
        usual = {"type": "ai", "id": f"message-{len(self.heads)}", "additional_kwargs": {}}
        values = json.dumps({"messages": [usual | each for each in messages]})
        frames = f"event: metadata\ndata: {json.dumps({'run_id': run_id})}\n\nevent: values\ndata: {values}\n\n"
        self.router["get_state"].side_effect = lambda request, thread: httpx.Response(
            200, content=json.dumps({"values": {"messages": self.messages[thread]}})
        )
        self._runs.append((frames.encode(), "success", None))


@pytest.fixture
async def server(upstream, stack):
    served = await stack.enter_async_context(Strange().serving())
    upstream.settings = {"kind": "deerflow", "url": served.url, "username": "service", "password": PASSWORD}
    return served


def sends(pieces, status=200, headers=SSE):
    async def answer(request):
        response = web.StreamResponse(status=status, headers=headers)
        await response.prepare(request)
        with suppress(ConnectionError):
            for piece in pieces:
                await response.write(piece)
        return response

    return answer


def sends_raw(head, piece):
    async def answer(request):
        request.transport.write(head + piece * (2**20 // len(piece)))
        request.transport.close()
        return web.Response()

    return answer


def endless(piece, head=b""):
    return itertools.chain([head], itertools.repeat(piece * (2**18 // len(piece))))


def bomb():
    """Each piece of about 16 kB unpacks to 16 MB."""
    packer = zlib.compressobj(wbits=31)
    first, other = (packer.compress(b" " * 2**24) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    return itertools.chain([first], itertools.repeat(other * 16))


async def test_what_has_no_end_is_refused_within_a_cap_on_memory_and_time(server, configure, spawn):
    configure(limits={"upstream_reply_bytes": 2**21})
    gateway = await spawn()
    ada = gateway.client()
    team = await ada.init("writer")
    too_long, gzip = "in one piece", {"content-encoding": "gzip"}
    async with capped(gateway.process.process.pid, megabytes=128):
        for answer, cause in [
            (sends(endless(b"[")), too_long),
            (sends(endless(b"x"), 400), too_long),
            (sends(bomb(), headers=gzip), too_long),
            (sends([b"No gzip"], headers=gzip), "broke the connection off"),
            (sends([b"[" * 100_000]), "not its API's"),
            (sends([]), "not its API's"),
            (sends([], 307, {"location": f"{server.url}/elsewhere"}), "redirect"),
            (sends_raw(b"HTTP/1.1 200 OK\r\nx: ", b"x"), "did not answer in HTTP"),
            (sends_raw(b"HTTP/1.1 200 OK\r\n", b"x: y\r\n"), "did not answer in HTTP"),
        ]:
            server.instead = {"/models": answer}
            refusal = await ada.get("/api/models")
            assert (refusal.status_code, cause in refusal.text) == (502, True), refusal.text
        streams = [
            (endless(b"x", METADATA + b"data: "), too_long),
            (endless(b"data: x\n", METADATA), too_long),
            (endless(b"\n\n", METADATA), "8 times"),
            (endless(b"event: values\ndata: %b\n\n" % (b"1" * 2**17), METADATA), "8 times"),
        ]
        for pieces, cause in streams:
            server.instead = {"/runs/stream": sends(pieces)}
            response = await ada.open_run(team.threads["writer"], "writer", "Go.", stream_mode=["messages-tuple"])
            assert cause in (await response.aread()).decode().rpartition("event: error")[2]
    assert len(server.bodies("/cancel")) == len(streams)
    assert not [path for path, _ in server.heads if "elsewhere" in path]


@pytest.mark.parametrize("kind", ["deerflow", "langgraph"])
async def test_a_list_with_no_last_page_is_refused(server, upstream, start, monkeypatch, kind):
    monkeypatch.setattr("app.upstream.remote.server.MAX_LISTED", 300)
    if kind == "langgraph":
        upstream.settings = {"kind": kind, "url": server.url}
    ada = (await start()).client()
    for numbers, cause in (itertools.repeat(0), "the same page"), (itertools.count(), "more than 300"):

        async def page(request, numbers=numbers):
            times = dict.fromkeys(("created_at", "updated_at"), "2026-01-01T00:00:00Z")
            named = (dict.fromkeys(("thread_id", "assistant_id", "graph_id"), str(next(numbers))) for _ in range(100))
            return web.json_response([times | each for each in named])

        server.instead = {"/search": page}
        refusal = await (ada.get("/api/agents") if kind == "langgraph" else ada.post("/api/threads/search", json={}))
        assert (refusal.status_code, cause in refusal.text) == (502, True), refusal.text


async def test_no_name_id_or_token_changes_a_path_or_adds_a_header(server, start):
    gateway = await start()
    ada = gateway.client()
    team = await ada.init("writer")
    for text in NO_STEPS:
        step = quote(text, safe="").replace(".", "%2E")
        answers = [
            await ada.get(f"/api/threads/{step}"),
            await ada.delete(f"/api/agents/{step}"),
            await ada.post("/api/multi-agent/init", json={"agent_names": [text]}),
            await team.open("writer", d_agent_thread_id={"writer": text}),
        ]
        assert {answer.status_code for answer in answers} <= {400, 404, 405}, text
        server.answers({"content": "Text"}, run_id=text)
        status, body = await team.refusal("writer")
        assert (status, "fits into a URL" in body["detail"]) == (502, True)
    for token in ("a\r\nx-forged: 1", "a; forged=1"):
        server.instead = {"/login/local": sends([json.dumps({"access_token": token}).encode()])}
        login = await gateway.client(None).post("/api/v1/auth/login/username", json={"username": "a", "password": "b"})
        assert (login.status_code, "fits into a header" in login.text) == (502, True)
    for path, headers in server.heads:
        assert path.replace("/", "").replace("-", "").isalnum(), path
        assert "forged" not in str(headers)


@pytest.mark.databases
async def test_what_fits_no_column_costs_no_answer(server, start):
    ada = (await start(limits={"upstream_seconds": clock.LIMIT})).client()
    team = await ada.init("writer")
    oddities = [
        {"usage_metadata": {"input_tokens": 2**70}},
        {"usage_metadata": {"input_tokens": 2**63 - 1, "output_tokens": 1}},
        {"usage_metadata": {"input_tokens": "many", "output_tokens": None}},
        {"response_metadata": {"model_name": "a\0"}},
        {"response_metadata": {"model_name": "".join(map(str, range(9000)))}},
        {"id": "a\0", "content": [7, {"text": None}, "A\0B"]},
    ]
    for oddity in oddities:
        server.answers({"content": "A\0B"} | oddity)
        assert (await team.turn("writer")).status, oddity
    assert [notice[-3:] for notice in await team.notices(LEADER, "result")] == ["A\0B"] * len(oddities)
    assert (await ada.ok("GET", "/api/usage"))["total"]["calls"] == len(oddities)
    server.answers({"content": "Half \ud800"})
    assert (await clock.hurried(team.turn("writer"))).error["error"] == "upstream unreachable"
    assert len(await team.notices(LEADER, "failure")) == 1
