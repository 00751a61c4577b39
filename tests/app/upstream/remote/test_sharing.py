"""A server that others use too, past Muster."""

import asyncio

import pytest

from tests.support.client import LEADER, Team, read
from tests.support.processes import run_muster
from tests.support.scripted_model import says
from tests.support.upstreams import SERVERS

pytestmark = pytest.mark.contract(*SERVERS)


async def test_an_agent_made_there_is_everyones_to_use_and_not_to_change(upstream, gateway, model):
    await upstream.make_agent("Scout")
    await gateway.client("ada").init("scout")
    root = gateway.client("root")
    listed = {agent["name"]: agent for agent in (await root.ok("GET", "/api/agents"))["agents"]}
    assert (listed["scout"]["shared"], listed["scout"]["description"]) == (True, "Duties of Scout.")
    assert not [name for name in listed if "muster" in name or name == LEADER]
    assert [(await root.request(method, "/api/agents/scout")).status_code for method in ("PUT", "DELETE")] == [403] * 2
    assert (await root.post("/api/agents", json={"name": "scout"})).status_code == 409


async def test_the_mirror_of_an_agent_is_made_on_first_use_and_is_nobody_elses(upstream, gateway, model):
    ada, bob = gateway.client("ada"), gateway.client("bob")
    team = await ada.init("writer")
    [leaders] = await upstream.mirrors()
    assert (await bob.get(f"/api/agents/{leaders}")).status_code == 404
    assert (await bob.open_run(await bob.new_thread(), leaders, "Hi")).status_code == 404
    model.script(writer=says("Text"))
    await team.turn("writer")
    assert len(await upstream.mirrors()) == 2
    await ada.ok("DELETE", f"/api/agents/{LEADER}")
    assert leaders not in await upstream.mirrors()


async def test_a_thread_made_there_is_no_callers_and_ownership_cannot_be_claimed(upstream, gateway):
    ada, bob, foreign = gateway.client("ada"), gateway.client("bob"), await upstream.make_thread()
    assert (await ada.get(f"/api/threads/{foreign}/state")).status_code == 404
    assert (await ada.post("/api/threads", json={"thread_id": foreign})).status_code == 404
    assert (await Team(ada, {LEADER: await ada.new_thread(), "writer": foreign}).refusal(LEADER))[0] == 404
    await ada.new_thread(metadata={"muster_owner": "token:bob"})
    assert await bob.ok("POST", "/api/threads/search") == []


async def test_a_run_begun_there_is_waited_for_and_loses_no_notice(upstream, team, model):
    await upstream.make_agent("scout")
    go = asyncio.Event()
    model.script(scout=says("Foreign", after=go), researcher=says("Facts"), writer=says("Text"))
    foreign = asyncio.create_task(upstream.run("scout", team.threads["writer"]))
    await model.called("scout")
    await team.turn("researcher")
    ours = asyncio.create_task(team.open("writer"))
    await asyncio.sleep(0.5)
    assert model.calls_of("writer") == []
    go.set()
    await foreign
    await read(await ours)
    assert all(model.calls_of("writer")[0].text.count(text) == 1 for text in ("Foreign", "交付内容为: Facts"))


async def test_by_its_last_frame_a_turns_notice_is_on_the_server(upstream, team, model):
    model.script(writer=says("Text"))
    await team.turn("writer")
    for member in (LEADER, "researcher"):
        assert (await upstream.messages(team.threads[member]))[-1]["content"].endswith("交付内容为: Text")


async def test_a_thread_deleted_there_is_not_found(upstream, team):
    await upstream.ok("DELETE", f"{upstream.prefix}/threads/{team.threads['writer']}")
    status, body = await team.refusal("writer")
    assert (status, body["error"]) == (404, "thread not found")


async def test_muster_ask_gives_the_answer_alone(configure, model):
    configure()
    model.script(says("The answer"))
    done = await run_muster("ask", "Why?", "--agents", "writer")
    assert (done.code, "Answer:\nThe answer\n" in done.stdout, "title" in done.stdout) == (0, True, False), done
