"""Who waits for whom, and what a reader can and cannot do to a turn."""

import asyncio
from dataclasses import replace

import httpx
import pytest

from tests.support import clock
from tests.support.client import LEADER, Team, eventually, read
from tests.support.scripted_model import Reply, chunk, ending, says

pytestmark = pytest.mark.databases

EARLY = {"stream_after_seconds": 0.05}


@pytest.mark.contract
async def test_turns_on_one_thread_queue_in_order_and_the_leader_waits_for_them_all(start, model):
    team = await (await start(limits=EARLY)).client().init("researcher", "writer")
    go = asyncio.Event()
    model.script(says("Done"), writer=[says("a1", after=go), says("a2"), says("a3")])
    responses = [await team.open("writer", task) for task in ("t1", "t2", "t3")]
    leading = await team.open(LEADER)
    await model.called("writer")
    assert len(model.calls) == 1
    go.set()
    assert (await read(leading)).status == []
    assert [(await read(response)).text for response in responses] == ["a1", "a2", "a3"]
    assert (await team.contents("writer"))[:6] == ["t1", "a1", "t2", "a2", "t3", "a3"]
    assert model.calls_of("leader")[0].results == ["a1", "a2", "a3"]


@pytest.mark.contract
async def test_a_leader_that_waits_for_its_team_does_not_hold_its_own_thread(start, model):
    team = await (await start(limits=EARLY)).client().init("writer")
    go = asyncio.Event()
    model.script(says("At once"), says("Afterwards"), writer=says("Text", after=go))
    await team.open("writer")
    waiting = await team.open(LEADER)
    assert (await team.turn(LEADER, wait_for_team=False)).text == "At once"
    assert "All tasks have finished" not in model.calls_of("leader")[0].text
    go.set()
    assert (await read(waiting)).text == "Afterwards"


@pytest.mark.contract
async def test_two_leaders_who_are_on_each_others_team_do_not_deadlock(team, model):
    model.script(*[says("Hi")] * 5, writer=[says("Hi")] * 5)
    turns = [team.turn(name, agent_type="leader") for name in (LEADER, "writer") * 5]
    assert [stream.status for stream in await asyncio.gather(*turns)] == [[]] * 10


async def test_waiting_does_not_count_against_a_turns_time(start, model):
    team = await (await start(limits=EARLY | {"turn_seconds": clock.LIMIT})).client().init("writer")
    gates = [asyncio.Event() for _ in range(5)]
    model.script(writer=[says("Text", after=gate) for gate in gates])
    responses = [await team.open("writer") for _ in gates]
    for number, (gate, response) in enumerate(zip(gates, responses, strict=True), 1):
        await model.called("writer", number)
        clock.advance(clock.LIMIT / 3)
        gate.set()
        assert (await read(response)).status


@pytest.mark.contract
async def test_a_disconnect_cancels_nothing(team, model):
    go = asyncio.Event()
    model.script(says("Done"), writer=says("Text", after=go))
    await (await team.open("writer")).aclose()
    await asyncio.sleep(0.05)
    go.set()
    await team.turn(LEADER)
    assert "Text" in model.calls_of("leader")[0].results


async def test_a_reader_that_falls_behind_is_told_so_and_the_turn_goes_on(start, model):
    roomy = {"max_reply_bytes": 2**26, "context_tokens": 10**8}
    team = await (await start(limits={"reader_buffer_bytes": 50_000}, on_model=roomy)).client().init("writer")
    pieces = [f"{number:08}" * 1000 for number in range(3000)]  # More than the sockets between us can hold.
    model.script(writer=Reply([*(chunk(content=piece) for piece in pieces), *ending()]))
    unread = await team.open("writer")
    [notice] = await eventually(lambda: team.notices(LEADER, "result"))
    assert notice.endswith("".join(pieces))
    late = await read(unread)
    assert late.error["error"] == "reader too slow"
    assert "".join(pieces).startswith(late.text)


async def test_a_reader_that_takes_nothing_is_disconnected_and_never_sees_a_clean_end(start, model, caplog):
    team = await (await start(limits={"reader_stall_seconds": clock.LIMIT})).client().init("writer")
    for _ in range(3):  # The `values` frame is then more than the sockets between us can hold.
        await team.client.write(team.threads["writer"], {"type": "human", "content": "x" * 7_000_000})
    model.script(writer=says("Text"))
    unread = await team.open("writer")
    await eventually(lambda: team.notices(LEADER, "result"))
    await clock.hurried(asyncio.sleep(2 * clock.LIMIT))
    with pytest.raises(httpx.RemoteProtocolError):
        await unread.aread()
    assert unread.num_bytes_downloaded < 21_000_000
    assert "Traceback" not in caplog.text


async def test_a_slow_provider_gets_its_stream_started_first(start, model):
    team = await (await start(limits=EARLY)).client().init("writer")
    go = asyncio.Event()
    model.script(writer=replace(says("Text"), before=go))
    response = await team.open("writer")
    go.set()
    assert (await read(response)).status == "子智能体writer完成Go.工作"


@pytest.mark.contract
async def test_past_a_limit_a_turn_is_refused_and_its_leader_told(start, model):
    gateway = await start(limits={"turns": 2, "turns_per_caller": 1})
    adas, bobs, roots = [await gateway.client(name).init("researcher", "writer") for name in ("ada", "bob", "root")]
    go = asyncio.Event()
    model.script(writer=[says("Text", after=go)] * 2, researcher=says("Facts"))
    running = [await adas.open("writer")]
    refused = await adas.open("researcher", "Dig")
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    assert "Dig" in (await adas.notices(LEADER, "failure"))[0]
    running.append(await bobs.open("writer"))
    assert (await roots.refusal("writer"))[0] == 429
    go.set()
    await asyncio.gather(*map(read, running))
    assert (await adas.turn("researcher")).text == "Facts"


@pytest.mark.contract
async def test_processes_that_share_a_database_queue_wait_and_cancel_across_each_other(start, model):
    limits = EARLY | {"lost_after_seconds": 2}
    here = await (await start(limits=limits)).client().init("writer")
    there = Team((await start(limits=limits)).client(), here.threads)
    model.script(says("Done"), writer=[says("Stuck", after=asyncio.Event()), says("Second")])
    stuck = await here.open("writer", "t1")
    queued, leading = await there.open("writer", "t2"), await there.open(LEADER)
    await asyncio.sleep(2.5)  # A turn that outlasts `lost_after_seconds` in a live process is not lost.
    assert len(model.calls) == 1
    assert (await there.client.post(stuck.headers["content-location"] + "/cancel?wait=true")).status_code == 204
    assert (await read(stuck)).error["error"] == "cancelled"
    assert ((await read(queued)).text, (await read(leading)).status) == ("Second", [])
    assert "Second" in model.calls_of("leader")[0].results
