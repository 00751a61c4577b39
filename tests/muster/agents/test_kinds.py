import asyncio
import os
import traceback
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
import pytest
from aiohttp import web

from muster import Agent, AgentError, AgentFactory, BudgetExceeded, FallbackAgent
from tests.support import clock
from tests.support.scripted_model import USAGE, refuses, replies
from tests.support.sites import site
from tests.support.teams import Scripted, have_ended, on_model, python, sleeper, sleepers_ids, team_of

create = AgentFactory.create_agent
CONTEXT = [{"role": "user", "content": "Earlier"}]


@pytest.mark.parametrize(
    ("entry", "reply"),
    [
        ({}, "7"),
        ({"kind": "MOCK", "message_template": "{name} has {msg} {{}}", "unknown": 1}, "a has 7 {}"),
        ({"message_template": "{other}"}, "7"),
        ({"message_template": "{msg"}, "7"),
        ({"kind": "echo", "url": "n/a", "skills": "a,b", "timeout": 0}, "a echo: 7"),
        ({"handler": lambda message: [message]}, [7]),
        ({"kind": "custom", "handler": "operator:neg"}, -7),
    ],
)
def test_the_kinds_that_call_nothing_outside(entry, reply):
    agent = AgentFactory.from_config({"name": "a", "role": "r", "capabilities": "x, y"} | entry)
    assert (agent.handle(7), agent.role, agent.capabilities) == (reply, "r", {"x", "y"})


@pytest.mark.parametrize(
    ("entry", "named"),
    [
        ({"name": None}, "name"),
        ({"kind": "oracle"}, "kind"),
        ({"kind": "http"}, "url"),
        ({"kind": "http", "url": "file:///etc/hostname"}, "url"),
        ({"kind": "custom"}, "handler"),
        ({"kind": "custom", "handler": "no.such:function"}, "handler"),
        ({"kind": "custom", "handler": 3}, "handler"),
        ({"kind": "cli"}, "command"),
        ({"kind": "cli", "command": "x", "encoding": "morse"}, "encoding"),
        ({"kind": "fallback", "backends": []}, "backends"),
        ({"kind": "fallback", "backends": ["nobody"]}, "nobody"),
        ({"kind": "fallback", "backends": ["a"]}, "leads back"),
        ({"kind": "model"}, "models"),
    ],
)
def test_an_entry_that_cannot_be_built_names_its_fault(entry, named):
    with pytest.raises(ValueError, match=named):
        AgentFactory.from_config({"name": "a"} | entry)


@pytest.mark.parametrize(
    ("written", "cache"), [("1", True), ("TRUE", True), ("yes", True), ("on", True), ("off", False)]
)
def test_a_provider_kind_takes_its_options(written, cache):
    agent = create("DeepSeek", "a", cache=written, temperature="0.5", max_tokens="", base_url="http://x/v1/")
    assert (agent.provider, agent.model, agent.base_url) == ("deepseek", "deepseek-chat", "http://x/v1")
    assert (agent.cache, agent.temperature, agent.timeout, agent.retries) == (cache, 0.5, 60, 2)
    assert create("echo", "b", cache=written).cache is False


@asynccontextmanager
async def endpoint(respond):
    """Its URL, and the bodies that it has been sent."""
    bodies = []

    async def handle(request):
        bodies.append(await request.json())
        return await respond() if callable(respond) else respond

    async with site(handle) as url:
        yield f"{url}/?key=hidden", bodies


@pytest.mark.parametrize(("text", "reply"), [('{"a": [1]}', {"a": [1]}), ("plain 文", "plain 文")])
async def test_an_http_agent_posts_the_message_and_returns_json_or_text(text, reply):
    async with endpoint(web.Response(text=text)) as (url, bodies):
        assert await create("http", "a", url=url).ahandle({"n": 1}) == reply
    assert bodies == [{"message": {"n": 1}}]


@pytest.mark.parametrize(("send", "more"), [(None, {"context": CONTEXT}), (False, {})])
async def test_an_http_agent_is_offered_the_context(send, more):
    async with endpoint(web.Response(text="x")) as (url, bodies):
        await create("http", "a", url=url, send_context=send).ahandle("Now", CONTEXT)
    assert bodies == [{"message": "Now"} | more]


