"""The coordinator's routes: their shapes and their errors."""

import asyncio
import sys
from unittest.mock import ANY

import pytest

from app.coordination.service import TraceReader
from muster import __version__
from tests.support import clock
from tests.support.scripted_model import USAGE, refuses, replies, says, times_out
from tests.support.teams import echoes, on_model

JSON = "application/json; charset=utf-8"


async def test_the_team_is_the_configured_agents_and_never_a_leader(gateway, ada, team, model):
    model.script(researcher=says("事实"), writer=says("Text"))
    response = await ada.post("/run", content='{"type": "run", "prompt": "Why?", "strategy": "sequential"}')
    assert (response.headers["content-type"], "事实".encode() in response.content) == (JSON, True)
    assert (response.json()["final"], response.json()["meta"]["agents"]) == ("Text", ["researcher", "writer"])
    described = await gateway.client("viewer").ok("GET", "/agents")
    assert described == await ada.event("agents")
    assert described["agents"][0] == {
        "name": "researcher",
        "role": None,
        "provider": None,
        "model": "deepseek-chat",
        "capabilities": [],
        "has_handler": False,
        "total_usage": USAGE,
        "cache": False,
        "cache_hits": 0,
    }


async def test_health_says_more_to_a_token(start, home):
    gateway = await start(agents=echoes("a"), history={"file": str(home / "history.jsonl")})
    await gateway.client().run()
    answers = [await client.get("/health") for client in map(gateway.client, (None, "nobody", "viewer"))]
    full = {"status": "ok", "version": __version__, "history": "on", "history_count": 1}
    assert [answer.json() for answer in answers] == [{"status": "ok"}, {"status": "ok"}, full]
    assert answers[0].headers["content-type"] == JSON


async def test_without_a_history(gateway):
    ops = gateway.client("ops")
    assert await ops.ok("GET", "/health") == {"status": "ok", "version": __version__}
    assert await ops.ok("GET", "/history") == {"records": [], "enabled": False}


async def test_status_has_each_agents_health_and_the_counts_that_the_caller_may_know(start, model):
    gateway = await start(agents=on_model(model, "a", "b"))
    ada, bob, ops = map(gateway.client, ("ada", "bob", "ops"))
    model.script(a=[replies("A"), refuses(500)], b=times_out())
    await ada.run(strategy="sequential", order=["a", "a"])
    await bob.run(strategy="sequential", order=["b"], timeout=clock.LIMIT)
    await bob.event("status", session_id="s")
    health = [
        {"name": "a", "health": {"calls": 2, "ok": 1, "errors": 1, "timeouts": 0, "avg_ms": ANY}},
        {"name": "b", "health": {"calls": 1, "ok": 0, "errors": 0, "timeouts": 1, "avg_ms": ANY}},
    ]
    shared = {"status": "ok", "version": __version__, "agents": health}
    assert await ops.ok("GET", "/status") == shared | {"runs": 2, "sessions": 1}
    assert await ada.ok("GET", "/status") == shared | {"runs": 1, "sessions": 0}
    assert await ada.event("status") == {"status": "ok", "agents": ["a", "b"], "strategy": "debate", "runs": 1}


async def test_an_operator_lists_everyones_runs_and_history(start, home):
    gateway = await start(agents=echoes("a"), history={"file": str(home / "history.jsonl"), "final_limit": 1})
    ops = gateway.client("ops")
    run_ids = [(await gateway.client(name).run())["meta"]["run_id"] for name in ["ada"] * 21 + ["bob"]]
    for path, key in (("/runs", "runs"), ("/history", "records")):
        lists = [(await ops.ok("GET", f"{path}?limit={limit}"))[key] for limit in ("", "x", "0", "-5", "2", "9999")]
        assert list(map(len, lists)) == [20, 20, 1, 1, 2, 22]
        assert [(each["run_id"], each["owner"]) for each in lists[4]] == [
            (run_ids[-1], "token:bob"),
            (run_ids[-2], "token:ada"),
        ]
    assert lists[2][0]["final"] == "a…"
    [summary] = (await ops.ok("GET", "/runs?limit=1"))["runs"]
    assert await ops.ok("GET", f"/runs/{run_ids[-1]}") == summary | {"span_list": [ANY], "task_list": [ANY]}


