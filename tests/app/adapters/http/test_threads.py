import asyncio
import uuid

import pytest

from tests.support.client import LEADER, read
from tests.support.scripted_model import answers_with, says

pytestmark = pytest.mark.databases


def human(text, message_id=None):
    return {"type": "human", "content": text, "id": message_id}


async def contents(client, thread_id):
    return [message["content"] for message in await client.messages(thread_id)]


@pytest.mark.contract
async def test_a_thread_from_creation_to_deletion(ada):
    mine = str(uuid.uuid4())
    made = await ada.ok("POST", "/api/threads", {"thread_id": mine, "metadata": {"topic": "bread"}})
    assert set(made) == {"thread_id", "status", "created_at", "updated_at", "metadata", "values", "interrupts"}
    assert await ada.ok("POST", "/api/threads", {"thread_id": mine}) == made
    assert await ada.messages(mine) == []
    written = await ada.write(mine, human("A", "a"), {"role": "assistant", "content": [{"type": "text", "text": "B"}]})
    state = await ada.ok("GET", f"/api/threads/{mine}/state")
    assert [written.json()] == await ada.ok("POST", f"/api/threads/{mine}/history", {"limit": 10}) == [state]
    assert [(message["type"], bool(message["id"])) for message in state["values"]["messages"]] == [
        ("human", True),
        ("ai", True),
    ]
    assert (await ada.ok("DELETE", f"/api/threads/{mine}"))["thread_id"] == mine
    assert (await ada.get(f"/api/threads/{mine}/state")).json()["error"] == "thread not found"


@pytest.mark.contract
async def test_search_filters_and_pages_newest_first(ada):
    made = [await ada.new_thread(metadata={"n": number, "odd": bool(number % 2), "tags": ["a"]}) for number in range(6)]
    query = {"metadata": {"odd": True, "tags": ["a"]}, "limit": 2, "offset": 1}
    assert [thread["thread_id"] for thread in await ada.ok("POST", "/api/threads/search", query)] == [made[3], made[1]]
    for status, count in (("idle", 2), ("busy", 0)):
        assert len(await ada.ok("POST", "/api/threads/search", {"ids": made[:2], "status": status})) == count


@pytest.mark.databases
async def test_a_search_takes_equal_values_reads_past_its_first_page_and_forgets_a_deleted_thread(
    gateway, ada, database, monkeypatch
):
    async def found(**query):
        return [made.index(thread["thread_id"]) for thread in await ada.ok("POST", "/api/threads/search", query)]

    monkeypatch.setattr("app.store.threads._FIRST_PAGE", 1)
    values = [1, 1.0, True, "1", 1.5, None, [1], {"a": 1}, "", "\x00"]
    made = [await ada.new_thread(metadata={"value": value, "all": "alike"}) for value in values]
    await gateway.client("bob").new_thread(metadata={"value": 1})
    assert [await found(metadata={"all": "alike", "value": value}) for value in values] == [
        *[[2, 1, 0]] * 3,
        *([place] for place in range(3, 10)),
    ]
    assert await found(metadata={"all": "alike"}, offset=7) == await found(offset=7) == [2, 1, 0]
    assert await found(metadata={"other": None}) == await found(ids=["unknown"]) == []
    for thread_id in made:
        await ada.ok("DELETE", f"/api/threads/{thread_id}")
    assert database.count("thread_labels") == 1


@pytest.mark.contract
async def test_concurrent_read_append_write_loses_and_doubles_nothing(ada):
    thread = await ada.new_thread()
    await ada.write(thread, human("first", "a"), human("again", "a"))

    async def append(number):
        await ada.write(thread, *await ada.messages(thread), human(f"m{number}", f"id{number}"))

    await asyncio.gather(*map(append, range(10)))
    assert sorted(await contents(ada, thread)) == ["first", *(f"m{number}" for number in range(10))]


