"""Logins, on a mock. Its bearer mode is written from a description: no fork that has it is public."""

import asyncio

import httpx
import pytest

from app.auth.logins import hash_password
from tests.support.client import LEADER
from tests.support.replay import PASSWORD, token_of

LOGIN = "/api/v1/auth/login/username"
MODES = pytest.mark.parametrize("auth", ["cookie", "bearer"], ids=["cookie", "mock bearer fork"])


async def log_in(gateway, username, password=PASSWORD):
    return await gateway.client(None).post(LOGIN, json={"username": username, "password": password})


async def client_of(gateway, username):
    return gateway.client(token=(await log_in(gateway, username)).json()["access_token"])


@MODES
async def test_each_request_goes_out_under_its_own_callers_token(replay, start, auth):
    deerflow = await replay(auth=auth)
    gateway = await start()
    login = (await log_in(gateway, "ada")).json()
    assert deerflow.sessions == {login["access_token"]: "ada"}
    clients = {"ada": gateway.client(token=login["access_token"]), "bob": await client_of(gateway, "bob")}
    clients["service"] = gateway.client("root")

    async def work(client):
        team = await client.init("writer")
        deerflow.next_run("specialist-chinese")
        await team.turn("writer")
        return team

    teams = dict(zip(clients, await asyncio.gather(*map(work, clients.values())), strict=True))
    for user, team in teams.items():
        assert len(await team.notices(LEADER, "result")) == 1
        on_its_threads = {
            who for who, request in deerflow.requests if request.url.path.split("/")[-2] in team.threads.values()
        }
        assert on_its_threads == {user}
    assert {str(request.headers.raw).count("eyJhbG") for _, request in deerflow.requests} == {1}


@MODES
async def test_a_token_that_deerflow_has_ended_is_a_401(replay, start, auth):
    deerflow = await replay(auth=auth)
    gateway = await start()
    ada = await client_of(gateway, "user_1")  # This begins as the subject of a token of ours does.
    await ada.ok("GET", "/api/models")
    deerflow.sessions.clear()
    for client in (ada, ada, gateway.client(token=token_of("forged"))):
        assert (await client.get("/api/models")).status_code == 401


async def test_a_mock_bearer_fork_takes_a_username_alone_only_where_that_is_allowed(replay, start):
    deerflow = await replay(auth="bearer")
    assert (await log_in(await start(), "ada", None)).status_code == 401
    assert deerflow.logins == []
    login = (await log_in(await start(auth={"passwordless_login": True}), "ada", None)).json()
    assert (deerflow.logins, deerflow.sessions[login["access_token"]]) == ([{"username": "ada"}], "ada")
    assert login["expires_in"] == 3600


async def test_a_login_has_the_configured_role(replay, start):
    await replay(login_role="readonly")
    ada = await client_of(await start(), "ada")
    assert [(await ada.get("/api/models")).status_code, (await ada.post("/api/threads")).status_code] == [200, 403]


async def test_a_configured_users_password_stays_here(replay, start):
    deerflow = await replay()
    gateway = await start(auth={"users": [{"username": "ada", "password_hash": hash_password("ours")}]})
    assert [(await log_in(gateway, "ada", each)).status_code for each in ("ours", PASSWORD)] == [200, 401]
    assert deerflow.logins == []


async def test_the_service_account_clears_failed_logins_one_short_of_the_lockout(replay, start):
    deerflow = await replay()
    gateway = await start()
    await asyncio.gather(*(log_in(gateway, f"guess{number}", "wrong") for number in range(9)))
    assert (await log_in(gateway, "ada")).status_code == 200
    assert [login["password"] for login in deerflow.logins] == (["wrong"] * 4 + [PASSWORD]) * 2 + ["wrong", PASSWORD]


async def test_without_one_failed_logins_stop_there(replay, start):
    deerflow = await replay(username=None, password=None)
    gateway = await start()
    responses = await asyncio.gather(*(log_in(gateway, f"guess{number}", "wrong") for number in range(9)))
    assert sorted(response.status_code for response in responses) == [401] * 4 + [429] * 5
    assert len(deerflow.logins) == 4


async def test_the_service_account_logs_in_once_and_again_when_its_token_has_expired(replay, start):
    deerflow = await replay()
    ada = (await start()).client()
    for logins in (1, 2):
        await asyncio.gather(*(ada.ok("GET", "/api/models") for _ in range(8)))
        assert len(deerflow.logins) == logins
        deerflow.sessions.clear()


async def test_a_wrong_service_password_is_tried_once_and_is_not_the_callers_fault(replay, start, caplog):
    deerflow = await replay(password="CANARY")
    ada = (await start()).client()
    for _ in range(6):
        response = await ada.get("/api/models")
        assert (response.status_code, "upstream.password" in response.text) == (502, True)
    assert (len(deerflow.logins), "CANARY" in response.text + caplog.text) == (1, False)


async def test_a_deerflow_that_lets_anyone_in_vouches_for_nobody(replay, start):
    deerflow = await replay(username=None, password=None)
    deerflow.sessions = {None: "default", token_of("anyone"): "default"}
    gateway = await start()
    assert (await gateway.client(token=token_of("anyone")).get("/api/models")).status_code == 401
    await gateway.client().ok("GET", "/api/models")


@MODES
async def test_a_refusal_that_quotes_our_token_does_not_show_it(replay, start, auth):
    deerflow = await replay(auth=auth)
    deerflow.router["models"].side_effect = lambda _: httpx.Response(
        403, json={"detail": f"Not {[*deerflow.sessions]}"}
    )
    assert "Not ['***']" in (await (await start()).client().get("/api/models")).text


@pytest.mark.parametrize(("granted", "status"), [(False, 403), (True, 200)])
async def test_a_deerflow_account_reaches_the_coordinator_only_if_the_config_says_so(replay, start, granted, status):
    await replay(grant_coordinator=granted)
    gateway = await start(agents=[{"name": "a"}, {"name": "b", "kind": "model", "model": "only-deerflows"}])
    outsider = await client_of(gateway, "ada")
    assert [(await outsider.try_run())[0], (await outsider.get("/agents")).status_code] == [status] * 2
    asked = {"message": "Why?", "agent_names": ["a"], "strategy": "broadcast"}
    assert (await outsider.post("/api/multi-agent/runs?wait=true", json=asked)).status_code == status
    assert ("version" in await outsider.ok("GET", "/health")) is granted
    responses = (await gateway.client().run("x"))["rounds"][0]["responses"]
    assert (responses["a"], "needs a model" in responses["b"]["error"]) == ("x", True)
