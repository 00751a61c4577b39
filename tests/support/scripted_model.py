"""The one scripted model: an OpenAI-compatible server on a real socket, which records what it is asked."""

import asyncio
import importlib
import json
import re
from collections import defaultdict, deque
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

from aiohttp import web

from tests.support import clock

USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
DONE = b"data: [DONE]\n\n"
HANG_UP = object()
"""A step that drops the connection."""
TIME_FLIES = SimpleNamespace(wait=clock.fly)
"""A step that never ends, and runs the clock fast until the caller gives up. The caller must be in this process."""
A_SECOND = SimpleNamespace(wait=lambda: clock.fly(1))
"""A step that moves the clock on by a second."""
TITLE = "A scripted title"

_WIRE = web.RequestKey("wire", object)
_PERSONA = re.compile(r"(?:\A|<soul>\n)I am ([^.]+)")
_RESULT = re.compile(r'Result from .*:\n"{3,}\n(.*)|交付内容为: (.*)')
_SUMMARY = "You keep the notes of a long conversation"
_ASIDE = re.compile(r"Generate a concise title|<role>\s*Context Extraction")
"""DeerFlow's own calls, for a thread's title and its summary."""


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": {"role": "assistant"} | delta, "finish_reason": finish}]}


def ending(finish="stop", usage=USAGE):
    return [chunk(finish), *([{"choices": [], "usage": usage}] if usage else []), DONE]


@dataclass
class Reply:
    """Each step is a chunk, raw bytes, seconds to sleep, something to wait for, or HANG_UP."""

    steps: list
    status: int = 200
    headers: dict = field(default_factory=lambda: {"content-type": "text/event-stream"})
    before: object = None
    """Waited for before the headers are sent."""
    repeats: bool = False


def every_time(reply):
    """For a server that retries: the reply to any further calls of an agent, until it is scripted again."""
    return replace(reply, repeats=True)


def says(text, *, after=None, finish="stop"):
    """With `after`, an event or a barrier, the second half of the text waits for it."""
    half = len(text) // 2
    return Reply([chunk(content=text[:half]), *([after] if after else []), chunk(content=text[half:]), *ending(finish)])


def tool_call(index, name, arguments):
    function = {"name": name, "arguments": _text(arguments)}
    return chunk(tool_calls=[{"index": index, "id": f"call-{index}", "type": "function", "function": function}])


def calls(name, *arguments, text=""):
    pieces = [tool_call(index, name, each) for index, each in enumerate(arguments)]
    return Reply([chunk(content=text), *pieces, *ending("tool_calls")])


def dispatches(**tasks):
    return calls("agent_orchestration", _plan(tasks))


def dispatches_in_text(**tasks):
    """As on DeerFlow, where a leader has no such tool."""
    return says(f"```agent_orchestration\n{json.dumps(_plan(tasks), ensure_ascii=False)}\n```")


def _plan(tasks):
    return {"dispatches": [{"agent": name, "task": task} for name, task in tasks.items()]}


def answers_with(body, status=200, **headers):
    """A reply that is not a stream."""
    headers = {"content-type": "application/json"} | {name.replace("_", "-"): value for name, value in headers.items()}
    return Reply([_text(body).encode()], status, headers)


def replies(text, *, before=None, usage=USAGE, finish="stop"):
    """A whole completion, as the answer to a request that asks for no stream."""
    body = {"choices": [{"message": {"content": text}, "finish_reason": finish}], "usage": usage}
    return replace(answers_with(body), before=before)


def stalls():
    return replies("Never sent", before=asyncio.Event())


def times_out():
    return replies("Never sent", before=TIME_FLIES)


def refuses(status, message="No.", code=None, **headers):
    return answers_with({"error": {"message": message, "code": code}}, status, **headers)


def _text(value):
    return value if isinstance(value, str) else json.dumps(value)


@dataclass
class Call:
    agent: str
    body: dict
    headers: dict
    peer: object = None
    sent: dict = None
    """The body in its own wire format. `body` is always a chat completion's."""
    abandoned: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def text(self):
        return "\n".join(str(message["content"] or "") for message in self.messages)

    @property
    def results(self):
        """The first line of each specialist's result that it has, as we send those and as a remote upstream does."""
        return [ours or stored for ours, stored in _RESULT.findall(self.text)]


