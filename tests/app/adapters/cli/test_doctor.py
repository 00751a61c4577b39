import asyncio
import socket
import sqlite3
from contextlib import closing

import pytest
import yaml
from aiohttp import web

from tests.support.processes import run_muster
from tests.support.scripted_model import calls, refuses, says

KEY = "canary-0123456789"
HTML = "<!DOCTYPE html><title>Welcome</title>"


class Report:
    def __init__(self, done):
        assert done.stderr == ""
        assert KEY not in done.stdout
        self.lines = [(line[:4].strip(), line[6:16].strip(), line[18:]) for line in done.stdout.splitlines()]
        assert {level for level, _, _ in self.lines} <= {"ok", "warn", "FAIL"}
        assert done.code == (1 if self.said("FAIL") else 0)

    @property
    def verdicts(self):
        return [f"{level} {subject}" for level, subject, _ in self.lines]

    def said(self, level, subject=None):
        return [text for each, about, text in self.lines if each == level and subject in (None, about)]


@pytest.fixture
def doctor(home):
    """Runs it on a config of these sections. The packaged models have no key here, so no provider is called."""

    async def examine(*flags, **sections):
        if sections:
            (home / "config.yaml").write_text(yaml.safe_dump(sections))
        return Report(await run_muster("doctor", *flags))

    return examine


@pytest.fixture
def serve(stack):
    """Starts a loopback server that answers every request with `handler`, and gives its URL."""

    async def start(handler):
        runner = web.ServerRunner(web.Server(handler, handler_cancellation=True), shutdown_timeout=0.01)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{runner.addresses[0][1]}"

    return start


