"""The docs' examples run, and what their prose lists agrees with the code."""

import itertools
import json
import os
import re
import shlex
import sys
from collections import Counter

import pytest
import typer

import muster
from app.adapters.cli.root import cli
from app.auth.logins import hash_password
from app.settings import UpstreamSettings, load_settings
from app.upstream.langgraph.context import GraphContext
from muster.strategies import STRATEGIES
from reference.flags import all_commands
from tests.support.docs import LOCAL_MODEL, PAGES, blocks, need, with_output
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

CLAIMED = {
    ("docs/guides/choosing.md", "bash"): (1, "test_docs.py"),
    ("docs/guides/choosing.md", "json"): (1, "test_docs.py"),
    ("docs/guides/deployment.md", "bash"): (2, "deploy/test_compose.py"),
    ("docs/guides/deployment.md", "dotenv"): (1, "deploy/test_nginx.py"),
    ("docs/guides/deployment.md", "nginx"): (1, "test_docs.py"),
    ("docs/guides/evals.md", "console"): (4, "app/evals/test_comparing.py"),
    ("docs/guides/evals.md", "csv"): (1, "app/evals/test_comparing.py"),
    ("docs/guides/evals.md", "python"): (1, "app/evals/test_comparing.py"),
    ("docs/guides/evals.md", "yml"): (1, "app/evals/test_comparing.py"),
    ("docs/guides/files.md", "bash"): (1, "test_docs.py"),
    ("docs/guides/http.md", "bash"): (3, "test_docs.py"),
    ("docs/guides/http.md", "python"): (1, "protocols/test_recipes.py"),
    ("docs/guides/http.md", "ts"): (1, "clients/test_typescript.py"),
    ("docs/guides/monitoring.md", "yml"): (1, "app/monitoring/test_metrics.py"),
    ("docs/guides/openai.md", "js"): (1, "protocols/test_recipes.py"),
    ("docs/guides/openai.md", "python"): (2, "test_docs.py"),
    ("docs/guides/protocols.md", "js"): (2, "protocols/test_recipes.py"),
    ("docs/guides/protocols.md", "python"): (1, "protocols/test_recipes.py"),
    ("docs/guides/tools.md", "markdown"): (1, "test_docs.py"),
    ("docs/guides/turns.md", "bash"): (1, "test_docs.py"),
    ("docs/guides/turns.md", "js"): (2, "sdks/test_sdks.py"),
    ("docs/guides/turns.md", "python"): (1, "sdks/test_sdks.py"),
    ("docs/guides/upstreams.md", "dotenv"): (2, "deploy/test_compose.py"),
    ("docs/guides/webhooks.md", "bash"): (1, "protocols/test_recipes.py"),
    ("docs/guides/webhooks.md", "python"): (1, "protocols/test_webhooks.py"),
    ("docs/reference/commands.md", "console"): (1, "test_docs.py"),
    ("docs/reference/strategies.md", "json"): (1, "test_docs.py"),
    ("docs/reference/upstreams.md", "json"): (1, "test_docs.py"),
    ("docs/tutorial.md", "console"): (6, "test_tutorial.py"),
    ("docs/tutorial.md", "csv"): (1, "test_tutorial.py"),
    ("docs/tutorial.md", "diff"): (2, "test_tutorial.py"),
    ("docs/tutorial.md", "python"): (1, "test_tutorial.py"),
}
"""The examples that have tests of their own: how many a page has in a language, and where to start looking.

Any other must be a config (`yaml`), a program (`python`), commands (`sh`), or what is printed (`text`).
"""
TOO_HEAVY = ("docker compose ", "python3 -m venv ", ".servers/own/bin/langgraph ", "/tmp/model/bin/")
"""Commands that need Docker's daemon, or install another server. Of these only the syntax is checked."""
CLIENTS = {"bash": ("bash", "curl", "jq"), "js": ("node",)}


def test_no_example_goes_without_a_test():
    found = Counter((name_of(page), language) for page in PAGES for language in fences(page))
    unclaimed = {place for place in found.keys() - CLAIMED if place[1] not in ("yaml", "python", "sh", "text")}
    assert unclaimed == set(), "Give these a test, and add them to CLAIMED."
    for (page, language), (count, test) in CLAIMED.items():
        assert found[page, language] == count, f"Have {test} run each {language} example of {page}."
        assert page in (ROOT / "tests" / test).read_text(encoding="utf-8")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def fences(page):
    """The language of each block. One that is indented, or has none, would be passed over, and so has a wrong one."""
    openings = re.findall(r"^ *(?:```|~~~).*", page.read_text(encoding="utf-8"), re.M)[::2]
    return [opening.removeprefix("```") for opening in openings]


