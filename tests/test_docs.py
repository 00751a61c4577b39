"""The docs' examples run, and their tables agree with the code."""

import ast
import itertools
import json
import os
import re
import shlex
import sys

import pytest

import muster
from app.auth.passwords import hash_password
from app.settings import Limits, UpstreamSettings, load_settings
from app.settings.schema import Auth, Config, Jwt, Retention
from muster.agents.kinds import AgentConfig
from muster.config.team import CoordinatorConfig
from muster.models.model import Model
from muster.strategies import STRATEGIES
from muster.tools.config import ToolServerConfig
from tests.support.docs import PAGES, blocks, need, with_output
from tests.support.processes import ROOT, run, run_muster
from tests.support.scripted_model import (
    HANG_UP,
    Reply,
    chunk,
    dispatches_in_text,
    every_time,
    refuses,
    replies,
    says,
)
from tests.support.teams import team_of

CONFIG_PAGE = (ROOT / "docs/config.md").read_text(encoding="utf-8")
CLIENTS = {"bash": ("bash", "curl", "jq"), "js": ("node",)}


@pytest.fixture(params=CLIENTS)
def language(request):
    need(*CLIENTS[request.param])
    return request.param


async def documented_client(language, home, **variables):
    script = home / f"client.{'mjs' if language == 'js' else 'sh'}"
    script.write_text(blocks("docs/clients.md", language)[0], encoding="utf-8")
    return await run(CLIENTS[language][0], str(script), 'What about "$HOME"?', env=os.environ | variables)


@pytest.mark.contract
async def test_a_documented_client_does_a_whole_job(start, model, home, language):
    gateway = await start(specialists=["researcher", "analyst", "writer"])
    task = 'Say "hi"\nto $(them) \\ 你好'
    model.script(dispatches_in_text(researcher=task, writer="Draft"), says("The answer"))
    model.script(researcher=says("<facts>"), writer=every_time(refuses(500)))
    done = await documented_client(language, home, MUSTER_URL=gateway.url, MUSTER_TOKEN="token-ada")
    printed = [line for line in done.stdout.splitlines() if not line.startswith("Round")]
    assert (done.code, printed) == (0, ["The answer"]), done.stderr
    assert task in model.calls_of("researcher")[0].messages[-1]["content"]
    assert all(part in model.calls[-1].text for part in ('What about "$HOME"?', "facts", "执行 Draft 工作失败"))


@pytest.mark.parametrize(
    ("failure", "said"), [(Reply([chunk(content="Half"), HANG_UP]), "broke off"), (refuses(401), "401")]
)
async def test_a_documented_client_takes_no_failure_for_an_answer(start, model, home, language, failure, said):
    gateway = await start(specialists=["researcher", "analyst", "writer"])
    model.script(failure)
    done = await documented_client(language, home, MUSTER_URL=gateway.url, MUSTER_TOKEN="token-ada")
    assert (done.code != 0, said in done.stderr, done.stdout) == (True, True, "")


async def test_the_readme_shows_what_the_demo_prints():
    [shown] = blocks("README.md", "text")
    question = re.search(r"QUESTION \?= (.*)", (ROOT / "Makefile").read_text())[1]
    printed = (await run_muster("ask", "--demo", question)).stdout.splitlines()
    for line in shown.splitlines():
        assert any(each.startswith(line.removesuffix(" ...")) for each in printed), line


@pytest.mark.parametrize(("code", "shown"), with_output("docs/library.md", "python"), ids=lambda text: len(text))
async def test_a_python_example_prints_what_is_shown(model, code, shown):
    if not shown:
        model.script(replies("A verse"))
    done = await run(sys.executable, "-c", code.replace("http://127.0.0.1:11434/v1", model.url))
    assert (done.stdout, done.stderr) == (shown or "A verse\n", "")


async def test_the_coordinators_first_call(spawn):
    need("bash", "curl", "jq")
    [(script, shown)] = with_output("docs/coordinator.md", "bash")
    gateway = await spawn("--demo", "--token", "secret")
    assert (await run("bash", "-c", script.replace("http://127.0.0.1:8000", gateway.url))).stdout == shown


async def test_the_examples_of_runs_follow_one_and_approve_another(spawn):
    need("bash", "curl", "jq")
    gateway = await spawn("--demo", "--token", "secret")
    scripts, shown = zip(*with_output("docs/runs.md", "bash"), strict=True)
    script = "".join(scripts).replace("http://127.0.0.1:8000", gateway.url)
    done = await run("bash", "-euc", script, env=os.environ | {"MUSTER_TOKEN": "secret"})
    assert (done.stdout, done.stderr) == ("".join(shown), "")


