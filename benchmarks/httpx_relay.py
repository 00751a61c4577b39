"""The relay that most gateways have: httpx reads lines, and each frame is parsed and encoded again."""

import argparse
import json
from collections.abc import AsyncIterator

import httpx
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse

app = FastAPI()


async def _relayed(body: bytes) -> AsyncIterator[str]:
    async with upstream.stream("POST", "/threads/t/runs/stream", content=body) as response:
        name = ""
        async for line in response.aiter_lines():
            if line.startswith("event:"):
                name = line[6:].strip()
            elif line.startswith("data:"):
                yield f"event: {name}\ndata: {json.dumps(json.loads(line[5:]), ensure_ascii=False)}\n\n"


@app.post("/stream")
async def stream(request: Request) -> StreamingResponse:
    return StreamingResponse(_relayed(await request.body()), media_type="text/event-stream")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--upstream", required=True)
    flags = parser.parse_args()
    upstream = httpx.AsyncClient(base_url=flags.upstream, timeout=None)
    uvicorn.run(app, port=flags.port, log_level="warning")