def programs():
    pages = [page for page in PAGES if (name_of(page), "python") not in CLAIMED]
    return [
        pytest.param(code, shown, id=f"{page.name}-{number}")
        for page in pages
        for number, (code, shown) in enumerate(with_output(page, "python"), 1)
    ]


@pytest.fixture(params=CLIENTS)
def language(request):
    need(*CLIENTS[request.param])
    return request.param


async def documented_client(language, home, **variables):
    script = home / f"client.{'mjs' if language == 'js' else 'sh'}"
    script.write_text(blocks("docs/guides/turns.md", language)[0], encoding="utf-8")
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
    assert all(part in model.calls[-1].text for part in ('What about "$HOME"?', "facts"))
    assert re.search("Failure of writer|执行 Draft 工作失败", model.calls[-1].text)


@pytest.mark.parametrize(
    ("failure", "said"), [(Reply([chunk(content="Half"), HANG_UP]), "broke off"), (refuses(401), "401")]
)
async def test_a_documented_client_takes_no_failure_for_an_answer(start, model, home, language, failure, said):
    gateway = await start(specialists=["researcher", "analyst", "writer"])
    model.script(failure)
    done = await documented_client(language, home, MUSTER_URL=gateway.url, MUSTER_TOKEN="token-ada")
    assert (done.code != 0, said in done.stderr, done.stdout) == (True, True, "")


async def test_the_readme_shows_what_the_demo_prints_with_no_config_key_or_server(home):
    shown = blocks("README.md", "text")[0]
    question = re.search(r"QUESTION \?= (.*)", (ROOT / "Makefile").read_text())[1]
    done = await run_muster("ask", "--demo", question)
    assert (done.code, done.stderr, [path.name for path in (home / "data").iterdir()]) == (0, "", ["demo"])
    printed = done.stdout.splitlines()
    for line in shown.splitlines():
        assert any(each.startswith(line.removesuffix(" ...")) for each in printed), line


@pytest.mark.parametrize(("code", "shown"), programs())
async def test_a_python_example_prints_what_is_shown(model, code, shown):
    if LOCAL_MODEL in code and not shown:
        model.script(replies("A verse"))
        shown = "A verse\n"
    done = await run(sys.executable, "-c", code.replace(LOCAL_MODEL, model.url))
    assert (done.code, done.stdout, done.stderr) == (0, shown, "")


async def test_each_shell_command_works():
    need("make")
    for line in (line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()):
        program, *arguments = shlex.split(line, comments=True)
        if line.startswith(TOO_HEAVY):
            done = await run("sh", "-nc", line)
        elif program == "make":
            done = await run("make", "--dry-run", *arguments, cwd=ROOT)
        else:
            assert program in ("muster", ".venv/bin/muster"), f"Nothing runs this: {line}"
            done = await run_muster(*arguments)
        assert done.code == 0, (line, done.stderr)


async def test_the_doctor_prints_what_is_shown(home):
    command, *shown = blocks("docs/reference/commands.md", "console")[0].replace("/srv/muster", str(home)).splitlines()
    (home / "config.yaml").touch()
    assert (await run_muster(*command.split()[2:])).stdout.splitlines() == shown


