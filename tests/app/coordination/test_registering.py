import os

import pytest

from tests.conftest import KEY
from tests.support.scripted_model import replies, says
from tests.support.teams import echoes, on_model, python

pytestmark = pytest.mark.databases


def chain(name, *backends):
    return {"name": name, "kind": "fallback", "backends": backends}


async def test_registered_agents_join_every_callers_team_and_a_replaced_one_keeps_its_place(start, model):
    gateway = await start(agents=echoes("a"))
    root, ada = gateway.client("root"), gateway.client()
    entries = [chain("c", "m", "a"), {"name": "m", "kind": "model", "model": "second", "system_prompt": "I am m."}]
    assert await root.register(*entries) == (200, {"registered": ["c", "m"]})
    model.script(m=[says("From the model")] * 2)
    assert (await ada.run("x"))["rounds"][0]["responses"] == {"a": "a echo: x"} | dict.fromkeys("cm", "From the model")
    assert model.calls[0].headers["authorization"] == f"Bearer {KEY}"
    await root.register(*echoes("m"), {"name": "a"})
    assert list((await ada.run("x"))["rounds"][0]["responses"].items()) == [
        ("a", "x"),
        ("c", "m echo: x"),
        ("m", "m echo: x"),
    ]
    assert [each["health"]["calls"] for each in (await ada.ok("GET", "/status"))["agents"]] == [1, 2, 1]


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"kind": "custom", "handler": "os:system"}, "run a program"),
        (chain("x", {"name": "inner"} | python("pass")), "run a program"),
        (chain("x", "tool"), "runs a program"),
        (chain("x", "early"), "leads back"),
        ({"message_template": "{msg.__class__}"}, "template"),
        ({"message_template": "{msg:>999999999}{"}, "template"),
        ({"message_template": "{msg:>999999999}}"}, "template"),
        ({"message_template": "{msg}" * 17}, "template"),
        ({"kind": "http", "url": "http://elsewhere.invalid/"}, "allowed_hosts"),
        ({"kind": "http", "url": "http://api.openai.com@elsewhere.invalid/"}, "allowed_hosts"),
        ({"kind": "http", "url": "http://127.0.0.1:1/"}, "allowed_hosts"),
        ({"kind": "deepseek", "base_url": "https://api.openai.com/v1"}, "api_key of its own"),
        ({"kind": "openai", "base_url": "http://api.openai.com/v1", "api_key": ""}, "api_key of its own"),
        ({"kind": "model", "model": "ghost"}, "deepseek-chat, second"),
        ({"kind": "model", "skills": ["../ghost"]}, "unknown skills"),
    ],
)
async def test_what_cannot_be_registered(start, entry, said):
    root = (await start(agents=[{"name": "tool"} | python("pass"), {"name": "x"}])).client("root")
    await root.register(chain("early", "x"))
    status, body = await root.register(*echoes("innocent"), {"name": "x"} | entry)
    assert (status, body["error"].startswith("invalid agent config: "), said in body["error"]) == (400, True, True)
    assert (await root.event("status"))["agents"] == ["tool", "x", "early"]


async def test_listed_hosts_are_allowed_and_a_team_has_a_limit(start):
    root = (
        await start(agents=[], coordinator={"allowed_hosts": ["*.Team.invalid", "[::1]"]}, limits={"team_agents": 3})
    ).client("root")
    urls = ["https://a.team.invalid/", "http://[::1]:9/"]
    entries = [*({"name": url, "kind": "http", "url": url} for url in urls), {"name": "d", "kind": "deepseek"}]
    assert (await root.register(*entries))[0] == 200
    assert (await root.register(*echoes("fourth")))[1]["error"] == "too many agents (max 3)"


async def test_a_variable_in_a_payload_is_not_filled_in(start, model):
    os.environ["SERVER_SECRET"] = "filled-in"
    root = (await start(agents=[])).client("root")
    await root.register(
        *on_model(model, "a", api_key="${SERVER_SECRET}"), {"name": "b", "message_template": "${{SERVER_SECRET}}"}
    )
    assert ("filled-in" in str(await root.run()), model.calls) == (False, [])


async def test_a_registered_key_is_stored_encrypted_under_a_key_outside_the_database(start, model, home):
    root = (await start(agents=[])).client("root")
    await root.register(
        *on_model(model, "a", api_key="registered-secret"), {"name": "b", "api_key": "registered-secret"}
    )
    assert not [file for file in (home / "data").iterdir() if b"registered-secret" in file.read_bytes()]
    assert (home / "data/encryption-key").stat().st_mode & 0o777 == 0o600

    model.script(a=replies("A"))
    assert (await (await start(agents=[])).client().run("x"))["final"] == "A\n\nx"
    assert model.calls[0].headers["authorization"] == "Bearer registered-secret"
    result = await (await start(agents=[], encryption_key="k" * 32)).client().run("x")
    assert ("another encryption key" in result["rounds"][0]["responses"]["a"]["error"], result["final"]) == (True, "x")


async def test_an_agent_can_be_unregistered_and_one_that_hides_a_configured_one_is_warned_of(start, caplog):
    root = (await start(agents=echoes("a"))).client("root")
    await root.register({"name": "a", "message_template": '{"json": "{msg}"}'})
    await root.register(*echoes("b/c"), session_id="s")
    root = (await start(agents=echoes("a"))).client("root")
    assert ((await root.run("x"))["final"], "takes the place of 'a'" in caplog.text) == ("x", True)
    paths = ["/agents/a", "/agents/a", "/agents/b/c", "/agents/b/c?session_id=s"]
    assert [(await root.delete(path)).status_code for path in paths] == [200, 404, 404, 200]
    assert [(await root.run("x", session_id=each))["final"] for each in (None, "s")] == ["a echo: x"] * 2