async def test_the_openai_example_calls_the_packaged_team(spawn):
    [code], gateway = blocks("docs/chat.md", "python"), await spawn("--demo", "--token", "secret")
    os.environ["MUSTER_TOKEN"] = "secret"
    done = await run(sys.executable, "-c", code.replace("http://127.0.0.1:8000", gateway.url))
    assert done.stdout.startswith("[scripted demo] The team has reported: 3 results"), done.stderr


async def test_the_readmes_run_and_the_mcp_hosts_settings():
    command = shlex.split(blocks("README.md", "sh")[-1])
    assert "== FINAL ==" in (await run_muster(*command[1:])).stdout
    [server] = json.loads(blocks("docs/coordinator.md", "json")[-1])["mcpServers"].values()
    done = await run_muster(*server["args"], stdin='{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
    assert (server["command"], json.loads(done.stdout)["result"]) == ("muster", {})


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_strategy_makes_as_many_calls_as_is_said(strategy):
    page = (ROOT / "docs/coordinator.md").read_text(encoding="utf-8")
    formula = re.search(rf"^\| `{strategy}` \| [^|]+ \| `([^`]+)`", page, re.M)[1]
    plan, numbers = blocks("docs/coordinator.md", "json")[0], itertools.count()
    coordinator = team_of(supervisor=plan, researcher=lambda _: f"vote:researcher {next(numbers)}", writer="Text")
    result = coordinator.run("x", strategy, rounds=5, order=["supervisor", "writer", "researcher"])
    assert len(coordinator.runs.get(result["meta"]["run_id"]).spans) == eval(formula, {"n": 3, "r": 5, "t": 2})


def test_every_public_name_is_documented():
    page = (ROOT / "docs/library.md").read_text(encoding="utf-8")
    names = {*muster.__all__, *muster.strategies.__all__, *muster.runtime.__all__} - {"__version__"}
    assert [name for name in names if not re.search(rf"[`.]{name}\b|import .*\b{name}\b", page)] == []


@pytest.mark.parametrize("example", [block for page in PAGES for block in blocks(page, "yaml")])
def test_every_config_example_loads_without_a_warning(home, caplog, example):
    os.environ["CI_TOKEN"] = os.environ["SEARCH_TOKEN"] = os.environ["DEERFLOW_PASSWORD"] = "a-secret"
    (home / "skills/haiku").mkdir(parents=True)
    (home / "skills/haiku/SKILL.md").write_text(blocks("docs/config.md", "markdown")[0])
    (home / "config.yaml").write_text(example.replace("$argon2id$...", hash_password("x")), encoding="utf-8")
    assert "haiku" in load_settings().skills
    assert caplog.messages == []


def test_the_shipped_example_of_a_local_server_loads_once_uncommented(home, caplog):
    shipped = (ROOT / "config.yaml").read_text(encoding="utf-8")
    (home / "config.yaml").write_text(re.sub(r"(?m)^  # (- name|  \w)", r"  \1", shipped), encoding="utf-8")
    assert [model.name for model in load_settings().models if not model.unset_variable()] == ["local"]
    assert caplog.messages == []


def test_every_key_is_documented_and_every_limit_with_its_default():
    for section in (Config, Model, AgentConfig, Auth, Jwt, CoordinatorConfig, Retention):
        assert [key for key in section.model_fields if f"`{key}`" not in CONFIG_PAGE] == []
    tools = (ROOT / "docs/tools.md").read_text(encoding="utf-8")
    assert [key for key in ToolServerConfig.model_fields if f"`{key}`" not in tools] == []
    upstreams = (ROOT / "docs/upstreams.md").read_text(encoding="utf-8")
    assert [key for key in UpstreamSettings.model_fields if f"`{key}`" not in upstreams] == []
    rows = re.findall(r"^\| `(\w+)` \| ([\d,]+|None)", CONFIG_PAGE.partition("## Limits")[2], re.M)
    assert {key: ast.literal_eval(default.replace(",", "")) for key, default in rows} == Limits().model_dump()


async def test_every_route_is_documented(ada):
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    paths = (await ada.ok("GET", "/openapi.json"))["paths"]
    routes = [f"`{method.upper()} {path}`" for path, methods in paths.items() for method in methods]
    assert [route for route in routes if route not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
