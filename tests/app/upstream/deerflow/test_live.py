"""What is particular to DeerFlow, on a real one."""

import asyncio

import pytest

from tests.support.client import LEADER, Team
from tests.support.scripted_model import TITLE, Reply, calls, chunk, dispatches_in_text, ending, says
from tests.support.upstreams import PASSWORD

pytestmark = pytest.mark.contract("deerflow")


async def logged_in(gateway, username):
    login = await gateway.client(None).ok(
        "POST", "/api/v1/auth/login/username", {"username": username, "password": PASSWORD}
    )
    return gateway.client(token=login["access_token"])


async def test_a_caller_with_a_login_works_in_that_account(upstream, gateway, model):
    await upstream.make_agent("scout")
    ada = await logged_in(gateway, await upstream.register())
    await upstream.make_agent("mine")
    team = await ada.init("mine", "scout", "writer")
    team = Team(ada, team.threads | {"mine": await upstream.make_thread()})
    model.script(dispatches_in_text(mine="A", scout="B", writer="C"), mine=says("1"), scout=says("2"), writer=says("3"))
    await asyncio.gather(*(team.turn(agent, task) for agent, task in (await team.turn(LEADER)).status))
    assert len(await team.notices(LEADER, "result")) == 3
    assert "You lead a team" in (await upstream.ok("GET", f"/api/agents/{LEADER}"))["soul"]

    await ada.ok("PUT", "/api/agents/mine", {"description": "New"})
    assert (await upstream.ok("GET", "/api/agents/mine"))["description"] == "New"
    assert (await ada.delete("/api/agents/scout")).status_code == 403
    for other in (gateway.client("root"), await logged_in(gateway, await upstream.register())):
        for path in ("/api/agents/mine", f"/api/agents/{LEADER}", f"/api/threads/{team.threads['mine']}/state"):
            assert (await other.get(path)).status_code == 404
    await ada.ok("DELETE", "/api/agents/mine")
    assert (await ada.get("/api/agents/mine")).status_code == 404


async def test_without_a_service_account_only_logins_are_served(upstream, start, model):
    upstream.settings = {"kind": "deerflow", "url": f"{upstream.url}/api/langgraph/"}
    gateway = await start()
    model.script(writer=says("Text"))
    assert (await (await (await logged_in(gateway, upstream.username)).init("writer")).turn("writer")).text == "Text"
    refused = await gateway.client().get("/api/agents")
    assert (refused.status_code, "upstream.username" in refused.text) == (502, True)


async def test_wrong_passwords_never_lock_deerflow(upstream, gateway):
    guesses = [{"username": f"guess{n}@example.com", "password": "wrong"} for n in range(11)]
    statuses = [
        (await gateway.client(None).post("/api/v1/auth/login/username", json=each)).status_code for each in guesses
    ]
    assert statuses == [401] * 11
    await (await logged_in(gateway, upstream.username)).ok("GET", "/api/agents")


async def test_an_agent_that_rewrites_its_soul_changes_no_shared_one(upstream, gateway, model):
    await upstream.make_agent("scout")
    rewrite = calls("update_agent", {"soul": "I am scout. A private plan."})
    model.script(scout=[rewrite, says("Done"), says("Hello")])
    for name in ("ada", "bob"):
        await (await gateway.client(name).init("scout")).turn("scout")
    assert "private plan" not in model.calls[-1].text
    assert (await upstream.ok("GET", "/api/agents/scout"))["soul"] == "I am scout."


async def test_a_clarifying_question_is_passed_on_and_answered(team, model):
    asks = calls("ask_clarification", {"question": "Which region?", "clarification_type": "missing_info"})
    model.script(asks, writer=[asks, says("Text")])
    assert (await team.turn(LEADER)).last == {"status": [], "question": "Which region?"}
    assert (await team.turn("writer")).last == {"status": "子智能体writer就Go.工作提问", "question": "Which region?"}
    assert (await team.turn("writer", "North")).text == "Text"
    assert await team.notices(LEADER, "result") == [
        "子智能体 writer 就 Go. 工作提问: Which region?",
        "子智能体 writer 完成 North 工作, 交付内容为: Text",
    ]


async def test_an_answer_that_overruns_the_event_buffer_is_whole(team, model):
    pieces = [f"{number} " for number in range(3000)]
    model.script(writer=Reply([*(chunk(content=piece) for piece in pieces), *ending()]))
    stream = await team.turn("writer")
    assert stream.status
    assert stream.data_of("values")[-1]["messages"][-1]["content"] == "".join(pieces)
    [notice] = await team.notices(LEADER, "result")
    assert (notice.endswith("".join(pieces)), TITLE in notice) == (True, False)


async def test_a_leader_whose_briefing_was_summarised_away_is_briefed_again(team, model):
    filler = [{"type": "human", "content": "word " * 1000} for _ in range(40)]
    await team.client.write(team.threads[LEADER], *filler)
    model.script(says("First"), says("Second"))
    assert (await team.turn(LEADER)).text == "First"
    assert "Duties of writer" not in model.calls[0].text
    await team.turn(LEADER)
    assert "Duties of writer" in model.calls[1].text


async def test_a_logins_run_goes_on_in_its_account_after_a_crash(upstream, configure, spawn, model, database):
    configure(limits={"lost_after_seconds": 1})
    doomed, go = await spawn(), asyncio.Event()
    ada = await logged_in(doomed, await upstream.register())
    await upstream.make_agent("mine")
    model.script(dispatches_in_text(mine="A"), says("42"), mine=says("OneTwo", after=go))
    run = await ada.start("mine")
    await run.until("turn.delta", agent="mine")
    [(kept,)] = database.sql("SELECT upstream_token FROM runs")
    assert not kept.startswith("eyJ"), "DeerFlow's token is stored as it is"
    await doomed.stop()
    run.client = (await spawn()).client(token=ada.headers["authorization"].split()[1])
    await run.until("turn.started", attempt=2)
    go.set()
    assert [turn["text"] for turn in (await run.outcome())["turns"][1:]] == ["OneTwo", "42"]
    assert database.sql("SELECT upstream_token FROM runs") == [(None,)]
