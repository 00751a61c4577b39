"""What an application does with the Python SDK. scenarios.mjs does the same, and returns the same shapes."""

import httpx


def _saying(text):
    return {"messages": [{"role": "user", "content": text}]}


def _stream(client, thread_id, text, **options):
    modes = ["messages-tuple", "values"]
    return client.runs.stream(thread_id, "writer", input=_saying(text), stream_mode=modes, **options)


async def _parts(stream):
    return [[part.event, part.data] async for part in stream]


async def _new_thread(client):
    return (await client.threads.create())["thread_id"]


async def threads(client):
    made = await client.threads.create(metadata={"topic": "bread"})
    await client.threads.create(metadata={"topic": "cake"})
    got = await client.threads.get(made["thread_id"])
    found = await client.threads.search(metadata={"topic": "bread"})
    await client.threads.delete(made["thread_id"])
    try:
        gone = await client.threads.get(made["thread_id"])
    except httpx.HTTPStatusError as error:
        gone = error.response.status_code
    return {"made": made, "got": got, "found": found, "gone": gone}


async def turn(client):
    thread_id, created = await _new_thread(client), []
    parts = await _parts(_stream(client, thread_id, "Question", on_run_created=created.append))
    run = await client.runs.get(thread_id, created[0]["run_id"])
    return {"parts": parts, "run": run, "run_of_frame": await client.runs.get(thread_id, parts[0][1]["run_id"])}


async def state(client):
    thread_id = await _new_thread(client)
    empty = await client.threads.get_state(thread_id)
    written = await client.threads.update_state(thread_id, _saying("Aside"))
    await _parts(_stream(client, thread_id, "Question"))
    await client.threads.update_state(thread_id, (await client.threads.get_state(thread_id))["values"])
    return {
        "thread_id": thread_id,
        "empty": empty,
        "written": written["checkpoint"],
        "state": await client.threads.get_state(thread_id),
        "history": await client.threads.get_history(thread_id),
    }


async def cancel(client):
    thread_id, parts, cancelled = await _new_thread(client), [], False
    async for part in _stream(client, thread_id, "Question"):
        parts.append([part.event, part.data])
        if part.event == "messages" and part.data[0]["content"] and not cancelled:
            cancelled = True
            await client.runs.cancel(thread_id, parts[0][1]["run_id"], wait=True)
    run = await client.runs.get(thread_id, parts[0][1]["run_id"])
    return {"parts": parts, "run": run, "next": await _parts(_stream(client, thread_id, "Again"))}
