"""Who may call what, and that callers never meet."""

import asyncio

import pytest

from tests.conftest import ROLES
from tests.support.client import LEADER, Run, Team, read
from tests.support.logins import logged_in, user
from tests.support.routes import CONFIG, SECRET, Belongings, answer_everything, route_table
from tests.support.scripted_model import says

RANKS = ["nobody", "readonly", "user", "operator", "admin"]
COMMON, OWNERS, OVERSEEN = "shows nothing of another's", "is a 404 for all but its owner", "shows every caller's"
TABLE = {
    ("nobody", COMMON): """
        GET /health, HEAD /health, GET /ready, HEAD /ready, POST /api/v1/auth/login/username, GET /, HEAD /,
        GET /console/settings.json, GET /console/{name}, GET /docs, GET /docs/{name}, GET /openapi.json""",
    ("readonly", COMMON): """
        GET /api/v1/auth/me, GET /api/agents, GET /api/models, GET /api/skills, GET /api/multi-agent/teams, GET /agents,
        GET /status, GET /v1/models, GET /v1/models/{name}, GET /a2a/{team}/.well-known/agent-card.json""",
    ("readonly", OWNERS): "GET /api/agents/{name}",
    ("user", COMMON): """
        POST /api/multi-agent/init, POST /api/multi-agent/runs, GET /api/multi-agent/runs, POST /api/threads,
        POST /api/threads/search, POST /api/agents, GET /api/tools, GET /api/usage, POST /api/markdown,
        POST /v1/chat/completions, POST /run, GET /api/multi-agent/conversations,
        GET /api/multi-agent/pending, POST /api/files, GET /api/files, POST /v1/responses, POST /ag-ui/{team},
        POST /a2a/{team}""",
    ("user", OWNERS): """
        GET /v1/responses/{response_id}, POST /v1/responses/{response_id}/cancel,
        GET /api/files/{file_id}, GET /api/files/{file_id}/content, DELETE /api/files/{file_id},
        POST /api/multi-agent/runs/{run_id}/messages, POST /api/multi-agent/runs/{run_id}/pending/{pending_id},
        POST /api/multi-agent/run/stream, GET /api/multi-agent/runs/{run_id}, POST /api/multi-agent/runs/{run_id}/plan,
        POST /api/multi-agent/runs/{run_id}/cancel, GET /api/multi-agent/runs/{run_id}/events,
        POST /api/multi-agent/runs/{run_id}/retry,
        DELETE /api/multi-agent/runs/{run_id}, GET /api/threads/{thread_id}, GET /api/threads/{thread_id}/state,
        POST /api/threads/{thread_id}/state, POST /api/threads/{thread_id}/history,
        POST /api/threads/{thread_id}/runs/stream, GET /api/threads/{thread_id}/runs/{run_id},
        POST /api/threads/{thread_id}/runs/{run_id}/cancel, DELETE /api/threads/{thread_id}, PUT /api/agents/{name},
        DELETE /api/agents/{name}, DELETE /api/multi-agent/conversations/{conversation_id}""",
    ("operator", COMMON): "GET /metrics, POST /sessions/cleanup",
    ("operator", OVERSEEN): "GET /runs, GET /runs/{run_id}, GET /history, GET /sessions, DELETE /sessions/{session_id}",
    ("admin", COMMON): "POST /register, DELETE /agents/{name}",
}
RULES = {route.strip(): rule for rule, routes in TABLE.items() for route in routes.split(",")}
"""The role that each route needs, and what it gives to a caller who asks for another's things."""
SPENDING_OVERSEEN = {("GET /api/usage", "operator"), ("GET /api/usage", "admin")}


async def test_every_route_has_a_rule_and_keeps_it(start, model):
    assert sorted(route_table()) == sorted(RULES), "Give each route a rule in TABLE."
    answer_everything(model)
    tokens = [
        {"name": name, "role": role, "token": f"token-{name}"} for name, role in (ROLES | {"Ada": "user"}).items()
    ]
    gateway = await start(**CONFIG, auth={"tokens": tokens, "users": [user(role="user")], "passwordless_login": True})
    adas = await Belongings.of(ada := gateway.client("ada"))
    namesakes = [await logged_in(gateway, username="ada", password=password) for password in ("right", None)]
    others = [
        ("nobody", gateway.client(None)),
        ("nobody", gateway.client("ADA")),
        *((each["role"], gateway.client(each["name"])) for each in tokens if each["name"] != "ada"),
        *(("user", gateway.client(token=token)) for token in namesakes),
    ]

    async def as_ada_sees_it():
        paths = (adas.run.path, "/api/agents/diarist", f"/api/threads/{adas.team.threads['writer']}/state")
        return [await ada.ok("GET", path) for path in paths]

    before = await as_ada_sees_it()
    for route, (needed, reach) in RULES.items():
        for role, client in others:
            answer = await adas.request(route).sent_by(client)
            seen = (route, role, answer.status_code, answer.text[:200])
            if RANKS.index(role) < RANKS.index(needed):
                assert answer.status_code == (401 if role == "nobody" else 403), seen
                if role != "nobody" and " /v1/" not in route and " /a2a/" not in route:  # Those have other shapes.
                    assert answer.json()["required_role"] == needed, seen
            elif reach == OWNERS:
                assert answer.status_code == 404, seen
            elif "login" not in route:
                assert answer.status_code < 400 or "{" in route, seen
                assert answer.status_code not in (401, 403), seen
            if reach != OVERSEEN:
                assert SECRET not in answer.text, seen
                assert '"token:ada"' not in answer.text or (route, role) in SPENDING_OVERSEEN, seen
    assert await as_ada_sees_it() == before

    for route in (route for route, (_, reach) in RULES.items() if reach == OWNERS):
        answer = await adas.request(route).sent_by(ada)
        if route.endswith("/retry"):  # Or its conversation could not be deleted.
            await Run(ada, answer.json()["run_id"]).cancel()
        elif route.endswith("{pending_id}"):  # The next route needs a plan too.
            await adas.run.outcome()
            adas.run = await adas.waiting_run(ada)
        assert answer.is_success or answer.json()["error"] == "not cancellable", (route, answer.text)


async def test_only_a_caller_learns_that_a_path_is_a_slash_away_from_a_route(start):
    gateway = await start(path_prefix="/muster")
    nobody, ada = gateway.client(None), gateway.client()
    for path in ("/api/agents/", "/api/threads/x/state//", "/nope/"):
        assert (await nobody.get(path)).status_code == 401
    assert (await ada.get("/nope/")).status_code == 404
    for client, asked, meant in (
        (ada, "/api/threads/a%3F%0D%0Ab:%20c/?d=%0A", "/api/threads/a%3F%0D%0Ab%3A%20c?d=%0A"),
        (nobody, "/health/", "/health"),
        (nobody, "/muster", "/"),
    ):
        answer = await client.get(asked)
        assert (answer.status_code, answer.headers["location"]) == (307, f"{gateway.url}/muster{meant}")


@pytest.mark.contract
async def test_another_caller_can_neither_read_nor_write_a_thread_even_as_an_admin(gateway, team, model):
    go = asyncio.Event()
    model.script(writer=says("Secret", after=go))
    running = await team.open("writer")
    ids = {"thread_id": team.threads["writer"], "run_id": running.headers["content-location"].rpartition("/")[2]}
    note = {"messages": [{"type": "human", "content": "Intrusion"}]}
    body = {"values": note, "input": note, "assistant_id": "writer"}
    for other in (gateway.client("bob"), gateway.client("root")):
        for method, path in map(str.split, RULES):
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
