"""The scripted model, as a process of its own. It serves all gateways alike, and streams a chunk for each token."""

import argparse
import asyncio
from functools import lru_cache
from typing import Any

import orjson
import uvloop
from aiohttp import web

from benchmarks.script import (
    ASKED,
    BROADCASTERS,
    SPECIALISTS,
    SUMMARY_BYTES,
    TO_MEMBERS,
    TOKEN_BYTES,
    asking_for,
    members,
    persona_of,
    prose,
    reply_of,
    task_of,
    text_of,
    tokens_of,
)


def _frame(choices: list[Any], **more: Any) -> bytes:
    chunk = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "scripted", "choices": choices}
    return b"data: %b\n\n" % orjson.dumps(chunk | more)


def _delta(finish: str | None = None, **delta: Any) -> bytes:
    return _frame([{"index": 0, "delta": delta, "finish_reason": finish}])


def _ending(finish: str) -> bytes:
    usage = {"prompt_tokens": 500, "completion_tokens": 200, "total_tokens": 700}
    return _delta(finish) + _frame([], usage=usage) + b"data: [DONE]\n\n"


def _calls(tool: str, arguments: list[Any]) -> list[bytes]:
    functions = ({"name": tool, "arguments": orjson.dumps(each).decode()} for each in arguments)
    calls = ({"index": n, "id": f"call{n}", "type": "function", "function": f} for n, f in enumerate(functions))
    return [*(_delta(tool_calls=[call]) for call in calls), _ending("tool_calls")]


_TEXTS = {
    name: [*(_delta(content=token) for token in tokens_of(name)), _ending("stop")] for name in (*SPECIALISTS, "leader")
}
_PLANNING_TOOLS = ("agent_orchestration", "delegate_task_to_member")


def _plan(tool: str, tasks: dict[str, str]) -> list[Any]:
    if tool == "agent_orchestration":
        return [{"dispatches": [{"agent": name, "task": task} for name, task in tasks.items()]}]
    return [{"member_id": name, "task": task} for name, task in tasks.items()]


@lru_cache(maxsize=8)
def _written(seed: str, size: int) -> list[bytes]:
    text = prose(seed, size)
    return [*(_delta(content=text[at : at + TOKEN_BYTES]) for at in range(0, size, TOKEN_BYTES)), _ending("stop")]


def _reply(body: dict[str, Any]) -> list[bytes]:
    if asked := ASKED.search(last := body["messages"][-1].get("content") or ""):
        return _written(last[-100:], int(asked[1]))
    if "in place of it" in body["messages"][0]["content"]:
        return _written("summary", SUMMARY_BYTES)
    said = "".join(message.get("content") or "" for message in body["messages"])
    tool = next(
        (name for each in body.get("tools") or () if (name := each["function"]["name"]) in _PLANNING_TOOLS), None
    )
    if tool is None:
        return next(_TEXTS[name] for name in SPECIALISTS if persona_of(name) in said)
    if wanted := TO_MEMBERS.search(last):
        question, count, size = wanted.groups()
        tasks = {
            name: f"{task_of(name)} It is for question {question}. " * bool(question) + asking_for(int(size))
            for name in members(int(count))
        }
        return _calls(tool, _plan(tool, tasks))
    if "member0" in said:
        return _TEXTS["leader"]
    if not any(message["role"] == "tool" for message in body["messages"]):
        return _calls(tool, _plan(tool, {name: task_of(name) for name in SPECIALISTS}))
    if not all(text_of(name) in said for name in SPECIALISTS):
        raise web.HTTPBadRequest(text="The leader was asked without all the results.")
    return _TEXTS["leader"]


def _whole_reply(body: dict[str, Any]) -> bytes:
    persona, prompt = (message["content"] for message in body["messages"])
    name = next(name for name in BROADCASTERS if persona_of(name) == persona)
    choice = {"index": 0, "message": {"role": "assistant", "content": reply_of(name, prompt)}, "finish_reason": "stop"}
    return orjson.dumps(
        {"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}}
    )


def make_app(first_token_seconds: float, token_seconds: float, keeps_requests: bool) -> web.Application:
    kept: list[Any] = []

    async def requests(_request: web.Request) -> web.Response:
        return web.Response(body=orjson.dumps(kept), content_type="application/json")

    async def complete(request: web.Request) -> web.StreamResponse:
        body = orjson.loads(await request.read())
        if keeps_requests:
            kept.append(body)
        if not body.get("stream"):
            await asyncio.sleep(first_token_seconds)
            return web.Response(body=_whole_reply(body), content_type="application/json")
        frames = _reply(body)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        now = asyncio.get_running_loop().time
        start = now() + first_token_seconds
        for number, frame in enumerate(frames):
            if token_seconds:
                await asyncio.sleep(start + number * token_seconds - now())
            await response.write(frame)
        return response

    app = web.Application(client_max_size=2**26)
    app.router.add_post("/v1/chat/completions", complete)
    app.router.add_get("/v1/requests", requests)
    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--first-token-seconds", type=float, default=0)
    parser.add_argument("--token-seconds", type=float, default=0)
    parser.add_argument("--keep-requests", action="store_true", help="for GET /v1/requests")
    flags = parser.parse_args()
    served = make_app(flags.first_token_seconds, flags.token_seconds, flags.keep_requests)
    web.run_app(served, host="127.0.0.1", port=flags.port, backlog=2048, print=None, loop=uvloop.new_event_loop())
