"""OpenAI's Responses API with its SDK and with Vercel's, a client's own retries, and `stream_answer`."""

import asyncio
import base64

import openai
import pydantic
import pytest

from tests.support.client import RUNS, eventually
from tests.support.scripted_model import HANG_UP, Reply, calls, chunk, dispatches, refuses, says
from tests.support.tools import offered_in, results_in, uses

LONG = " ".join(f"word{n}" for n in range(80))


@pytest.fixture
def sdk(stack):
    def client_of(gateway, name="ada"):
        client = openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key=f"token-{name}", max_retries=0)
        stack.push_async_callback(client.close)
        return client

    return client_of


def a_job(model, answer=None):
    model.script(dispatches(writer="Draft"), answer or says("Because"), writer=says("Text"))


async def test_a_response_is_continued_streamed_and_read_again_by_its_caller_alone(desk, model, sdk):
    client = sdk(gateway := await desk())
    a_job(model)
    first = await client.responses.create(model="desk", input="Why?", instructions="Be kind.", metadata={"a": "b"})
    assert (first.output_text, first.status, first.usage.total_tokens) == ("Because", "completed", 45)
    assert "[writer] Text" in first.output[0].summary[0].text

    a_job(model, says("Since"))
    asked = {"model": "desk", "input": "And?", "previous_response_id": first.id, "instructions": "Be kind."}
    async with client.responses.stream(**asked) as stream:
        events = [event async for event in stream]
        assert (await stream.get_final_response()).output_text == "Since"
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert [model.calls[-1].text.count(part) for part in ("Why?", "Because", "Be kind.")] == [1, 1, 1]

    again = await client.responses.retrieve(first.id)
    assert (again.output_text, again.metadata, again.model) == ("Because", {"a": "b"}, "desk")
    bob = sdk(gateway, "bob").responses
    for refused in (bob.retrieve(first.id), bob.create(**asked), client.responses.retrieve("resp_none")):
        with pytest.raises(openai.NotFoundError):
            await refused


async def test_a_typed_answer_with_a_file_and_no_file_by_its_address(desk, model, sdk):
    class Price(pydantic.BaseModel):
        euros: int

    def asking(**file):
        parts = [{"type": "input_text", "text": "How much?"}, {"type": "input_file", **file}]
        return client.responses.parse(model="desk", input=[{"role": "user", "content": parts}], text_format=Price)

    client = sdk(await desk())
    model.script(says('{"euros": 3}'))
    response = await asking(filename="p.csv", file_data=base64.b64encode(b"item,price\nbread,3\n").decode())
    assert (response.output_parsed, "bread" in model.calls[0].text) == (Price(euros=3), True)
    with pytest.raises(openai.BadRequestError, match="fetches no address"):
        await asking(file_url=f"{model.url}/p.csv")


async def test_a_background_response_is_polled_or_cancelled(desk, model, sdk):
    client, go = sdk(await desk()), asyncio.Event()
    model.script(says("Late", after=go), says("Never", after=asyncio.Event()))
    begun = await client.responses.create(model="desk", input="Why?", background=True)
    assert (begun.status, begun.output) == ("in_progress", [])
    go.set()

    async def answer():
        return (await client.responses.retrieve(begun.id)).output_text

    assert await eventually(answer) == "Late"
    other = await client.responses.create(model="desk", input="Why?", background=True)
    await model.called("leader", 2)
    assert (await client.responses.cancel(other.id)).status == "cancelled"


async def test_a_question_ends_a_response_and_the_next_answers_it(desk, model, sdk):
    client = sdk(await desk(ask_user=True))
    model.script(uses(ask_user={"question": "Where?"}), says("Sunny"))
    asked = await client.responses.create(model="desk", input="Weather?")
    answered = await client.responses.create(model="desk", input="Lisbon", previous_response_id=asked.id)
    assert results_in(model.calls[-1]) == ["The user answers: Lisbon"]
    for response, text in ((asked, "Where?"), (answered, "Sunny")):
        assert response.output_text == (await client.responses.retrieve(response.id)).output_text == text


