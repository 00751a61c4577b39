"""`muster doctor`: checks the config, the database, the models and the tool servers, and says how to fix each fault."""

import asyncio
import logging
import re
import secrets
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from sys import maxsize
from tempfile import TemporaryDirectory

from pydantic import BaseModel, ValidationError

from app.adapters.text import one_line
from app.agents.factory import model_named
from app.agents.registry import ToolCatalog
from app.errors import Unavailable, UpstreamError
from app.services import open_store, open_upstream
from app.settings import Settings, load_settings
from app.store.database import is_intact, open_database, write_nothing
from app.store.engines import address_of, name_of
from app.upstream.protocol import Finding
from muster.agents.agent import Agent
from muster.agents.backend import Prompt, answer_alone
from muster.exceptions import AgentError, ConfigError, ProviderError
from muster.messages import ORCHESTRATION
from muster.models.client import ModelClient
from muster.models.config import PROVIDERS, ModelConfig
from muster.models.failures import TransientError, refusal
from muster.models.http import HttpResponse, NetworkError, Transport, open_http, read_up_to
from muster.run.turn import Answer
from muster.tools.server import ToolServer, ToolServers

_MAX_SECONDS = 10
_MAX_BYTES = 8 * 2**20
_UNTRIED = "If calls to it fail, check its base_url and key."

_TASK = "Call the tool door_code for the door 'front'. Then tell me that code."

_PAYLOAD = '{"dispatches": [{"agent": "<name>", "task": "<text>"}]}'
_PAYLOAD_KEYS = [re.compile(rf"""\b{key}["'`:]""") for key in ("dispatches", "agent", "task")]


class _Listed(BaseModel):
    id: str


class _Listing(BaseModel):
    data: list[_Listed] | None
    """Ollama's is null until a model has been pulled."""


async def probe(http: Transport, model: ModelConfig) -> Finding:
    """`FAIL` where calls to the model would fail, and `warn` where its server leaves that open."""
    try:
        key = model.key()
        if model.provider and PROVIDERS[model.provider].in_library:
            return Finding("ok", "model", f"Model {model.name!r} is set up, and untried. Add --call to try it")
        response, body = await _ask(http, model, key)
    except ProviderError as error:
        return Finding("FAIL", "model", str(error))
    if response.status < 300:
        return _read_listing(model, key, body)
    status = response.status
    refused = refusal(model, status, response.headers, body)
    if _holds_for_calls(status, refused):
        return Finding("FAIL", "model", str(refused))
    return Finding("warn", "model", f"Model {model.name!r} is untried: GET /models gave HTTP {status}. {_UNTRIED}")


async def _ask(http: Transport, model: ModelConfig, key: str) -> tuple[HttpResponse, bytes]:
    headers = {"authorization": f"Bearer {key}"} if key else {}
    headers |= model.extra_headers()
    seconds = min(model.timeout, _MAX_SECONDS)
    try:
        async with asyncio.timeout(seconds), http.request("GET", model.address("models"), headers) as response:
            return response, await read_up_to(response, _MAX_BYTES)
    except TimeoutError:
        fault = f"gave no answer in {seconds:g} s"
    except NetworkError as error:
        fault = f"cannot be reached ({type(error).__name__})"
    raise ProviderError(f"Model {model.name!r} {fault}. Check its base_url, and that its server is running.")


def _holds_for_calls(status: int, refused: ProviderError) -> bool:
    """Whether a chat call would be refused too, or only this route is missing, barred or busy."""
    said = str(refused).partition(f" answered HTTP {status}")[2].lower()
    if status in (401, 403):
        return "scope" not in said  # A restricted key may be allowed to chat, and not to list.
    if status == 400:
        return "key" in said  # Some servers refuse a wrong key this way.
    if status == 429:
        return not isinstance(refused, TransientError)  # The balance is empty.
    return 300 <= status < 400 or status in (402, 502, 503, 504)


def _read_listing(model: ModelConfig, key: str, body: bytes) -> Finding:
    try:
        listed = {_bare(entry.id) for entry in _Listing.model_validate_json(body).data or ()}
    except ValidationError:
        return Finding("warn", "model", f"Model {model.name!r} is untried: GET /models gave no list. {_UNTRIED}")
    answers = f"Model {model.name!r}: its server {'accepts the key' if key else 'answers without a key'}"
    if _bare(model.served_name) in listed:
        return Finding("ok", "model", answers)
    # Not a failure: many servers also answer to names that they do not list.
    return Finding("warn", "model", f"{answers}, but does not list {model.served_name!r}. Check that name.")