@pytest.mark.parametrize(
    ("respond", "cause"),
    [
        (lambda: web.Response(status=503), "HTTP 503"),
        (lambda: web.Response(status=307, headers={"location": "/"}), "HTTP 307"),
        (lambda: clock.fly, "timeout of 20 s"),
    ],
)
async def test_an_http_agent_fails_once_and_does_not_show_its_url(respond, cause):
    async with endpoint(respond()) as (url, bodies):
        with pytest.raises(RuntimeError, match=cause) as raised:
            await create("http", "a", url=url, timeout=clock.LIMIT).ahandle("x")
    assert (len(bodies), "hidden" in str(raised.value)) == (1, False)


def program(code, *args, **options):
    return AgentFactory.from_config({"name": "tool"} | python(code, *args, **options))


def test_a_cli_agent_gets_the_message_as_its_last_argument_with_no_shell(home):
    (home / "there").mkdir()
    agent = program("import os; print(sys.argv[1:], os.path.basename(os.getcwd()), '\\n')", "-x", cwd=home / "there")
    assert agent.handle("$(id) 'a' *") == """['-x', "$(id) 'a' *"] there"""


def test_no_message_is_taken_for_an_option_and_the_environment_is_ours_as_it_is():
    os.environ["GIVEN"] = "1"
    code = "import os; print(sys.argv[1:], os.environ['GIVEN'])"
    assert program(code).handle("--help\nGIVEN=2") == "[' --help\\nGIVEN=2'] 1"
    assert program(code, "x", "--").handle("--help") == "['x', '--', '--help'] 1"


def test_a_key_that_a_program_or_a_function_echoes_is_hidden():
    os.environ["GLM_API_KEY"] = "canary.0123"
    code = "import os; print('Bad', os.environ['GLM_API_KEY'], 'db://ada:canary@h', file=sys.stderr)"
    team = team_of(function=Scripted(OSError("Bad canary.0123 db://ada:canary@h")))
    team.register_agent(program(f"{code}; sys.exit(1)"))
    hidden = "Bad *** db://***@h"
    assert team.broadcast("x") == {"function": {"error": hidden}, "tool": {"error": f"Agent 'tool' exited 1: {hidden}"}}
    assert program(code).handle("x") == hidden


def test_a_handlers_lone_surrogates_are_replaced_and_any_other_value_is_left_alone():
    name, clean = os.fsdecode(b"a\xff"), {"文": ("😀", 1)}
    team = team_of(text=name, nested={name: [Path(name), 1]}, error=Scripted(OSError(name)), clean=clean)
    replies = team.broadcast("x")
    assert replies.pop("clean") is clean
    assert replies == {"text": "a?", "nested": {"a?": ["a?", 1]}, "error": {"error": "a?"}}