@pytest.mark.databases
async def test_the_same_request_after_a_failure_is_a_retry_and_after_a_success_a_new_run(desk, model, sdk):
    client = sdk(gateway := await desk())
    a_job(model, refuses(400))
    model.script(says("For Bob"), refuses(400), says("Because"))
    with pytest.raises(openai.InternalServerError):
        await client.responses.create(model="desk", input="Why?")
    assert (await sdk(gateway, "bob").responses.create(model="desk", input="Why?")).usage.total_tokens == 15
    with pytest.raises(openai.APIError, match="gave no answer"):
        async for _ in await client.responses.create(model="desk", input="Why?", stream=True):
            pass
    assert (await client.responses.create(model="desk", input="Why?")).output_text == "Because"
    assert len(model.calls_of("writer")) == 1

    a_job(model)
    await client.responses.create(model="desk", input="Why?")
    runs = (await gateway.client().ok("GET", RUNS))["runs"]
    assert [bool(run["retry_of"]) for run in runs] == [False, True, True, False]


async def test_vercel_streams_follows_up_and_gets_a_typed_answer(desk, model, in_node):
    gateway = await desk()
    a_job(model)
    model.script(says("Since"), says('{"n": 3}'))
    seen = await in_node("streamAndFollowUp", gateway)
    assert (seen["texts"], seen["usage"]["totalTokens"]) == (["Because", "Since"], 45)
    assert ("[writer] Text" in seen["reasoning"], "Because" in model.calls[-1].text) == (True, True)
    assert await in_node("typed", gateway) == {"n": 3}


async def test_vercels_own_retry_pays_for_nothing_twice_and_a_broken_stream_is_an_error(desk, model, in_node):
    gateway = await desk()
    a_job(model, refuses(400))
    model.script(says("Because"))
    assert (await in_node("repeated", gateway), len(model.calls_of("writer"))) == ("Because", 1)
    a_job(model, refuses(400))
    seen = await in_node("broken", gateway)
    assert (seen["errors"] > 0, seen["reason"]) == (True, "error")


async def test_open_webuis_title_takes_one_call_of_the_leader_alone(desk, model, sdk):
    client = sdk(await desk(strategy="debate", output_schema={"type": "array"}))
    model.script(says('{"title": "Sky"}'))
    task = "### Task:\nName this chat.\n### Chat History:\n<chat_history>\nUSER: Why?\n</chat_history>"
    reply = await client.chat.completions.create(model="desk", messages=[{"role": "user", "content": task}])
    assert reply.choices[0].message.content == '{"title": "Sky"}'
    assert "agent_orchestration" not in offered_in(model.calls[0])


async def contents(client, api):
    """Gives each piece of a streamed answer."""
    if api == "chat":
        asked = {"model": "desk", "messages": [{"role": "user", "content": "Why?"}], "stream": True}
        async for each in await client.chat.completions.create(**asked):
            if each.choices[0].delta.content:
                yield each.choices[0].delta.content
    else:
        async for event in await client.responses.create(model="desk", input="Why?", stream=True):
            if event.type == "response.output_text.delta":
                yield event.delta


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_the_answer_streams_while_it_is_written_and_a_remark_before_a_plan_does_not(desk, model, sdk, api):
    client, go = sdk(await desk(stream_answer=True)), asyncio.Event()
    plan = dispatches(writer="Draft")
    plan.steps[:0] = [chunk(content="I will ask the writer."), 0.2]
    model.script(plan, says(LONG, after=go), writer=says(LONG.upper()))
    heard = []
    async for piece in contents(client, api):
        heard.append(piece)
        go.set()
    assert (heard[0], "".join(heard)) == (LONG[: len(LONG) // 2].rstrip(), LONG)
    assert "reads all your text" in model.calls[0].text


@pytest.mark.parametrize("api", ["chat", "responses"])
@pytest.mark.parametrize("then", [[HANG_UP], calls("agent_orchestration", {"dispatches": [["writer", "Go"]]}).steps])
async def test_a_break_after_the_answer_has_begun_is_an_error(desk, model, sdk, api, then):
    client, go = sdk(await desk(stream_answer=True, approve_plans=True)), asyncio.Event()
    model.script(Reply([chunk(content=LONG), go, *then]))
    with pytest.raises(openai.APIError, match=r"not the answer|gave no answer"):  # noqa: PT012
        async for _ in contents(client, api):
            go.set()