@pytest.mark.parametrize(
    ("line", "body", "status", "error"),
    [
        ("GET /runs/0123456789ab", "", 404, "run not found"),
        ("DELETE /sessions/none", "", 404, "session not found"),
        ("GET /run", "", 404, "not found"),
        ("PUT /agents", "", 404, "not found"),
        ("POST /run", "{", 400, "invalid json: "),
        ("POST /register", "[]", 400, "event must be a JSON object"),
        ("POST /run", "null", 400, "event must be a JSON object"),
        ("POST /run", "", 400, "unsupported event type: None"),
        ("POST /register", '{"agents": []}', 400, "unsupported event type: None"),
        ("POST /run", '\ufeff{"type": "run", "prompt": null}', 400, "missing prompt"),
        ("POST /register", '{"type": "register", "agents": [{}]}', 400, "invalid agent config: name"),
        ("POST /register", '{"type": "register", "agents": "a"}', 400, "invalid agent config: "),
        ("POST /run", " " * 2001, 413, "request body too large"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_errors(start, line, body, status, error):
    root = (await start(limits={"body_bytes": 2000})).client("root")
    response = await root.request(*line.split(), content=body)
    assert (response.status_code, response.headers["content-type"]) == (status, JSON)
    assert (response.json()["error"][: len(error)], bool(response.json()["detail"])) == (error, True)


async def test_an_unexpected_failure_says_nothing_of_itself(gateway, monkeypatch, caplog):
    monkeypatch.setattr(TraceReader, "newest", lambda *_: 1 / 0)
    response = await gateway.client("ops").get("/runs")
    assert (response.status_code, response.json()) == (
        500,
        {"error": "adapter error", "detail": "internal adapter error"},
    )
    assert "ZeroDivisionError" in caplog.text


async def test_a_content_length_that_makes_no_sense(configure, spawn):
    configure()
    host, port = (await spawn()).url.removeprefix("http://").split(":")
    for lengths in (["-1"], ["x"], ["1", "2"]):
        reader, writer = await asyncio.open_connection(host, int(port))
        head = ["POST /run HTTP/1.1", "host: x", *(f"content-length: {length}" for length in lengths), "", ""]
        writer.write("\r\n".join(head).encode())
        answer = await reader.read()
        writer.close()
        assert (answer[:12], b'"error":"invalid Content-Length"' in answer) == (b"HTTP/1.1 400", True)


SERVES_ITS_OWN = """
import itertools, sys
from app.adapters.http import register_demo_agents, serve
from muster import Agent, AgentCoordinator, RunHistory

def counting():
    made, numbers = AgentCoordinator(), itertools.count(1)
    made.register_agent(Agent("counter", lambda _: {"set": {next(numbers)}, "any": ...}))
    return made

register_demo_agents(coordinator := AgentCoordinator(budget={"max_calls": 2}))
serve("127.0.0.1", 0, coordinator, token="own", session_factory=counting, history=RunHistory("h"), max_sessions=7)
"""


async def test_a_program_serves_a_coordinator_of_its_own(spawn):
    own = (await spawn(command=(sys.executable, "-c", SERVES_ITS_OWN))).client(token="own")
    assert (await own.run("x"))["final"] == "alpha received: x\n\nbeta processed: x"
    assert (await own.try_run(rounds=2))[0] == 422
    counted = [(await own.run(session_id=each))["rounds"][0]["responses"]["counter"] for each in "sst"]
    assert counted == [{"set": [number], "any": "Ellipsis"} for number in (1, 2, 1)]
    assert ((await own.ok("GET", "/health"))["history_count"], (await own.ok("GET", "/sessions"))["max_sessions"]) == (
        4,
        7,
    )