class ScriptedModel:
    """Tells agents apart by a persona that opens with `I am <name>.`; any other is the leader's.

    The calls that summarise a conversation are those of `summary`.
    """

    def __init__(self):
        self.url = ""
        self.calls = []
        self._scripts = defaultdict(deque)
        self._repeated = {}
        self._surplus = []
        self._called = asyncio.Condition()

    def script(self, *leader, **others):
        for agent, replies in ({"leader": list(leader)} | others).items():
            if replies:
                replies = replies if isinstance(replies, list) else [replies]
                self._repeated[agent] = replies[-1] if replies[-1].repeats else None
                self._scripts[agent].extend(reply for reply in replies if not reply.repeats)

    def script_by_rule(self, **rules):
        """For many jobs at once: each rule makes an agent's reply from the call."""
        self._repeated |= rules

    def url_as(self, vendor):
        """Where it speaks that vendor's wire format, and holds requests to that vendor's rules."""
        importlib.import_module("tests.support.vendors")  # Now, so that those seconds count against no timeout.
        return f"{self.url.removesuffix('/v1')}/as/{vendor}"

    def calls_of(self, agent):
        return [call for call in self.calls if call.agent == agent]

    async def called(self, agent, times=1):
        async with asyncio.timeout(clock.PATIENCE), self._called:
            await self._called.wait_for(lambda: len(self.calls_of(agent)) >= times)
        return self.calls_of(agent)[times - 1]

    def assert_exhausted(self):
        assert not self._surplus, "the model was called more often than scripted"
        assert not [agent for agent, replies in self._scripts.items() if replies], "scripted replies were left over"

    @asynccontextmanager
    async def serving(self, port=0):
        app = web.Application(client_max_size=2**26)
        app.router.add_post("/v1/chat/completions", self._answer)
        app.router.add_post("/as/{vendor}/{path:.*}", self._answer)
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port).start()
        self.url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
        try:
            yield self
        finally:
            await runner.cleanup()

    async def _answer(self, request):
        body = sent = await request.json()
        if vendor := request.match_info.get("vendor"):
            from tests.support.vendors import VENDORS, Refused  # Their SDKs take seconds to import.

            wire = request[_WIRE] = VENDORS[vendor](request, sent)
            try:
                body = wire.as_chat()
            except Refused as broken:
                return web.json_response(wire.error(400, str(broken)), status=400)
        opening = str(body["messages"][0]["content"])
        if _ASIDE.match(opening):
            return await _respond(says(TITLE), request, Call("title", body, {}))
        agent = persona[1] if (persona := _PERSONA.search(opening)) else "leader"
        agent = "summary" if opening.startswith(_SUMMARY) else agent
        headers = {name.lower(): value for name, value in request.headers.items()}
        call = Call(agent, body, headers, request.transport and request.transport.get_extra_info("peername"), sent)
        async with self._called:
            self.calls.append(call)
            self._called.notify_all()
        reply = self._scripts[agent].popleft() if self._scripts[agent] else self._repeated.get(agent)
        if not reply:
            self._surplus.append(call)
            return web.json_response({"error": {"message": f"Nothing is scripted for {agent}."}}, status=418)
        return await _respond(reply(call) if callable(reply) else reply, request, call)


async def _respond(reply, request, call):
    reply = request[_WIRE].translated(reply) if _WIRE in request else reply
    response = web.StreamResponse(status=reply.status, headers=reply.headers)
    try:
        with suppress(ConnectionError):
            await _play(reply, request, response)
    except asyncio.CancelledError:
        call.abandoned.set()
        raise
    return response


async def _play(reply, request, response):
    if reply.before:
        await reply.before.wait()
    await response.prepare(request)
    for step in reply.steps:
        if step is HANG_UP:
            request.transport.close()
            return
        if isinstance(step, dict):
            await response.write(f"data: {json.dumps(step, ensure_ascii=False)}\n\n".encode())
        elif isinstance(step, bytes):
            await response.write(step)
        elif isinstance(step, float):
            await asyncio.sleep(step)
        else:
            await step.wait()
