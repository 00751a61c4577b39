"""The docs' examples run, and their tables agree with the code."""

import os
import re
import sys

import pytest
import yaml

from app.auth.passwords import hash_password
from app.settings import Limits, UpstreamSettings, load_settings
from app.settings.schema import Auth, Config
from muster.agents.kinds import AgentConfig
from muster.models.model import Model
from tests.support.docs import PAGES, blocks, need
from tests.support.processes import ROOT, run, run_muster
from tests.support.scripted_model import (
    HANG_UP,
    Reply,
    answers_with,
    chunk,
    dispatches_in_text,
    every_time,
    refuses,
    says,
)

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


async def test_the_python_example_runs(model):
    model.script(answers_with({"choices": [{"message": {"content": "A verse"}}]}))
    [example] = blocks("docs/architecture.md", "python")
    done = await run(sys.executable, "-c", example.replace("http://127.0.0.1:11434/v1", model.url))
    assert (done.stdout, done.stderr) == ("A verse\n", "")


@pytest.mark.parametrize("example", [block for page in PAGES for block in blocks(page, "yaml")])
def test_every_config_example_loads_without_a_warning(home, caplog, example):
    os.environ["CI_TOKEN"] = os.environ["DEERFLOW_PASSWORD"] = "a-secret"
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
    for section in (Config, Model, AgentConfig, Auth):
        assert [key for key in section.model_fields if f"`{key}`" not in CONFIG_PAGE] == []
    upstreams = (ROOT / "docs/upstreams.md").read_text(encoding="utf-8")
    assert [key for key in UpstreamSettings.model_fields if f"`{key}`" not in upstreams] == []
    rows = re.findall(r"^\| `(\w+)` \| ([\d,]+)", CONFIG_PAGE.partition("## Limits")[2], re.M)
    assert {key: yaml.safe_load(default.replace(",", "")) for key, default in rows} == Limits().model_dump()


async def test_every_route_is_documented(ada):
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    paths = (await ada.ok("GET", "/openapi.json"))["paths"]
    routes = [f"`{method.upper()} {path}`" for path, methods in paths.items() for method in methods]
    assert [route for route in routes if route not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