async def test_no_traceback_shows_a_url_or_what_a_server_echoes():
    async def babble(reader, writer):
        await reader.read(9999)
        writer.write(b"key-canary is no HTTP\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(babble, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/?k=key-canary"
        for agent in (create("http", "a", url=url), create("openai", "b", base_url=url, api_key="k", retries=0)):
            with pytest.raises(RuntimeError, match="cannot be reached") as raised:
                await agent.ahandle("x")
            assert "canary" not in "".join(traceback.format_exception(raised.value))


def test_a_cli_agent_answers_with_stderr_if_it_prints_nothing_else_and_in_its_encoding():
    assert program("sys.stderr.buffer.write('你好'.encode('gbk'))", encoding="gbk").handle("x") == "你好"


def test_a_cli_agent_reads_the_context_on_its_input():
    code = "print(sys.stdin.read(), sys.argv[1:])"
    assert program(code).handle("Now", CONTEXT) == "Earlier ['Now']"
    assert program(code, stdin=True).handle("Now", CONTEXT) == "Earlier\n\nNow []"
    assert program(code, stdin=True, send_context=False).handle("Now", CONTEXT) == "Now []"
    assert program("print('Unread')", stdin=True).handle("x" * 2**20) == "Unread"


@pytest.mark.parametrize(
    ("agent", "message", "cause"),
    [
        (program("sys.exit('It broke')"), "x", "'tool' exited 1: It broke"),
        (program("import time; time.sleep(60)", timeout=0.2), "x", "timeout of 0.2 s"),
        (create("cli", "tool", command="no-such-program"), "x", "'no-such-program'.*not found"),
        (program("pass"), "a\0b", "stdin: true"),
        (program("pass"), "x" * 2**22, "stdin: true"),
    ],
    ids=["exit", "timeout", "missing", "nul", "long"],
)
def test_a_cli_agent_says_why_it_failed(agent, message, cause):
    with pytest.raises(RuntimeError, match=cause):
        agent.handle(message)


async def test_cancelling_a_cli_agent_ends_its_program_and_what_that_started(home):
    calling = asyncio.create_task(AgentFactory.from_config({"name": "a"} | sleeper()).ahandle("x"))
    pids = await sleepers_ids(home)
    calling.cancel()
    assert await have_ended(pids)


@pytest.mark.parametrize("ticks", [1, 2, 3, 5])
async def test_so_does_cancelling_it_as_it_starts(ticks):
    before = set(psutil.Process().children())
    calling = asyncio.create_task(AgentFactory.from_config({"name": "a"} | sleeper()).ahandle("x"))
    for _ in range(ticks):
        await asyncio.sleep(0)
    calling.cancel()
    await asyncio.wait([calling])
    assert await have_ended([child.pid for child in set(psutil.Process().children()) - before])


async def test_a_fallback_moves_on_after_each_kind_of_failure_and_counts_the_winner(model):
    down, up = AgentFactory.from_configs(on_model(model, "down", "up", cache=True, capabilities="x"))
    unused = Scripted("Unused")
    backends = [Agent("a", Scripted(KeyError())), Agent("b", Scripted({"error": ""}), capabilities="y"), down, up]
    chain = FallbackAgent("chain", [*backends, Agent("last", unused)], "safe")
    model.script(down=[refuses(500)] * 2, up=replies("Yes"))
    assert [await chain.ahandle("Hi", CONTEXT) for _ in range(2)] == ["Yes", "Yes"]
    assert (unused.messages, "Earlier" in model.calls_of("up")[0].text) == ([], True)
    expected = {"role": "safe", "total_usage": USAGE, "cache_hits": 1, "capabilities": ["x", "y"]}
    assert chain.describe().items() >= (expected | {"backends": ["a", "b", "down", "up", "last"]}).items()


def test_a_fallback_that_runs_out_gives_the_last_error_and_a_spent_budget_passes_through():
    first, second = Agent("a", Scripted(OSError("first"))), Agent("b", Scripted({"error": "second"}))
    with pytest.raises(AgentError, match=r"all 2 backends failed.*second"):
        create("fallback", "chain", backends=[first, second]).handle("x")
    with pytest.raises(BudgetExceeded):
        FallbackAgent("chain", [Agent("a", Scripted(BudgetExceeded())), Agent("b", str)]).handle("x")
    with pytest.raises(ValueError, match="backends"):
        FallbackAgent("chain", [])


def test_a_fallback_names_agents_before_or_after_it_or_holds_them_inline():
    entry = {"name": "chain", "kind": "fallback", "backends": ["keyless", {"name": "inline", "kind": "echo"}]}
    chain, keyless = AgentFactory.from_configs([entry, {"name": "keyless", "kind": "openai"}])
    assert "OPENAI_API_KEY" not in os.environ
    assert (chain.backends[0], chain.handle("x")) == (keyless, "inline echo: x")


def test_fallbacks_cannot_multiply_without_bound():
    doubling = [{"name": f"f{n}", "kind": "fallback", "backends": [f"f{n + 1}"] * 2} for n in range(30)]
    with pytest.raises(ValueError, match="more than 32"):
        AgentFactory.from_configs([*doubling, {"name": "f30"}])