@pytest.fixture
def down():
    """The URL of a port that is ours, and takes no connection."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def respond(body, status=200):
    if isinstance(body, str):
        return web.Response(text=body, status=status, content_type="text/html", headers={"location": "/moved"})
    return web.json_response(body, status=status)


def answering(routes):
    """`routes` maps a path to a body, or to a body and a status."""

    async def handler(request):
        answer = routes.get(request.path, ({"detail": "Not Found"}, 404))
        return respond(*answer) if isinstance(answer, tuple) else respond(answer)

    return handler


def error(status, message, **more):
    return {"error": {"message": message, **more}}, status


def listing(*names):
    return {"data": [{"id": name} for name in names]}


@pytest.fixture
async def good(serve):
    """A model whose server lists it, for the right key only."""

    async def handler(request):
        assert (request.method, request.path) == ("GET", "/v1/models")
        if request.headers.get("authorization") == f"Bearer {KEY}":
            return respond(listing("good"))
        return respond(*error(401, "Wrong key"))

    return {"name": "good", "base_url": f"{await serve(handler)}/v1", "api_key": KEY}


async def test_a_sound_set_up_gets_one_line_for_each_check(doctor, good, home):
    report = await doctor("--data-dir", "elsewhere", models=[good])
    assert report.verdicts == ["ok config", "ok database", "ok model", "ok upstream", "ok skill"]
    assert report.said("ok", "config") == [str(home / "config.yaml")]
    assert report.said("ok", "database")[0].startswith("elsewhere/muster.db")


async def test_with_no_key_it_names_the_variables_and_the_demo_needs_none(doctor):
    [failure] = (await doctor()).said("FAIL")
    assert "Set one of DEEPSEEK_API_KEY, GLM_API_KEY, OPENAI_API_KEY" in failure
    assert (await doctor("--demo")).verdicts == ["ok config", "ok database", "ok models", "ok upstream", "ok skill"]


async def test_each_mistake_in_a_config_gets_its_line(doctor):
    report = await doctor(languag="en", limits={"turns": 0}, jwt_secret=KEY)
    assert report.verdicts == ["FAIL config", "FAIL config", "warn config", "warn the rest"]
    assert [text.split(": ")[1] for text in report.said("FAIL")] == ["jwt_secret", "limits.turns"]
    assert "No such file" in (await doctor("--config", "absent.yaml")).said("FAIL", "config")[0]


async def test_doubts_about_a_config_are_only_warnings(doctor, good, home):
    (home / ".env").write_text(f"A=1\nDEEPSEEK_API_KEY {KEY}\n")
    report = await doctor(models=[good], languag="en")
    in_env, in_config = report.said("warn", "config")
    assert (".env: line 2" in in_env, "The nearest is language" in in_config) == (True, True)
    assert not report.said("FAIL")


def overwrite(file, offset, content):
    with file.open("r+b") as opened:
        opened.seek(offset)
        opened.write(content)


def from_the_future(file):
    with closing(sqlite3.connect(file)) as db, db:
        db.execute("UPDATE alembic_version SET version_num = '9999'")


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda file: file.write_text(HTML), "not a database"),
        # Permissions do not bind root. SQLite only reads a file whose header names a later format for writing.
        (lambda file: overwrite(file, 18, b"\x03"), "readonly database"),
        (lambda file: overwrite(file, file.stat().st_size - 8192, b"\xff" * 64), "a backup"),
        (from_the_future, "Upgrade Muster"),
    ],
    ids=["other file", "read-only", "damaged", "newer"],
)
async def test_a_bad_database_fails_and_the_other_checks_still_run(doctor, good, home, spoil, said):
    await run_muster("token", "--list")
    spoil(home / "data/muster.db")
    report = await doctor(models=[good])
    assert report.verdicts == ["ok config", "FAIL database", "ok model", "ok upstream", "ok skill"]
    assert said in report.said("FAIL")[0]


async def test_a_model_that_cannot_be_called_fails_only_where_it_is_the_default_or_an_agents(doctor, good):
    unset = good | {"api_key": "${ABSENT_KEY}"}
    models = [unset | {"name": "spare"}, good, unset | {"name": "named"}, good | {"name": "stale", "api_key": "old"}]
    report = await doctor(models=models, agents=[{"name": "mock", "kind": "mock", "model": "named"}])
    assert report.verdicts[3:7] == ["warn model", "ok model", "warn model", "warn model"]
    assert "agents[0].model is ignored" in report.said("warn", "config")[0]
    assert "Set ABSENT_KEY" in report.said("warn", "model")[0]

    agents = [{"name": "poet", "kind": "model", "model": "named"}]
    of_agent, default = (await doctor(models=models, agents=agents, default_model="stale")).said("FAIL")
    assert ("Set ABSENT_KEY" in of_agent, of_agent.endswith("It is the model of poet.")) == (True, True)
    assert default == "Model 'stale' answered HTTP 401: Wrong key. Check its key. It is the default model."


ANSWERS = {
    "listed": (listing("other", "listed:latest"), "ok", "accepts the key"),
    "unlisted": (listing("other"), "warn", "does not list 'unlisted'"),
    "empty": ({"data": None}, "warn", "does not list 'empty'"),
    "no-route": ((HTML, 404), "warn", "untried"),
    "page": (HTML, "warn", "untried"),
    "busy": (error(429, "Slow down"), "warn", "untried"),
    "scoped": (error(403, "Missing scopes: api.model.read"), "warn", "untried"),
    "key-unasked": (error(400, "Unknown route"), "warn", "untried"),
    "echo": (error(401, f"\x1b[2JNo\u2028key {KEY}\rhere"), "FAIL", "[2JNo key *** here. Check its key."),
    "invalid": (error(400, "API key not valid"), "FAIL", "API key not valid"),
    "broke": (error(429, "Pay", code="1113"), "FAIL", "balance"),
    "redirect": (("", 308), "FAIL", "final address"),
    "proxy": ((HTML, 502), "FAIL", "HTTP 502"),
}


async def test_what_a_models_server_answers_decides_its_line(doctor, serve):
    url = await serve(answering({f"/{name}/models": answer for name, (answer, _, _) in ANSWERS.items()}))
    report = await doctor(
        models=[{"name": name, "base_url": f"{url}/{name}", "api_key": KEY} for name in ANSWERS],
        agents=[{"name": name, "kind": "model", "model": name} for name in ANSWERS],
    )
    lines = [(level, text) for level, subject, text in report.lines if subject == "model"]
    for (level, text), (_, wanted, said) in zip(lines, ANSWERS.values(), strict=True):
        assert (level, said in text, text.isprintable()) == (wanted, True, True), text


async def test_models_are_tried_together_and_a_dead_server_holds_nothing_up(doctor, serve, down):
    together = asyncio.Barrier(2)

    async def handler(request):
        await (asyncio.Event() if "silent" in request.path else together).wait()
        return respond(listing("a", "b"))

    url = await serve(handler)
    models = [{"name": name, "base_url": url} for name in "ab"]
    models += [{"name": "silent", "base_url": f"{url}/silent", "timeout": 0.2}]
    models += [{"name": "down", "base_url": down}]
    report = await doctor(models=models)
    assert len(report.said("ok", "model")) == 2
    silent, unreachable = report.said("warn")
    assert ("no answer in 0.2 s" in silent, "cannot be reached" in unreachable) == (True, True)


def replace_skill(home, body):
    (home / "skills/mine").mkdir(parents=True, exist_ok=True)
    (home / "skills/mine/SKILL.md").write_text(f"---\nname: agent_orchestration\ndescription: Mine.\n---\n{body}")


async def test_a_replaced_skill_must_teach_the_payload(doctor, good, home):
    replace_skill(home, "A leader dispatches a task to each agent.")
    [failure] = (await doctor(models=[good])).said("FAIL", "skill")
    replace_skill(home, failure.partition("Put ")[2].partition(" into")[0])
    assert (await doctor()).verdicts[-1] == "ok skill"


DEERFLOW = {
    "/health": {},
    "/api/v1/auth/login/local": {"access_token": "issued"},
    "/api/agents": {"agents": []},
    "/api/models": {"models": []},
    "/api/skills": {"skills": []},
    "/api/memory/config": {},
}
LANGGRAPH = {"/info": {}, "/assistants/search": [{"assistant_id": "1", "graph_id": "muster", "name": "muster"}]}
ACCOUNTS = {"deerflow": {"username": "muster@example.com", "password": KEY}, "langgraph": {"token": KEY}}


def at(kind, url):
    return {"kind": kind, "url": url, **ACCOUNTS[kind]}


async def test_on_deerflow_no_key_is_needed_and_the_skill_has_one_line(doctor, serve, home):
    report = await doctor(upstream=at("deerflow", await serve(answering(DEERFLOW))))
    assert report.verdicts[2:] == ["ok models", "ok upstream", "ok login", "ok agents API", "ok skill"]
    assert "DeerFlow" in report.said("ok", "skill")[0]
    replace_skill(home, "Lead well.")
    assert (await doctor()).verdicts[-2:] == ["ok agents API", "FAIL skill"]


async def test_on_langgraph_a_key_that_fails_here_is_only_a_warning(doctor, serve, good):
    models = [good | {"api_key": "old"}, good | {"name": "unset", "api_key": "${ABSENT_KEY}"}]
    report = await doctor(upstream=at("langgraph", await serve(answering(LANGGRAPH))), models=models)
    refused, unset = report.said("warn", "model")
    assert ("HTTP 401" in refused, "Set ABSENT_KEY where the graph runs" in unset) == (True, True)
    assert report.verdicts[4:] == ["ok upstream", "ok login", "ok agents API", "ok graph", "ok skill"]


@pytest.mark.parametrize("kind", ACCOUNTS)
async def test_an_upstream_that_is_down_fails_beside_a_bad_database(doctor, down, home, kind):
    (home / "data").write_text("A file, where the folder should be.")
    report = await doctor(upstream=at(kind, down))
    assert [each for each in report.verdicts if "FAIL" in each] == ["FAIL database", "FAIL upstream"]
    assert "no connection. Check that it runs" in report.said("FAIL", "upstream")[0]
    assert report.verdicts[-1] == "ok skill"


@pytest.mark.parametrize(
    ("kind", "routes", "subject", "said"),
    [
        ("deerflow", {"/health": HTML}, "upstream", "in HTML"),
        ("langgraph", {"/info": (HTML, 502)}, "upstream", "in HTML"),
        ("deerflow", LANGGRAPH, "upstream", "upstream.kind"),
        ("deerflow", DEERFLOW | {"/api/v1/auth/login/local": ({}, 401)}, "login", "upstream.password"),
        ("langgraph", LANGGRAPH | {"/assistants/search": ({}, 401)}, "login", "upstream.token"),
        ("langgraph", LANGGRAPH | {"/assistants/search": ({"detail": f"\x1b[2JNot {KEY}"}, 403)}, "login", "Not ***"),
        ("deerflow", DEERFLOW | {"/api/agents": ({"detail": "Set agents_api.enabled"}, 403)}, "agents API", "enabled"),
    ],
)
async def test_a_fault_of_the_upstream_is_one_failure(doctor, serve, kind, routes, subject, said):
    report = await doctor(upstream=at(kind, await serve(answering(routes))))
    [failure] = report.said("FAIL")
    assert (f"FAIL {subject}" in report.verdicts, said in failure, failure.isprintable()) == (True, True, True)


async def test_on_request_each_model_that_has_a_key_is_given_a_tool_to_call(doctor, model):
    def reply(call):
        name, last = call.body["model"], call.messages[-1]
        if name == "locked" or (name == "toolless" and "tools" in call.body):
            return refuses(401 if name == "locked" else 400, f"Tools are not supported for {KEY}")
        if name == "good":
            return says(last["content"]) if last["role"] == "tool" else calls("door_code", {"door": "front"})
        return says("It is 1.")

    model.script_by_rule(leader=reply)
    served = [{"name": name, "base_url": model.url, "api_key": KEY} for name in ("good", "lazy", "toolless", "locked")]
    models = [*served, {"name": "claude", "provider": "anthropic"}]
    await doctor(models=models)
    assert model.calls == []
    report = await doctor("--call", models=models)
    assert "calls a tool, and answers from its result" in report.said("ok", "model")[0]
    causes = ("did not call the tool", "takes no tools", "Check its key", "Set ANTHROPIC_API_KEY")
    assert all(cause in text for cause, text in zip(causes, report.said("warn", "model"), strict=True))
