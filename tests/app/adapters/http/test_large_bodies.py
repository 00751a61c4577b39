"""Large bodies share a bounded room in memory, and give it back however their request ends."""

import asyncio
import codecs
import gc
import json
import tracemalloc
from urllib.parse import urlsplit

import pytest

from tests.support import clock
from tests.support.client import RUNS, eventually
from tests.support.scripted_model import says

THREADS, TURN = "/api/threads", "/api/multi-agent/run/stream"
LARGE = {"padding": "x" * 400_000}
ROOM = {"body_bytes_at_once": 1_000_000}
"""For one such body at a time."""
TEAMS = [{"name": "desk", "agent_names": ["writer"]}]


def asking(message):
    """A body for each way of starting a run."""
    said = [{"id": "m", "role": "user", "content": message}]
    sent = {"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": message}]}}
    return {
        f"{RUNS}?wait=true": {"team": "desk", "message": message},
        "/v1/chat/completions": {"model": "desk", "messages": said},
        "/v1/responses": {"model": "desk", "input": message},
        "/ag-ui/desk": {"threadId": "t", "runId": "r", "messages": said},
        "/a2a/desk": {"jsonrpc": "2.0", "id": 1, "method": "SendStreamingMessage", "params": sent},
        "/run": {"type": "run", "strategy": "broadcast", "prompt": message},
    }


async def fill_the_room(client, model):
    """Returns a function that ends the request which holds it."""
    model.script(writer=says("Done", after=(go_on := asyncio.Event())))
    holding = asyncio.create_task(client.run(**LARGE))
    await model.called("writer")

    async def leave():
        go_on.set()
        assert (await holding)["final"] == "Done"

    return leave


async def test_large_bodies_wait_their_turn_while_smaller_ones_pass(start, model, monkeypatch):
    monkeypatch.setattr("app.adapters.http.routing._MAX_BODIES_ON_DISK", 2)
    gateway = await start(specialists=["writer"], limits=ROOM)
    ada, bob = gateway.client(), gateway.client("bob")
    leave = await fill_the_room(ada, model)
    waiting = [asyncio.create_task(ada.new_thread(**LARGE)) for _ in range(5)]
    await ada.new_thread()
    await bob.new_thread(padding="x" * 200_000)
    assert not any(each.done() for each in waiting)
    await leave()
    assert len(set(await asyncio.gather(*waiting))) == 5


async def test_every_route_refuses_a_body_that_has_waited_too_long(start, model):
    ada = (
        await start(specialists=["writer"], teams=TEAMS, limits=ROOM | {"reader_stall_seconds": clock.LIMIT})
    ).client()
    leave = await fill_the_room(ada, model)
    bodies = asking("Why?") | {THREADS: {}, TURN: {}}
    posts = (ada.post(path, json=body | LARGE) for path, body in bodies.items())
    for answer in await clock.hurried(asyncio.gather(*posts)):
        assert (answer.status_code, answer.headers["retry-after"]) == (429, "5"), answer.url
        assert "limits.body_bytes_at_once" in answer.text
    await leave()
    await ada.new_thread(**LARGE)


async def test_senders_that_stall_hold_no_room(start):
    gateway = await start(limits=ROOM)
    head = f"POST {THREADS} HTTP/1.1\r\nauthorization: Bearer token-ada\r\ncontent-length: 900000\r\n\r\n"
    senders = [(await asyncio.open_connection("127.0.0.1", urlsplit(gateway.url).port))[1] for _ in range(5)]
    for sender in senders:
        sender.write(head.encode() + b" " * 899_000)
        await sender.drain()
    await gateway.client().new_thread(**LARGE)
    for sender in senders:
        sender.close()
        await sender.wait_closed()


async def test_a_body_past_the_whole_room_passes_alone_and_no_refusal_keeps_any(start):
    ada = (await start(limits={"body_bytes_at_once": 1, "body_bytes": 1_000_000})).client()
    metadata = {"numbers": " ".join(map(str, range(100_000)))}
    whole = codecs.BOM_UTF8 + json.dumps({"metadata": metadata}).encode() + b"\n"

    async def chunks(body):
        for at in range(0, len(body), 50_000):
            yield body[at : at + 50_000]

    invalid = json.dumps(LARGE | {"metadata": 1}).encode()
    for body, status in ((whole[:-9], 400), (invalid, 400), (b"[" + b"1," * 200_000, 413), (chunks(whole * 2), 413)):
        assert (await ada.post(THREADS, content=body)).status_code == status
    for body in (whole, chunks(whole)):
        assert (await ada.post(THREADS, content=body)).json()["metadata"] == metadata


@pytest.mark.parametrize("path", [f"{RUNS}?wait=true", "/v1/chat/completions", "/v1/responses", "/ag-ui/desk"])
async def test_a_request_that_waits_for_its_stored_run_holds_no_room(start, model, path):
    ada = (await start(teams=TEAMS, limits=ROOM)).client()
    model.script(says("The answer", after=(go_on := asyncio.Event())))
    waiting = asyncio.create_task(ada.post(path, json=asking("Why?")[path] | LARGE))
    await model.called("leader")
    await ada.new_thread(**LARGE)
    go_on.set()
    assert ((await waiting).status_code, "answer" in (await waiting).text) == (200, True)


async def test_a_stream_of_a2a_keeps_its_room_to_its_end(start, model):
    ada = (await start(teams=TEAMS, limits=ROOM | {"reader_stall_seconds": clock.LIMIT})).client()
    model.script(says("The answer", after=(go_on := asyncio.Event())))
    body = asking("Why?")["/a2a/desk"]
    body["params"]["metadata"] = LARGE
    stream = await ada.open("/a2a/desk", body)
    assert (await clock.hurried(ada.post(THREADS, json=LARGE))).status_code == 429
    go_on.set()
    assert b"The answer" in await stream.aread()
    await ada.new_thread(**LARGE)


async def test_a_refused_body_is_freed_without_the_garbage_collector(start):
    ada = (await start(teams=TEAMS)).client()
    text, threads = "x" * 4_000_000, (await ada.init("writer")).threads
    turn = {"agent_type": "special", "agent_name": "writer", "d_agent_thread_id": threads, "new_message": text}
    bodies = {path: json.dumps(body).encode() for path, body in (asking(text) | {TURN: turn}).items()}

    async def post_all():
        for path, body in bodies.items():
            assert "send its text as a file" in (await ada.post(path, content=body)).text, path

    async def is_freed():
        return tracemalloc.get_traced_memory()[0] < len(text)

    await post_all()  # The protocols' SDKs are imported now.
    gc.disable()
    tracemalloc.start()
    try:
        await post_all()
        await eventually(is_freed)
    finally:
        tracemalloc.stop()
        gc.enable()
