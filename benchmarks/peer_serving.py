"""The HTTP server round a peer that is only a library. It does as little as it can, so that the peer is measured."""

import argparse
import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import StreamingResponse
from starlette.routing import Route

Say = Callable[[str, str], None]
"""Sends the client an agent's name and a piece of its text."""
Job = Callable[[str, str, Say], Awaitable[str]]
"""Is given a job's id and its question, and returns the answer once that is stored."""


async def _frames(job: Job, job_id: str, question: str) -> AsyncIterator[str]:
    """Tokens that have gathered leave in one write, as Muster's do. The script bounds how many there are."""
    unsent: list[str] = []
    news = asyncio.Event()

    def say(agent: str, text: str) -> None:
        unsent.append(f"event: token\ndata: {json.dumps([agent, text])}\n\n")
        news.set()

    work = asyncio.ensure_future(job(job_id, question, say))
    work.add_done_callback(lambda _: news.set())
    while unsent or not work.done():
        await news.wait()
        news.clear()
        frames = "".join(unsent)
        unsent.clear()
        yield frames
    yield f"event: answer\ndata: {json.dumps(work.result())}\n\n"


def serve(open_team: Callable[[str, str], AbstractAsyncContextManager[Job]]) -> None:
    """Answer `POST /jobs/ID` with a stream. `open_team` is given the model's URL and the database's file."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--model-url", required=True)
    parser.add_argument("--database", required=True)
    flags = parser.parse_args()

    @asynccontextmanager
    async def lifespan(_app: Starlette) -> AsyncIterator[dict[str, Job]]:
        async with open_team(flags.model_url, flags.database) as job:
            yield {"job": job}

    async def start(request: Request) -> StreamingResponse:
        frames = _frames(request.state.job, request.path_params["id"], (await request.json())["message"])
        return StreamingResponse(frames, media_type="text/event-stream")

    app = Starlette(routes=[Route("/jobs/{id}", start, methods=["POST"])], lifespan=lifespan)
    uvicorn.run(app, host="127.0.0.1", port=flags.port, loop="uvloop", http="httptools")
