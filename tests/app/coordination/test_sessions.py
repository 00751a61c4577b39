import asyncio
from unittest.mock import ANY

import pytest

from tests.support.client import eventually
from tests.support.scripted_model import USAGE, every_time, replies
from tests.support.teams import echoes, on_model

pytestmark = pytest.mark.databases


async def listed(ops):
    return [(each["owner"], each["session_id"]) for each in (await ops.ok("GET", "/sessions"))["sessions"]]


async def test_a_session_starts_from_the_configured_team_and_has_its_own_agents(start):
    root = (await start(agents=echoes("a"))).client("root")
    await root.register(*echoes("shared"))
    await root.register(*echoes("own"), {"name": "a"}, session_id="s")
    teams = [(await root.run("x", session_id=each))["rounds"][0]["responses"] for each in ("s", 7, "")]
    assert teams == [
        {"a": "x", "own": "own echo: x"},
        {"a": "a echo: x"},
        {"a": "a echo: x", "shared": "shared echo: x"},
    ]
    row = {"session_id": "s", "owner": "token:root", "created_at": ANY, "last_active": ANY, "messages": 3}
    assert await root.ok("GET", "/sessions") == {"count": 2, "ttl": 900, "max_sessions": 100, "sessions": [row, ANY]}


async def test_usage_caches_and_traces_are_a_sessions_own(start, model):
    ada = (await start(agents=on_model(model, "a"), coordinator={"cache": True})).client()
    model.script(a=[replies("In s"), replies("In t")])
    assert [(await ada.run(session_id=each))["final"] for each in "sst"] == ["In s", "In s", "In t"]
    described = [(await ada.event("agents", session_id=each))["agents"][0] for each in ("s", None)]
    assert [(each["total_usage"], each["cache_hits"]) for each in described] == [
        (USAGE, 1),
        (dict.fromkeys(USAGE, 0), 0),
    ]
    assert [(await ada.event("status", session_id=each))["runs"] for each in ("s", "t", None)] == [2, 1, 0]


async def test_stored_memory_is_bounded_as_the_config_says(start, model):
    ada = (
        await start(agents=on_model(model, "a", "b"), coordinator={"memory": {"capacity": 4, "max_chars": 9}})
    ).client()
    model.script(a=every_time(replies("A")), b=every_time(replies("B")))
    for prompt in ("p1", "p2", "a long one"):
        await ada.run(prompt, session_id="s")
    await ada.run("p4", "debate", rounds=1, session_id="s")
    assert [message["content"] for message in model.calls_of("b")[-1].messages[1:]] == ["[a]: A", "[b]: B", "p4", "p4"]


async def test_deleting_needs_the_owner_only_where_several_callers_have_that_id(start):
    gateway = await start(agents=echoes("a"))
    ada, bob, ops = map(gateway.client, ("ada", "bob", "ops"))
    for client in (ada, bob):
        await client.run(session_id="a/b 文")
    unclear = await ops.delete("/sessions/a/b 文")
    assert (unclear.status_code, "token:ada, token:bob" in unclear.json()["detail"]) == (400, True)
    assert await ops.ok("DELETE", "/sessions/a%2Fb 文?owner=token:ada") == {"deleted": "a/b 文"}
    assert await listed(ops) == [("token:bob", "a/b 文")]
    await ops.ok("DELETE", "/sessions/a/b 文")
    assert (await listed(ops), (await bob.event("status", session_id="a/b 文"))["runs"]) == ([], 0)


async def test_a_caller_evicts_only_its_own_least_active_session(start):
    gateway = await start(limits={"sessions_per_caller": 2})
    for name, session_id in (("bob", "old"), *(("ada", each) for each in "abac")):
        await gateway.client(name).event("status", session_id=session_id)
    assert await listed(gateway.client("ops")) == [("token:bob", "old"), ("token:ada", "a"), ("token:ada", "c")]


async def test_an_expired_session_is_rebuilt_or_cleaned_up(start):
    root = (await start(agents=echoes("a"), limits={"session_seconds": 0})).client("root")
    await root.register(*echoes("own"), session_id="s")
    assert (await root.event("status", session_id="s"))["agents"] == ["a"]
    assert [await root.ok("POST", "/sessions/cleanup") for _ in range(2)] == [{"evicted": ["s"]}, {"evicted": []}]


async def test_a_run_keeps_its_session_active_and_does_not_bring_back_a_deleted_one(start, model):
    gateway = await start(agents=on_model(model, "a"), limits={"lost_after_seconds": 0.4})
    ada, ops, go = gateway.client(), gateway.client("ops"), asyncio.Event()
    model.script(a=replies("A", before=go))
    running = asyncio.create_task(ada.run(session_id="s"))
    await model.called("a")

    async def renewed():
        [session] = (await ops.ok("GET", "/sessions"))["sessions"]
        return session["last_active"] > session["created_at"]

    await eventually(renewed)
    await ops.ok("DELETE", "/sessions/s")
    go.set()
    assert ((await running)["final"], await listed(ops)) == ("A", [])
