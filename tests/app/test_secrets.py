"""No secret leaves in clear, though every server that is sent one says it back.

Each secret holds the word CANARY and none looks like a key, so masking by pattern cannot pass these tests.
"""

import asyncio
import json
import os
import signal
import socket

import pytest
from aiohttp import web

from app.auth.logins import hash_password
from tests.support.client import LEADER, RUNS, Client
from tests.support.processes import run_muster
from tests.support.proxy import proxy_to
from tests.support.scripted_model import dispatches, says
from tests.support.tools import SHOP, uses

LOGIN = "/api/v1/auth/login/username"
TOKEN, PASSWORD = "CANARY-token", "CANARY-password"
TALKATIVE = {"level": "debug", "prompts": True}
WAYS = ("401", "500", "in-a-stream", "junk")


class Parrot:
    """A server that fails, in the way that its path begins with, and quotes the credentials that it was sent."""

    def __init__(self):
        self.url, self.heard, self.spans = "", set(), b""

    async def answer(self, request):
        body, way = await request.read(), request.path.split("/")[1]
        if way == "v1":
            self.spans += body
            return web.Response(content_type="application/x-protobuf")
        sent = [*request.headers.values(), *request.query.values(), *body.decode().replace("&", '"').split('"')]
        secrets = [each.removeprefix("Bearer ") for each in sent if "CANARY" in each]
        self.heard.update(secrets)
        said = f"Wrong: {' and '.join(secrets)}"
        error = {"error": {"message": said}, "detail": said}
        if way == "in-a-stream":
            return web.Response(text=f"event: error\ndata: {json.dumps(error)}\n\n", content_type="text/event-stream")
        return web.Response(text=said) if way == "junk" else web.json_response(error, status=int(way))


@pytest.fixture
async def parrot(stack):
    """It also takes the spans."""
    server = Parrot()
    await (runner := web.ServerRunner(web.Server(server.answer))).setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = server.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    return server


async def output_of(*arguments):
    done = await run_muster(*arguments)
    return done.stdout + done.stderr


def stored(home, database):
    """Every file that Muster wrote, and every row."""
    files = {file.name: file.read_bytes() for file in (*home.glob("data/*"), *home.glob("*.jsonl"))}
    if database.name == "sqlite":
        return files
    tables = database.sql("SELECT schemaname, tablename FROM pg_tables WHERE schemaname !~ '^(pg_|information)'")
    return files | {name: str(database.sql(f'SELECT * FROM {schema}."{name}"')) for schema, name in tables}


def assert_clean(places, *also):
    texts = {name: each if isinstance(each, str) else each.decode("latin-1") for name, each in places.items()}
    leaks = [
        f"{name}: {text[max(text.find(secret) - 80, 0) :][:120]!r}"
        for name, text in texts.items()
        for secret in ("CANARY", *also)
        if secret in text
    ]
    assert not leaks, "\n".join(leaks)


