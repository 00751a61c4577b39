import asyncio
import base64
import json
import math
import os
import time

from jose import jwt

from app.services import open_tokens
from app.settings import load_settings
from muster.security import Role
from tests.support import clock
from tests.support.logins import LOGIN, logged_in, user

SECRET = "s" * 32


async def status_of(gateway, token):
    """201 for an admin, 403 for a lower role, 401 for nobody."""
    body = {"name": f"a{time.monotonic_ns()}", "shared": True}
    return (await gateway.client(token=token).post("/api/agents", json=body)).status_code


async def test_a_login_lasts_seven_days(start):
    gateway = await start(auth={"users": [user()]})
    answer = await gateway.client(None).ok("POST", LOGIN, {"username": "ada", "password": "right"})
    assert (answer["token_type"], answer["expires_in"]) == ("bearer", 604_800)
    assert await status_of(gateway, answer["access_token"]) == 201


async def test_a_login_that_has_been_used_expires_all_the_same(start):
    gateway = await start(auth={"users": [user()], "login_days": 2})
    token = await logged_in(gateway, username="ada", password="right")
    for status in (201, 401):
        clock.advance(86_400 + 1)
        assert await status_of(gateway, token) == status


async def test_a_login_follows_the_config_and_outlives_a_restart(start):
    ada = user()
    token = await logged_in(await start(auth={"users": [ada]}), username="ada", password="right")
    for users, status in (([ada], 201), ([ada | {"role": "user"}], 403), ([user("changed")], 401), ([], 401)):
        assert await status_of(await start(auth={"users": users}), token) == status


async def test_a_username_alone_is_refused_by_naming_the_setting(gateway):
    response = await gateway.client(None).post(LOGIN, json={"username": "ada"})
    assert (response.status_code, "passwordless_login" in response.json()["detail"]) == (401, True)


async def test_equal_names_from_different_sources_never_meet(start):
    tokens = [{"name": "ada", "role": "admin", "token": "token-ada"}]
    gateway = await start(auth={"users": [user()], "tokens": tokens, "passwordless_login": True})
    passwordless = await logged_in(gateway, username="ada")
    for token in ("token-ada", await logged_in(gateway, username="ada", password="right"), passwordless):
        client = gateway.client(token=token)
        assert await client.ok("POST", "/api/threads/search") == []
        await client.new_thread()
    assert await status_of(gateway, passwordless) == 403
    assert (await gateway.client(None).post(LOGIN, json={"username": "ada\0"})).status_code == 400
    assert (await gateway.client(None).post(LOGIN, json={"username": "ada", "password": "wrong"})).status_code == 401
    assert await status_of(await start(), passwordless) == 401


async def test_failed_logins_are_limited_also_in_parallel_and_good_ones_are_not(start):
    nobody = (await start(auth={"users": [user()]})).client(None)

    async def statuses(password):
        tries = (nobody.post(LOGIN, json={"username": "ada", "password": password}) for _ in range(8))
        return sorted(response.status_code for response in await asyncio.gather(*tries))

    assert await statuses("right") == [200] * 8
    assert await statuses("wrong") == [401] * 5 + [429] * 3
    assert await statuses("right") == [429] * 8
    clock.advance(300)
    assert await statuses("right") == [200] * 8


async def test_trying_many_names_is_limited_too(start):
    nobody = (await start(limits={"failed_logins": 1})).client(None)
    tries = [await nobody.post(LOGIN, json={"username": f"n{number}", "password": "x"}) for number in range(5)]
    assert [response.status_code for response in tries] == [401] * 4 + [429]
    assert tries[-1].headers["retry-after"] == "300"


def unsigned(claims, algorithm):
    parts = (base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in ({"alg": algorithm}, claims))
    return b".".join(parts).decode() + "."


async def test_only_a_whole_jwt_of_ours_counts_and_its_role_claim_does_not(start):
    os.environ["MUSTER_JWT_SECRET"] = SECRET
    gateway = await start(auth={"passwordless_login": True, "users": [user()]})
    claims = {"sub": "passwordless:ada", "exp": time.time() + 600, "role": "admin"}
    assert await status_of(gateway, jwt.encode(claims, SECRET)) == 403
    wrong_claims = [
        {"sub": claims["sub"]},
        {"exp": claims["exp"]},
        *(claims | {"exp": exp} for exp in (1, None, "soon", [], math.inf)),
        *(claims | {"sub": sub} for sub in ("token:root", "user:ada", "jwt:ada", "Passwordless:ada", "ada", 1)),
    ]
    for token in (
        *(jwt.encode(each, SECRET) for each in wrong_claims),
        jwt.encode(claims, "another secret"),
        jwt.encode(claims, SECRET, "HS512"),
        *(unsigned(claims, algorithm) for algorithm in ("none", "None", "HS256", "RS256", None, ["HS256"])),
        "a.b.c",
    ):
        assert await status_of(gateway, token) == 401, token


async def test_a_revoked_token_is_refused_at_once_and_its_namesake_in_another_case_is_not(gateway):
    async with open_tokens(load_settings()) as tokens:
        made = [await tokens.make(name, Role.ADMIN) for name in ("ci", "CI")]
        assert [await status_of(gateway, token) for token in made] == [201, 201]
        await tokens.revoke("ci")
        await tokens.make("ci", Role.ADMIN)
    assert [await status_of(gateway, token) for token in made] == [401, 201]


async def test_a_token_that_is_not_ascii_is_a_401(gateway):
    response = await gateway.client(None).get("/api/models", headers={"authorization": "Bearer 令牌.é.x".encode()})
    assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