def _bare(name: str) -> str:
    """Without what Gemini and Ollama add to a name in their lists."""
    return name.removeprefix("models/").removesuffix(":latest")


async def try_model(client: ModelClient, model: ModelConfig) -> Finding:
    code, doors = str(1000 + secrets.randbelow(9000)), []

    def door_code(door: str) -> str:
        """Return the code that opens a door."""
        doors.append(door)
        return code

    async def ask(message: str, *, with_tool: bool) -> Answer:
        tools = [door_code] if with_tool else []
        agent = Agent("doctor", model=model, tools=tools, tool_limits={"tool_rounds": 2}, client=client)
        return await answer_alone(agent.name, agent.answer, Prompt.of(message, None, verbatim=False))

    began, name = time.monotonic(), f"Model {model.name!r}"
    try:
        try:
            answer = await ask(_TASK, with_tool=True)
        except AgentError as error:
            if doors:
                return Finding("warn", "model", f"{name} calls a tool, and then gives no answer. {error}")
            await ask("Say hello.", with_tool=False)
            return Finding(
                "warn", "model", f"{name} answers, and takes no tools. It can lead, but no agent with tools can use it."
            )
    except ProviderError as error:
        return Finding(
            "FAIL", "model", f"{name} calls a tool, and refuses its result. {error}" if doors else str(error)
        )

    usage = answer.usage
    cost = f"cost {usage.cost:.2g}" if usage.cost else "no price"
    tokens = f"{'about ' * usage.estimated}{usage.total_tokens} tokens"
    figures = f"({time.monotonic() - began:.1f} s, {tokens}, {cost}, a window of {model.window:,})"
    if not doors:
        return Finding("warn", "model", f"{name} answers, but did not call the tool that it was told to {figures}")
    if code not in answer.value:
        return Finding("warn", "model", f"{name} calls a tool, but left its result out of the answer {figures}")
    return Finding("ok", "model", f"{name} calls a tool, and answers from its result {figures}")


async def check_models(settings: Settings, *, call: bool) -> list[Finding]:
    """A model that cannot be called is a failure only where a job would call it without being asked to."""
    if settings.demo:
        return [Finding("ok", "models", "the demo's scripted model needs no key")]
    if settings.upstream.kind == "deerflow":
        return [Finding("ok", "models", "DeerFlow calls its own, so no key is needed here")]
    async with await open_http() as http, aclosing(ModelClient(http)) as client:
        findings = await asyncio.gather(
            *(try_model(client, each) if call else probe(http, each) for each in settings.models)
        )
    probed = zip(settings.models, findings, strict=True)
    if settings.upstream.kind == "langgraph":
        return [_for_graph(model, finding) for model, finding in probed]
    try:
        default = model_named(settings, None)
    except UpstreamError as error:
        return [Finding("FAIL", "models", str(error))]
    return [_weighed(finding, _need_for(model, default, settings)) for model, finding in probed]


def _need_for(model: ModelConfig, default: ModelConfig, settings: Settings) -> str | None:
    if model is default:
        return "It is the default model."
    agents = [agent.name for agent in settings.agents if agent.kind == "model" and agent.model == model.name]
    return f"It is the model of {', '.join(agents)}." if agents else None


def _weighed(finding: Finding, need: str | None) -> Finding:
    if finding.level != "FAIL":
        return finding
    if need:
        return finding._replace(text=f"{finding.text} {need}")
    return finding._replace(level="warn", text=f"{finding.text} Only calls that ask for it fail.")


def _for_graph(model: ModelConfig, finding: Finding) -> Finding:
    """The graph makes the calls, and it may have other keys and another network than this process."""
    if variable := model.unset_variable():
        return Finding("warn", "model", f"Model {model.name!r} has no key here. Set {variable} where the graph runs.")
    if finding.level == "FAIL":
        return Finding("warn", "model", f"{finding.text} This was tried from here, not from where the graph runs.")
    return finding


async def check_tools(settings: Settings) -> list[Finding]:
    async with aclosing(ToolServers.of(settings.tool_servers)) as servers:
        catalog = ToolCatalog(settings, servers)
        return await asyncio.gather(*(_check(catalog, server) for server in servers.by_name.values()))


