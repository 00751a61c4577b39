import asyncio
import shutil

import pytest

from tests.support.client import LEADER, RUNS, eventually, read
from tests.support.processes import ROOT
from tests.support.scripted_model import dispatches, every_time, says

pytestmark = pytest.mark.databases

PRICED = {"price": {"input": 1e5, "output": 2e5}}


@pytest.mark.contract
async def test_the_routers_turns_are_recorded_on_every_upstream(start, model):
    ada = (await start(on_model=PRICED)).client()
    model.script(writer=says("Text"))
    await (await ada.init("writer")).turn("writer", model="deepseek-chat")
    [row] = (await ada.ok("GET", "/api/usage"))["usage"]
    assert row.items() >= {"caller": "token:ada", "model": "deepseek-chat", "calls": 1, "total_tokens": 15}.items()
    assert row["cost"] == 2


async def test_every_path_is_recorded_by_caller_day_and_model(start, model):
    gateway = await start(on_model=PRICED, specialists=["writer"])
    ada, bob, ops = map(gateway.client, ("ada", "bob", "ops"))
    model.script(says("Hi"), dispatches(writer="Draft"), says("42"), writer=every_time(says("Text")))
    await (await ada.init("writer")).turn(LEADER, model="second")
    await read(await ada.open_run(await ada.new_thread(), "writer", "Hi"))
    await ada.run()
    await (await ada.start("writer")).outcome()
    await (await bob.start(strategy="broadcast")).outcome()

    own = await ada.ok("GET", "/api/usage")
    assert [(row["model"], row["calls"], row["cost"]) for row in own["usage"]] == [
        ("deepseek-chat", 5, 10),
        ("second", 1, 0),
    ]
    assert ({row["day"] for row in own["usage"]}, own["total"]["total_tokens"]) == ({own["until"]}, 90)
    assert [row["caller"] for row in (await ops.ok("GET", "/api/usage"))["usage"]] == ["token:ada"] * 2 + ["token:bob"]
    assert (await ops.ok("GET", "/api/usage?caller=token:bob"))["total"]["calls"] == 1
    assert (await ada.get("/api/usage?caller=token:bob")).status_code == 403
    assert (await ada.ok("GET", "/api/usage?until=2001-01-01"))["usage"] == []
    for query in ("since=soon", "until=0001-01-01", "since=2001-01-01", "since=2001-01-02&until=2001-01-01"):
        assert (await ada.get(f"/api/usage?{query}")).status_code == 400


@pytest.mark.parametrize("cap", [{"daily_tokens": 20}, {"daily_cost": 3}])
async def test_a_daily_cap_lets_a_run_finish_and_then_answers_429_on_every_path(start, model, cap):
    gateway = await start(on_model=PRICED, limits=cap)
    ada = gateway.client()
    model.script(dispatches(writer="Draft"), says("42"), says("43"), writer=says("Text"))
    run = await ada.start("writer")
    assert (await run.outcome())["final"] == "42"
    refused = await ada.post(RUNS, json={"message": "Why?", "agent_names": ["writer"]})
    assert (refused.status_code, refused.json()["error"]) == (429, "daily cap reached")
    assert 0 < int(refused.headers["retry-after"]) <= 86_400
    assert [(await run.team.refusal(LEADER))[0], (await ada.try_run())[0]] == [429, 429]
    assert (await (await gateway.client("bob").start("writer")).outcome())["final"] == "43"


async def test_a_cancelled_turn_is_charged_for_the_calls_that_it_had_finished(start, model, home, upstream):
    (home / "skills/haiku").mkdir(parents=True)
    shutil.copy(ROOT / "tests/data/graph/skills/haiku/SKILL.md", home / "skills/haiku")
    ada = (
        await start(agents=[{"name": "poet", "kind": "model", "system_prompt": "I am poet.", "skills": ["haiku"]}])
    ).client()
    model.script(poet=[upstream.loads_haiku(), says("Half", after=asyncio.Event())])
    response = await (await ada.init("poet")).open("poet")
    await model.called("poet", 2)
    await ada.post(response.headers["content-location"] + "/cancel")
    assert (await read(response)).error["error"] == "cancelled"
    assert (await ada.ok("GET", "/api/usage"))["total"]["total_tokens"] >= 15


@pytest.mark.contract("langgraph", "aegra")
async def test_on_a_remote_upstream_those_are_the_calls_that_its_thread_has(ada, upstream):
    team = await ada.init("spender")
    response = await team.open("spender")

    async def has_spent():
        return [each for each in await upstream.messages(team.threads["spender"]) if each["type"] == "ai"]

    await eventually(has_spent)
    await ada.post(response.headers["content-location"] + "/cancel")
    assert (await read(response)).error["error"] == "cancelled"
    assert (await ada.ok("GET", "/api/usage"))["total"]["total_tokens"] == 15


async def test_a_leaders_correction_is_charged_once(ada, model):
    model.script(dispatches(ghost="Boo"), says("42"))
    assert (await (await ada.start("writer")).outcome())["usage"]["total"]["total_tokens"] == 30
    assert (await ada.ok("GET", "/api/usage"))["total"]["total_tokens"] == 30