@pytest.mark.contract
async def test_a_write_during_a_turn_enters_after_it(ada, model):
    thread, go = await ada.new_thread(), asyncio.Event()
    model.script(writer=says("Answer", after=go))
    response = await ada.open_run(thread, "writer", "Question")
    await model.called("writer")
    assert (await ada.write(thread, human("Aside"))).json()["values"]["messages"][-1]["content"] == "Aside"
    assert (await ada.ok("GET", f"/api/threads/{thread}"))["status"] == "busy"
    assert (await ada.open_run(thread, "writer", "Other", multitask_strategy="reject")).status_code == 409
    go.set()
    await read(response)
    assert await contents(ada, thread) == ["Question", "Answer", "Aside"]


@pytest.mark.parametrize(
    "message",
    ["text", {"content": "x"}, {"type": "human"}, {"type": "remove", "content": ""}, human([{"type": "image_url"}])],
)
async def test_a_malformed_message_stores_none_of_its_batch(ada, message):
    thread = await ada.new_thread()
    assert (await ada.write(thread, human("Fine"), message)).status_code == 400
    assert await ada.messages(thread) == []


@pytest.mark.contract
async def test_a_plain_turn_has_no_notices_and_no_closing_frame(ada, team, model):
    model.script(writer=says("Answer"))
    stream = await read(
        await ada.open_run(team.threads["writer"], "Writer", "Question", context={"model_name": "second"})
    )
    assert [name for name in stream.names if name not in ("messages", "values")] == ["metadata", "end"]
    assert (stream.text, model.calls[0].body["model"]) == ("Answer", "second")
    assert await team.contents(LEADER) == []


@pytest.mark.contract
async def test_a_plain_turn_sends_the_modes_asked_for_and_takes_a_known_id_once(ada, model):
    thread = await ada.new_thread()
    await ada.write(thread, human("Known", "a"))
    # With no tokens to stream, DeerFlow asks for the reply in one piece.
    whole = {"message": {"role": "assistant", "content": "Answer"}, "finish_reason": "stop"}
    model.script(writer=answers_with({"choices": [whole]}))
    given = {"messages": [human("Known", "a"), human("New")]}
    stream = await read(await ada.open_run(thread, "writer", "", input=given, stream_mode="values"))
    assert set(stream.names) == {"metadata", "values", "end"}
    assert str(model.calls[0].messages[1:]).count("Known") == 1
    assert await contents(ada, thread) == ["Known", "New", "Answer"]


@pytest.mark.contract
async def test_a_plain_turn_ends_with_its_client_if_asked_to(ada, model):
    model.script(writer=says("Answer", after=asyncio.Event()))
    response = await ada.open_run(await ada.new_thread(), "writer", "Question", on_disconnect="cancel")
    call = await model.called("writer")
    await response.aclose()
    await call.abandoned.wait()
    await ada.post(response.headers["content-location"] + "/cancel?wait=1")
    assert "client left" in (await ada.ok("GET", response.headers["content-location"]))["outcome"]["message"]


@pytest.mark.contract
async def test_a_plain_turn_needs_some_text_and_an_agent_that_exists(ada):
    thread = await ada.new_thread()
    assert (await ada.open_run(thread, "writer", " ")).status_code == 400
    assert (await ada.open_run(thread, "ghost", "Hi")).status_code == 404
    assert (await ada.get(f"/api/threads/{thread}/runs/nope")).json()["error"] == "run not found"


async def test_a_notice_is_stored_once_and_goes_with_the_last_thread_that_holds_it(ada, team, model, database):
    model.script(writer=says("Text"))
    await team.turn("writer")
    await ada.write(team.threads[LEADER], *await team.messages(LEADER))
    for thread_id in team.threads.values():
        kept = database.count("messages WHERE CAST(body AS TEXT) LIKE '%交付内容为%'")
        assert kept == (thread_id != team.threads["writer"])
        await ada.ok("DELETE", f"/api/threads/{thread_id}")
    for table in ("messages", "thread_messages", "inbox", "turns", "briefings", "threads"):
        assert database.count(table) == 0
