"""Who may call what, and that callers never meet."""

import asyncio
import re

import pytest

from tests.conftest import ROLES
from tests.support.client import LEADER, Team, read
from tests.support.scripted_model import says

OPEN = {"GET /health", "GET /ready", "POST /api/v1/auth/login/username"}
NEEDS = {
    "readonly": {"GET /api/agents", "GET /api/agents/{name}", "GET /api/models", "GET /api/skills"}
    | {"GET /api/v1/auth/me", "GET /api/multi-agent/teams", "GET /v1/models", "GET /v1/models/{name}"}
    | {"GET /agents", "GET /status"},
    "operator": {"GET /runs", "GET /runs/{run_id}", "GET /history", "GET /metrics"}
    | {"GET /sessions", "POST /sessions/cleanup", "DELETE /sessions/{session_id}"},
    "admin": {"POST /register", "DELETE /agents/{name}"},
}
"""Every other route needs `user`."""
RANKS = ["readonly", "user", "operator", "admin"]


async def routes(client):
    paths = (await client.ok("GET", "/openapi.json"))["paths"]
    return [(method.upper(), path) for path, methods in paths.items() for method in methods]


async def test_every_route_needs_its_role(gateway):
    clients = {role: gateway.client(name) for name, role in ROLES.items()} | {"nobody": gateway.client(None)}
    assert len(await routes(clients["nobody"])) > 20
    for method, path in await routes(clients["nobody"]):
        answers = {role: await each.request(method, re.sub(r"{\w+}", "x", path)) for role, each in clients.items()}
        refused = {role: answer.status_code for role, answer in answers.items() if answer.status_code in (401, 403)}
        route = f"{method} {path}"
        needed = next((role for role, listed in NEEDS.items() if route in listed), "user")
        too_low = RANKS[: RANKS.index(needed)]
        assert refused == ({} if route in OPEN else {"nobody": 401} | dict.fromkeys(too_low, 403)), route
        if route not in OPEN and not path.startswith("/v1/"):  # Those have OpenAI's shape.
            assert answers["nobody"].json()["error"] == "unauthorized"
            assert all(answers[role].json()["required_role"] == needed for role in too_low), route


@pytest.mark.contract
async def test_another_caller_can_neither_read_nor_write_a_thread_even_as_an_admin(gateway, team, model):
    go = asyncio.Event()
    model.script(writer=says("Secret", after=go))
    running = await team.open("writer")
    ids = {"thread_id": team.threads["writer"], "run_id": running.headers["content-location"].rpartition("/")[2]}
    note = {"messages": [{"type": "human", "content": "Intrusion"}]}
    body = {"values": note, "input": note, "assistant_id": "writer"}
    for other in (gateway.client("bob"), gateway.client("root")):
        for method, path in await routes(other):
            if "{thread_id}" in path:
                assert (await other.request(method, path.format(**ids), json=body)).status_code == 404, path
        assert (await other.post("/api/threads", json={"thread_id": ids["thread_id"]})).status_code == 404
        assert await other.ok("POST", "/api/threads/search") == []
    go.set()
    await read(running)
    assert await team.contents("writer") == ["Go.", "Secret"]


@pytest.mark.contract
async def test_nor_by_listing_it_in_a_map_of_its_own(gateway, team):
    bobs = await gateway.client("bob").init("researcher", "writer")
    for stolen in team.threads:
        mixed = Team(bobs.client, bobs.threads | {stolen: team.threads[stolen]})
        for agent in mixed.threads:
            assert (await mixed.refusal(agent))[0] == 404
    assert [await each.contents(member) for each in (team, bobs) for member in each.threads] == [[]] * 6


@pytest.mark.contract
async def test_nor_by_taking_over_the_id_of_a_thread_that_was_deleted(gateway, ada, team, model):
    go = asyncio.Event()
    model.script(writer=says("Secret", after=go))
    running = await team.open("writer")
    await ada.ok("DELETE", f"/api/threads/{team.threads[LEADER]}")
    bob = gateway.client("bob")
    await bob.new_thread(thread_id=team.threads[LEADER])
    go.set()
    await read(running)
    assert await bob.messages(team.threads[LEADER]) == []


@pytest.mark.contract
async def test_two_callers_each_have_a_leader_of_the_same_name(gateway, model):
    for name in ("ada", "bob"):
        client = gateway.client(name)
        assert (await client.get(f"/api/agents/{LEADER}")).status_code == 404
        await client.ok("POST", "/api/agents", {"name": LEADER, "soul": f"I am {name}."})
        model.script(**{name: says(f"Led by {name}")})
        assert (await (await client.init("writer")).turn(LEADER)).text == f"Led by {name}"