def test_the_commands_that_are_shown_as_text_can_be_parsed():
    shown = (line for page in PAGES for block in blocks(page, "text") for line in block.splitlines())
    commands = [shlex.split(line)[1:] for line in shown if line.startswith(("muster ask ", "muster runs "))]
    for words in commands:
        command = typer.main.get_command(cli)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        flags = {flag for parameter in command.params for flag in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= flags, words
    assert commands


def test_the_assistants_context_and_the_included_file_are_real():
    [assistant] = map(json.loads, blocks("docs/reference/upstreams.md", "json"))
    assert assistant["graph_id"] == UpstreamSettings().graph
    assert GraphContext(**assistant["context"]).model_dump(exclude_unset=True) == assistant["context"]
    [included] = re.findall(r"include /path/to/muster/(\S+);", blocks("docs/guides/deployment.md", "nginx")[0])
    assert (ROOT / included).is_file()


async def test_the_coordinators_first_call(spawn):
    need("bash", "curl", "jq")
    [(script, shown)] = with_output("docs/guides/choosing.md", "bash")
    gateway = await spawn("--demo", "--token", "secret")
    assert (await run("bash", "-c", script.replace("http://127.0.0.1:8000", gateway.url))).stdout == shown


@pytest.mark.parametrize("page", ["docs/guides/http.md", "docs/guides/files.md"])
async def test_a_pages_curl_examples_work_one_after_another(spawn, page):
    need("bash", "curl", "jq")
    gateway = await spawn("--demo", "--token", "secret")
    scripts, shown = zip(*with_output(page, "bash"), strict=True)
    script = "".join(scripts).replace("http://127.0.0.1:8000", gateway.url)
    done = await run("bash", "-euc", script, env=os.environ | {"MUSTER_TOKEN": "secret"})
    assert (done.stdout, done.stderr) == ("".join(shown), "")


@pytest.mark.parametrize("code", blocks("docs/guides/openai.md", "python"), ids=["chat", "responses"])
async def test_the_openai_example_calls_the_packaged_team(spawn, code):
    gateway = await spawn("--demo", "--token", "secret")
    os.environ["MUSTER_TOKEN"] = "secret"
    done = await run(sys.executable, "-c", code.replace("http://127.0.0.1:8000", gateway.url))
    assert done.stdout.startswith("[scripted demo] The team has reported: 3 results"), done.stderr


async def test_the_mcp_hosts_settings():
    [server] = json.loads(blocks("docs/guides/choosing.md", "json")[0])["mcpServers"].values()
    done = await run_muster(*server["args"], stdin='{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
    assert (server["command"], json.loads(done.stdout)["result"]) == ("muster", {})


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_strategy_makes_as_many_calls_as_is_said(strategy):
    page = (ROOT / "docs/guides/choosing.md").read_text(encoding="utf-8")
    formula = re.search(rf"^\| `{strategy}` \| [^|]+ \| `([^`]+)`", page, re.M)[1]
    plan, numbers = blocks("docs/reference/strategies.md", "json")[0], itertools.count()
    coordinator = team_of(supervisor=plan, researcher=lambda _: f"vote:researcher {next(numbers)}", writer="Text")
    result = coordinator.run("x", strategy, rounds=5, order=["supervisor", "writer", "researcher"])
    assert len(coordinator.runs.get(result["meta"]["run_id"]).spans) == eval(formula, {"n": 3, "r": 5, "t": 2})


def test_every_public_name_is_documented():
    page = (ROOT / "docs/reference/library.md").read_text(encoding="utf-8")
    names = {*muster.__all__, *muster.strategies.__all__, *muster.runtime.__all__} - {"__version__"}
    assert [name for name in names if not re.search(rf"[`.]{name}\b|import .*\b{name}\b", page)] == []


@pytest.mark.parametrize("example", [block for page in PAGES for block in blocks(page, "yaml")])
def test_every_config_example_loads_without_a_warning(home, caplog, example):
    os.environ |= {name: f"a secret for {name}, long enough for any use" for name in re.findall(r"\$\{(\w+)}", example)}
    os.environ["WEBHOOK_SECRET"] = f"whsec_{'A' * 32}"
    (home / "skills/haiku").mkdir(parents=True)
    (home / "skills/haiku/SKILL.md").write_text(blocks("docs/guides/tools.md", "markdown")[0])
    (home / "config.yaml").write_text(example.replace("$argon2id$...", hash_password("x")), encoding="utf-8")
    assert "haiku" in load_settings().skills
    assert caplog.messages == []


def test_the_shipped_example_of_a_local_server_loads_once_uncommented(home, caplog):
    shipped = (ROOT / "config.yaml").read_text(encoding="utf-8")
    (home / "config.yaml").write_text(re.sub(r"(?m)^  # (- name|  \w)", r"  \1", shipped), encoding="utf-8")
    assert [model.name for model in load_settings().models if not model.unset_variable()] == ["local"]
    assert caplog.messages == []


def test_every_flag_has_help():
    assert [(name, flag.name) for name, command in all_commands() for flag in command.params if not flag.help] == []


async def test_every_route_is_in_a_documented_group(ada):
    table = (ROOT / "docs/reference/api.md").read_text(encoding="utf-8").partition("\n## ")[0]
    groups = tuple(f"{prefix}/" for prefix in re.findall(r"`(/[^`]+)`", table))
    paths = (await ada.ok("GET", "/openapi.json"))["paths"]
    assert [path for path in paths if not f"{path}/".startswith(groups)] == []


def test_the_source_files_that_the_guide_to_extending_names_exist():
    page = (ROOT / "docs/guides/extending.md").read_text(encoding="utf-8")
    paths = re.findall(r"`((?:app|muster|tests)/[^`]*)`", page)
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_index_links_to_every_page():
    index = ROOT / "docs/README.md"
    linked = {index.parent / link for link in re.findall(r"\]\(([^)#]+)", index.read_text(encoding="utf-8"))}
    assert set(PAGES) - linked == {ROOT / "README.md", index}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "examples/README.md"], ids=name_of)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text(encoding="utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / (path or page.name)
        assert target.exists(), link
        headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M) if anchor else [""]
        assert anchor in (re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings), link
