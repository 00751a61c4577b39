"""A real server that is down, slow or hidden behind a web page, and a connection that breaks."""

import asyncio

import pytest

from tests.support import clock
from tests.support.client import LEADER, eventually, read
from tests.support.proxy import proxy_to
from tests.support.scripted_model import says
from tests.support.upstreams import SERVERS

pytestmark = pytest.mark.contract(*SERVERS)


@pytest.fixture
async def proxy(upstream, stack):
    proxy = await stack.enter_async_context(proxy_to(upstream.url))
    upstream.settings["url"] = proxy.url
    return proxy


async def notices_on_server(upstream, thread_id, text):
    """Reading a thread through Muster would itself deliver what waits for it."""
    return [message for message in await upstream.messages(thread_id) if text in message["content"]]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("down", "takes no connection"), ("silent", "silent for"), (200, "in HTML"), (502, "HTTP 502 in HTML")],
)
async def test_a_fault_is_a_502_with_its_cause_and_the_notice_comes_when_it_is_over(
    proxy, start, upstream, fault, cause
):
    ada = (await start(limits={"upstream_seconds": clock.LIMIT, "stream_after_seconds": 600})).client()
    team = await ada.init("writer")
    await proxy.fail(fault)
    tries = asyncio.gather(
        team.refusal("writer", "Draft"),
        ada.post("/api/multi-agent/init", json={"agent_names": ["writer"]}),
        ada.get("/ready"),
    )
    (status, body), init, ready = await clock.hurried(tries)
    assert (status, init.status_code, ready.status_code) == (502, 502, 503)
    for error in (body, init.json(), ready.json()):
        assert (error["error"], cause in error["detail"]) == ("upstream unreachable", True), error
        assert not any(private in error["detail"] for private in ("/", "127.0.0.1", "nginx"))
    await proxy.fail(None)
    await eventually(lambda: notices_on_server(upstream, team.threads[LEADER], "Draft"))
    assert len(await team.notices(LEADER, "failure")) == 1


@pytest.mark.parametrize("ends_meanwhile", [True, False])
async def test_a_broken_stream_is_joined_again_with_nothing_lost_or_doubled(proxy, team, model, ends_meanwhile):
    go = asyncio.Event()
    model.script(writer=says("FirstLater", after=go))
    reading = asyncio.create_task(read(await team.open("writer")))
    await model.called("writer")
    await eventually(lambda: asyncio.sleep(0, b"First" in proxy.received))
    await proxy.fail("down")
    if ends_meanwhile:
        go.set()
        await asyncio.sleep(0.5)
    await proxy.fail(None)
    await eventually(lambda: asyncio.sleep(0, b"last-event-id" in proxy.sent))
    go.set()
    stream = await reading
    assert (stream.text, stream.status) == ("FirstLater", "子智能体writer完成Go.工作")
    assert len(await team.notices(LEADER, "result")) == 1


async def test_a_server_lost_in_mid_turn_is_one_error_frame_and_its_run_is_ended_later(proxy, start, model):
    team = await (await start(limits={"upstream_seconds": clock.LIMIT})).client().init("writer")
    model.script(writer=[says("HalfHalf", after=asyncio.Event()), says("Better")])
    response = await team.open("writer", "Draft")
    orphan = await model.called("writer")
    await proxy.fail("down")
    assert (await clock.hurried(read(response))).error["error"] == "upstream unreachable"
    await proxy.fail(None)
    assert (await team.turn("writer")).text == "Better"
    assert orphan.abandoned.is_set()
    assert len(await team.notices(LEADER, "failure")) == 1


async def test_a_run_that_is_cancelled_before_its_takeover_is_stopped_upstream(start, spawn, model):
    survivor = await start(limits={"lost_after_seconds": 2})
    doomed = await spawn()
    model.script(says("HalfHalf", after=asyncio.Event()))
    run = await doomed.client().start("writer")
    await run.until("turn.delta")
    await doomed.stop()
    run.client = survivor.client()
    assert (await run.cancel())["status"] == "cancelled"
    await asyncio.wait_for(model.calls[0].abandoned.wait(), 30)


async def test_a_state_write_that_is_refused_does_not_arrive_later(proxy, ada):
    thread = await ada.new_thread()
    await proxy.fail("down")
    assert (await ada.write(thread, {"type": "human", "content": "Once"})).status_code == 502
    await proxy.fail(None)
    assert await ada.messages(thread) == []


async def test_notices_outlast_a_restart_of_the_gateway(proxy, configure, spawn, upstream):
    configure()
    first = await spawn()
    team = await first.client().init("writer")
    await proxy.fail("down")
    assert (await team.refusal("writer", "Draft"))[0] == 502
    first.process.process.terminate()
    assert await first.process.process.wait() == 0
    await proxy.fail(None)
    await spawn()
    assert len(await eventually(lambda: notices_on_server(upstream, team.threads[LEADER], "Draft"))) == 1


async def test_no_token_of_ours_goes_upstream(proxy, start, model):
    gateway = await start(auth={"passwordless_login": True, "tokens": [{"name": "ada", "token": "token-ada"}]})
    login = await gateway.client(None).ok("POST", "/api/v1/auth/login/username", {"username": "visitor"})
    ours = login["access_token"]
    model.script(writer=[says("Text")] * 2)
    for token in ("token-ada", ours):
        await (await gateway.client(token=token).init("writer")).turn("writer")
    for token in ("token-mistyped", ours[:-2], ours + "xx", ours[3:]):
        assert (await gateway.client(token=token).get("/api/agents")).status_code == 401
    assert b"runs/stream" in proxy.sent
    assert not [token for token in ("token-ada", "token-mistyped", ours[3:-2]) if token.encode() in proxy.sent]
