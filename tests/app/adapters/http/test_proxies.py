"""A path prefix, and forwarded headers."""

import os
import sys

import pytest

from tests.support.client import read
from tests.support.logins import LOGIN
from tests.support.processes import MUSTER
from tests.support.scripted_model import says

UVICORN = (sys.executable, "-m", "uvicorn", "app.main:app")
ONE_TRY = {"failed_logins": 1}


@pytest.mark.parametrize("prefix", ["/muster", "/tools/v1.0", "/api", "/api/v1", "/doc"])
async def test_every_address_that_we_give_has_the_prefix_once(start, model, prefix):
    gateway = await start(path_prefix=prefix)
    for sent in (prefix, ""):  # A proxy may have cut it off.
        ada = gateway.client()
        ada.base_url = gateway.url + sent
        await check_addresses(gateway, ada, model, prefix)


async def check_addresses(gateway, ada, model, prefix):
    assert (await ada.ok("GET", "/openapi.json"))["servers"] == [{"url": prefix}]
    assert f"'{prefix}/openapi.json'" in (await ada.get("/docs")).text
    assert (await ada.get("/api/agents/?a=1")).headers["location"] == f"{gateway.url}{prefix}/api/agents?a=1"
    assert "passwordless_login" in (await ada.post(LOGIN, json={"username": "ada"})).text
    assert f"GET {prefix}/api/nothing. {prefix}/docs lists" in (await ada.get("/api/nothing")).json()["detail"]

    model.script(writer=says("Done"))
    thread = await ada.new_thread()
    response = await ada.open_run(thread, "writer", "Go.")
    run = f"{prefix}/api/threads/{thread}/runs/{(await read(response)).run_id}"
    assert response.headers["content-location"] == run
    assert (await ada.ok("GET", gateway.url + run))["status"] == "success"


async def test_a_prefix_opens_no_way_round_auth_and_matches_only_whole_steps(start):
    gateway = await start(path_prefix="muster/")
    for path in ("/muster/api/agents", "/api/agents", "/muster/x"):
        assert (await gateway.client(None).get(path)).status_code == 401
    for path in ("/musterhealth", "/muster/muster/health"):
        assert (await gateway.client().get(path)).status_code == 404


@pytest.mark.parametrize(
    ("setting", "flags"), [("/muster", ()), ("", ("--root-path", "/muster")), ("/muster", ("--root-path", "/muster"))]
)
async def test_the_prefix_works_under_uvicorn_and_with_its_root_path(configure, spawn, model, setting, flags):
    configure()
    os.environ["MUSTER_PATH_PREFIX"] = setting
    ada = (await spawn(*flags, command=UVICORN)).client()
    model.script(writer=says("Done"))
    response = await ada.open_run(await ada.new_thread(), "writer", "Go.")
    assert (await read(response)).text == "Done"
    assert response.headers["content-location"].startswith("/muster/api/threads/")


async def wrong_logins(gateway, *forwarded):
    """With one try an address: 401 from an address that is new, and 429 from one that was seen."""
    nobody, body = gateway.client(None), {"username": "ada", "password": "wrong"}
    return [(await nobody.post(LOGIN, json=body, headers={"x-forwarded-for": each})).status_code for each in forwarded]


async def scheme_of_a_redirect(gateway):
    response = await gateway.client().get("/health/", headers={"x-forwarded-proto": "https"})
    return response.headers["location"].partition(":")[0]


@pytest.mark.parametrize(
    ("command", "trusted", "statuses", "scheme"),
    [
        (UVICORN, [], [401, 429, 429], "http"),
        ((MUSTER, "serve"), ["192.0.2.0/24"], [401, 429, 429], "http"),
        (UVICORN, ["127.0.0.1"], [401, 401, 429], "https"),
        ((MUSTER, "serve"), ["127.0.0.1"], [401, 401, 429], "https"),
    ],
)
async def test_forwarded_headers_are_believed_only_from_a_trusted_proxy(
    configure, spawn, command, trusted, statuses, scheme
):
    configure(trusted_proxies=trusted, limits=ONE_TRY)
    gateway = await spawn(command=command)
    assert await wrong_logins(gateway, "203.0.113.1", "203.0.113.2, 192.0.2.1", "203.0.113.1") == statuses
    assert await scheme_of_a_redirect(gateway) == scheme


async def test_the_client_is_the_last_address_that_is_no_trusted_proxy(start):
    gateway = await start(trusted_proxies=["127.0.0.0/8", "192.0.2.0/24"], limits=ONE_TRY)
    same = ("203.0.113.1", "203.0.113.1, 192.0.2.7", "198.51.100.9, 203.0.113.1", "203.0.113.1:4711")
    assert await wrong_logins(gateway, *same) == [401, 429, 429, 429]
    assert await wrong_logins(gateway, "203.0.113.2, 192.0.2.7", "2001:db8::1", "[2001:db8::1]:80") == [401, 401, 429]