async def _check(catalog: ToolCatalog, server: ToolServer) -> Finding:
    view = await catalog.view(server)
    subject = f"tools {view.name}"
    if view.error:
        return Finding("FAIL", subject, f"{view.error} Check its entry under tool_servers.")
    has = [tool.name.partition(".")[2] for tool in view.tools]
    agents = (each for agent in catalog.settings.agents for each in agent.with_inline_backends())
    for agent in agents:
        for grant in catalog.servers.grants(map(str, agent.tools)):
            if grant.server is server and (unknown := sorted((grant.names or set()) - {*has})):
                text = f"agent {agent.name} lists {', '.join(unknown)}, which it lacks. Use: {', '.join(has)}."
                return Finding("FAIL", subject, text)
    return Finding("ok", subject, ", ".join(has) or "it has no tools")


async def check_all(config: Path | None, data_dir: Path | None, *, demo: bool, call: bool) -> AsyncIterator[Finding]:
    """Takes a command's flags. Only a broken config ends it early, since every other check reads the config."""
    settings, findings = _check_config(config, data_dir, demo)
    for finding in findings:
        yield finding
    if settings is None:
        yield Finding("warn", "the rest", "not checked, as it depends on the config. Mend that, and run this again.")
        return
    yield await _check_database(settings)
    for finding in await check_models(settings, call=call):
        yield finding
    with _log_kept():
        findings = await check_tools(settings)
    for finding in findings:
        yield finding
    skill = _check_skill(settings)
    async for finding in _check_upstream(settings):
        if finding.subject != skill.subject:
            yield finding
        elif skill.level == "ok":  # An upstream knows where the skill goes, but not whether it is sound.
            skill = finding
    yield skill


def _check_config(config: Path | None, data_dir: Path | None, demo: bool) -> tuple[Settings | None, list[Finding]]:
    with _log_kept() as log:
        try:
            settings = load_settings(config, data_dir, demo=demo)
            verdict = [Finding("ok", "config", str(settings.file.absolute()))]
        except ConfigError as error:
            settings, verdict = None, [Finding("FAIL", "config", problem) for problem in str(error).split("\n")]
        return settings, [*verdict, *(Finding("warn", "config", record.getMessage()) for record in log)]


async def _check_database(settings: Settings) -> Finding:
    url = settings.database_url
    file = name_of(address_of(settings.data_dir, url.get_secret_value() if url else None))
    try:
        with _log_kept():
            async with open_store(settings) as database:
                if not await database.read(is_intact):
                    return Finding("FAIL", "database", f"{file} is damaged. Restore a backup, or move it away.")
                await database.write(write_nothing)
    except ConfigError as error:
        return Finding("FAIL", "database", str(error))
    except Unavailable as error:
        remedy = "Check its permissions and the free space, or restore a backup."
        return Finding("FAIL", "database", f"{file} cannot be used ({error.__cause__}). {remedy}")
    return Finding("ok", "database", f"{file} is intact, and can be written")


async def _check_upstream(settings: Settings) -> AsyncIterator[Finding]:
    # An upstream cannot be opened without a database, and the real one may be what is broken.
    with TemporaryDirectory() as scratch:
        async with open_database(Path(scratch)) as database, open_upstream(settings, database) as upstream:
            async for finding in upstream.examine():
                yield finding


def _check_skill(settings: Settings) -> Finding:
    skill = settings.skills.get(ORCHESTRATION)
    if skill is None:
        return Finding("FAIL", "skill", f"{ORCHESTRATION} is missing from the package. Install Muster again.")
    if all(key.search(skill.body) for key in _PAYLOAD_KEYS):
        return Finding("ok", "skill", f"{ORCHESTRATION} teaches the dispatch payload")
    remedy = f"Put {_PAYLOAD} into its SKILL.md under {settings.file.parent / 'skills'}, or remove that file."
    return Finding("FAIL", "skill", f"your {ORCHESTRATION} does not teach the dispatch payload. {remedy}")


@contextmanager
def _log_kept() -> Iterator[list[logging.LogRecord]]:
    """Meanwhile, what is logged goes into this list instead, so that nothing is said twice."""
    root, keeper = logging.getLogger(), BufferingHandler(capacity=maxsize)
    usual, root.handlers = root.handlers, [keeper]
    try:
        yield keeper.buffer
    finally:
        root.handlers = usual


async def report(findings: AsyncIterator[Finding]) -> bool:
    """One line for each, as it comes. True unless one is a failure."""
    healthy = True
    async for level, subject, text in findings:
        # A line break in a server's words could pass for a finding of ours.
        print(f"{level:<4}  {subject:<10}  {one_line(text)}", flush=True)
        healthy &= level != "FAIL"
    return healthy