@pytest.mark.databases
async def test_of_providers_agents_tools_and_callers(configure, spawn, stack, model, parrot, home, database):
    (home / ".env").write_text("KEY=CANARY-provider\nMUSTER_JWT_SECRET=CANARY-signing-0123456789-0123456789\n")
    os.environ["MUSTER_ENCRYPTION_KEY"] = "CANARY-sealing-0123456789-0123456789"
    if database.url:
        os.environ["MUSTER_DATABASE_URL"] += "?sslpassword=CANARY-database"
    keyed = {"api_key": "${KEY}", "retries": 0}
    configure(
        models=[{"name": "sound", "base_url": model.url} | keyed]
        + [{"name": way, "base_url": f"{parrot.url}/{way}"} | keyed for way in WAYS],
        tool_servers=[
            SHOP | {"env": {"SHOP_KEY": "CANARY-tool-variable"}},
            {"name": "far", "url": f"{parrot.url}/401?key=CANARY-tool-url", "headers": {"x-key": "CANARY-tool-header"}},
        ],
        agents=[{"name": way, "kind": "model", "model": way} for way in WAYS]
        + [{"name": "clerk", "kind": "model", "system_prompt": "I am clerk.", "tools": ["shop"]}]
        + [{"name": "distant", "kind": "model", "system_prompt": "I am distant.", "tools": ["far"]}],
        auth={
            "tokens": [{"name": "root", "role": "admin", "token": TOKEN}],
            "users": [{"username": "ada", "password_hash": hash_password(PASSWORD)}],
        },
        coordinator={"allowed_hosts": ["127.0.0.1:*"]},
        history={"file": "history.jsonl"},
        logging=TALKATIVE | {"format": "json" if database.url else "text"},
    )
    model.script_by_rule(distant=says("Without tools"))
    gateway = await spawn()
    login = await gateway.client(None).ok("POST", LOGIN, {"username": "ada", "password": PASSWORD})
    issued = [login["access_token"], (await run_muster("token", "--name", "ci")).stdout.strip()]
    wire = await stack.enter_async_context(proxy_to(gateway.url))
    ada, ci, root, stranger = [
        await stack.enter_async_context(Client(wire.url, token)) for token in (*issued, TOKEN, "CANARY-mistyped")
    ]

    registered = [
        {"name": "keyed", "kind": "openai", "base_url": f"{parrot.url}/401", "api_key": "CANARY-registered"},
        {"name": "hook", "kind": "http", "url": f"{parrot.url}/500?key=CANARY-agent-url"},
    ]
    assert (await root.register(*registered))[0] == 200
    assert (await root.register(registered[0] | {"retries": "many"}))[0] == 400
    assert (await root.register(registered[1] | {"url": "http://localhost:1/?key=CANARY-refused"}))[0] == 400
    for body in ({"username": "ada", "password": "CANARY-wrong"}, {"password": PASSWORD}, {"password": [PASSWORD]}):
        assert (await stranger.post(LOGIN, json=body)).is_client_error
    assert (await stranger.get(f"/api/agents?token={TOKEN}")).status_code == 401

    names = [*WAYS, "clerk", "distant"]
    model.script(dispatches(**dict.fromkeys(names, "Go")), says("Done"))
    model.script(clerk=[uses(shop__refuse={}), says("Refused"), says("Idle")])
    run = await ada.start(*names)
    assert (await run.outcome())["final"] == "Done"
    for way in WAYS:
        await (await run.team.open(LEADER, model=way)).aread()
    await run.team.messages(LEADER)
    trace = (await ci.run("Go", rounds=1))["meta"]["run_id"]
    for path in ("metrics", "status", "agents", "runs", f"runs/{trace}", "history", "api/models", "api/tools"):
        assert (await root.get(f"/{path}")).is_success
    commands = [("doctor",), ("agents",), ("runs", "follow", run.id, "--url", wire.url, "--token", issued[0])]
    printed = await asyncio.gather(*(output_of(*command) for command in commands))
    await gateway.stop(signal.SIGTERM)

    assert parrot.heard >= {f"CANARY-{each}" for each in ("provider", "registered", "agent-url", "tool-header")}
    assert all("Wrong: ***" in text for text in (gateway.process.log, wire.received.decode(), printed[0], printed[2]))
    assert (b"invoke_agent" in parrot.spans, "is not valid" in model.calls_of("clerk")[1].text) == (True, True)
    places = {"log": gateway.process.log, "answers": wire.received, "spans": parrot.spans, "commands": str(printed)}
    assert_clean(places | {"prompts": str([call.body for call in model.calls])} | stored(home, database), *issued)


@pytest.mark.parametrize(
    "account",
    [
        {"kind": "deerflow", "username": "muster@example.com", "password": "CANARY-upstream"},
        {"kind": "langgraph", "api_key": "CANARY-upstream", "token": "CANARY-bearer"},
    ],
    ids=lambda account: account["kind"],
)
async def test_of_an_upstream(configure, spawn, stack, parrot, home, database, account):
    configure(upstream=account | {"url": f"{parrot.url}/403"}, logging=TALKATIVE)
    gateway = await spawn()
    wire = await stack.enter_async_context(proxy_to(gateway.url))
    ada, stranger = [await stack.enter_async_context(Client(wire.url, token)) for token in ("token-ada", TOKEN)]
    await ada.get("/api/agents")
    await ada.post(RUNS, json={"message": "Why?", "agent_names": ["writer"]})
    await ada.get("/ready")
    await stranger.get("/api/agents")
    await stranger.post(LOGIN, json={"username": "bob@example.com", "password": PASSWORD})
    printed = await output_of("ask", "Why?")
    await gateway.stop(signal.SIGTERM)
    assert any("CANARY-upstream" in each for each in parrot.heard)
    places = {"log": gateway.process.log, "answers": wire.received, "spans": parrot.spans, "command": printed}
    assert_clean(places | stored(home, database))


async def test_of_a_config_that_is_wrong(home):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        for config in (
            f"database_url: postgresql://muster:CANARY@{address}/muster",
            f"database_url: postgresql://muster@{address}/muster?password=CANARY&nonsense=1",
            f"database_url: postgresql://muster:CANARY%zz@{address}/muster?sslmode=never",
            "tool_servers: [{name: a, url: CANARY, headers: {a: [CANARY]}}]\nencryption_key: CANARY",
        ):
            (home / "config.yaml").write_text(config)
            said = await asyncio.gather(output_of("serve", "--port", "0"), output_of("doctor"))
            assert ("Error: " in said[0], "FAIL" in said[1]) == (True, True), said
            assert_clean({config: str(said)})
