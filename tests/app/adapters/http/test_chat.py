"""A team as a model, through the `openai` package."""

import asyncio
import base64

import openai
import pytest
from pydantic import BaseModel

from app.settings import load_settings
from muster.exceptions import ConfigError
from tests.support import documents
from tests.support.bank import BANK, ledger
from tests.support.client import LEADER, RUNS, Run, eventually
from tests.support.processes import run_muster
from tests.support.scripted_model import HANG_UP, Reply, calls, chunk, dispatches, dispatches_in_text, refuses, says
from tests.support.tools import results_in, with_tools

TEAMS = [
    {"name": "desk", "description": "Writes.", "agent_names": ["researcher", "writer"]},
    {"name": "line/2", "agent_names": ["writer"], "strategy": "sequential", "budget": {"max_calls": 1}},
    {"name": "careful", "agent_names": ["writer"], "approve_plans": True},
]
QUESTION = [{"role": "user", "content": "Why?"}]


@pytest.fixture
async def gateway(start):
    return await start(teams=TEAMS, limits={"heartbeat_seconds": 0.1})


@pytest.fixture
async def client(gateway):
    async with openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key="token-ada") as opened:
        yield opened


def ask(client, team="desk", messages=QUESTION, **options):
    return client.chat.completions.create(model=team, messages=messages, **options)


def joined(chunks, field):
    return "".join(getattr(each.choices[0].delta, field, None) or "" for each in chunks if each.choices)


async def latest_run(ada):
    return (await ada.ok("GET", RUNS))["runs"][0]


async def test_the_teams_are_listed_as_models(client):
    assert [model.id async for model in client.models.list()] == ["desk", "line/2", "careful"]
    assert (await client.models.retrieve("line/2")).id == "line/2"


async def test_a_plain_answer_is_the_final_one_alone(client, model):
    model.script(dispatches(researcher="Dig"), says("Because."), researcher=says("<facts>"))
    completion = await ask(client, "Desk", temperature=0.2, max_tokens=5)
    [choice] = completion.choices
    assert (choice.message.content, choice.finish_reason, completion.usage.total_tokens) == ("Because.", "stop", 45)
    assert choice.message.reasoning_content.split("\n\n")[1:3] == ["[researcher] <- Dig", "[researcher] <facts>"]


@pytest.mark.parametrize("apart", [False, True])
async def test_a_stream_has_progress_as_it_happens_and_never_falls_silent(client, model, apart):
    go = asyncio.Event()
    model.script(dispatches(researcher="Dig"), says("Because.", finish="length"), researcher=says("<facts>", after=go))
    chunks = []
    async for each in await ask(client, stream=True, stream_options={"include_usage": apart}):
        chunks.append(each)
        if (
            "<- Dig" in joined(chunks, "reasoning_content")
            and each.choices
            and each.choices[0].delta.reasoning_content == ""
        ):
            go.set()
    assert (joined(chunks, "content"), "Because" in joined(chunks, "reasoning_content")) == ("Because.", False)
    assert [each.choices[0].finish_reason for each in chunks if each.choices][-2:] == [None, "length"]
    assert (chunks[-1].usage.total_tokens, not chunks[-1].choices) == (45, apart)


@pytest.mark.contract
async def test_earlier_messages_are_the_conversation_so_far(client, model):
    earlier = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "I am Ada."}]},
        {"role": "assistant", "content": "Hello, Ada."},
    ]
    model.script(dispatches_in_text(writer="Draft"), says("Because."), writer=says("A draft"))
    await ask(client, messages=[*earlier, *QUESTION])
    first = model.calls_of("leader")[0]
    assert all(words in first.text for words in ("Be brief.", "I am Ada.", "Why?"))
    assert [each["content"] for each in first.messages if each["role"] == "assistant"] == ["Hello, Ada."]


async def test_a_strategy_without_threads_gets_them_in_its_prompt(client, model):
    model.script(writer=says("Ada."))
    await ask(
        client, "line/2", [{"role": "user", "content": "I am Ada."}, {"role": "assistant", "content": "Hi."}, *QUESTION]
    )
    assert "user: I am Ada.\n\nassistant: Hi.\n\nAnswer the user's new message:\n\nWhy?" in model.calls[0].text


async def test_a_failed_run_raises_and_is_not_tried_again(client, model):
    model.script(refuses(401))
    with pytest.raises(openai.InternalServerError, match="HTTP 401") as raised:
        await ask(client)
    assert (raised.value.status_code, raised.value.code, len(model.calls)) == (502, "upstream_error", 1)


async def test_a_stream_that_fails_raises_and_has_had_no_content(client, model):
    model.script(Reply([chunk(content="Half an ans"), 0.2, HANG_UP]))
    chunks = []
    with pytest.raises(openai.APIError, match="broke off"):  # noqa: PT012
        async for each in await ask(client, stream=True):
            chunks += [each]
    assert (joined(chunks, "content"), chunks[-1].choices[0].finish_reason) == ("", None)


@pytest.mark.parametrize("stream", [False, True])
async def test_a_client_that_leaves_cancels_its_run(client, ada, model, stream):
    model.script(dispatches(writer="Draft"), writer=says("Never", after=asyncio.Event()))
    asking = asyncio.create_task(ask(client, stream=stream))
    call = await model.called("writer")
    await (await asking).close() if stream else asking.cancel()
    await asyncio.wait_for(call.abandoned.wait(), 30)
    assert (await latest_run(ada))["status"] == "cancelled"


async def test_a_team_whose_plans_need_approval_waits_for_it(client, ada, model):
    model.script(dispatches(writer="Draft"), says("Because."), writer=says("A draft"))
    asking = asyncio.create_task(ask(client, "careful"))

    async def waiting():
        return (await ada.ok("GET", f"{RUNS}?status=waiting"))["runs"]

    await Run(ada, (await eventually(waiting))[0]["run_id"]).decide()
    assert "waits for approval" in (await asking).choices[0].message.reasoning_content


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}]},
            "fetches no address",
        ),
        ({"messages": [*QUESTION, {"role": "assistant", "content": "So"}]}, "must be the user's"),
        ({"messages": []}, "messages"),
        ({"n": 2}, "n: "),
        ({"messages": [{"role": "user", "content": [{"type": "input_audio"}]}]}, "input_audio"),
        ({"response_format": {"type": "json_schema"}}, "has no json_schema"),
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": 1}}}}, "no valid JSON Schema"),
        ({"tool_choice": "required"}, "its own tools"),
    ],
)
async def test_what_a_team_cannot_do_is_a_400_that_says_so(client, ada, options, said):
    with pytest.raises(openai.BadRequestError, match=said) as raised:
        await ask(client, **options)
    assert (raised.value.type, (await ada.ok("GET", RUNS))["runs"]) == ("invalid_request_error", [])


async def test_other_refusals_have_openais_shape_too(client):
    with pytest.raises(openai.NotFoundError, match="Use one of: desk") as raised:
        await ask(client, "gpt-4o", stream=True)
    assert (raised.value.code, raised.value.param) == ("model_not_found", "model")
    with pytest.raises(openai.NotFoundError) as raised:
        await client.embeddings.create(model="desk", input="x")
    assert raised.value.code == "not_found"
    with pytest.raises(openai.NotFoundError) as raised:
        await client.models.retrieve("two\nlines")  # No route's pattern takes a line break.
    assert raised.value.code == "not_found"
    for key, error in (("wrong", openai.AuthenticationError), ("token-viewer", openai.PermissionDeniedError)):
        with pytest.raises(error) as raised:
            await ask(client.with_options(api_key=key))
        assert raised.value.code


async def test_a_run_can_name_a_team_and_change_all_but_raise_its_budget(ada, model):
    assert [team["name"] for team in (await ada.ok("GET", "/api/multi-agent/teams"))["teams"]] == [
        "desk",
        "line/2",
        "careful",
    ]
    model.script(says("Alone"))
    asked = {"message": "Why?", "team": "LINE/2", "strategy": "leader", "budget": {"max_calls": 9}}
    run = await ada.ok("POST", f"{RUNS}?wait=true", asked)
    assert (list(run["thread_ids"]), run["stop_reason"]) == ([LEADER, "writer"], "budget")
    assert (await latest_run(ada))["team"] == "line/2"
    assert (await ada.post(RUNS, json=asked | {"team": "nobody"})).json()["error"] == "team not found"


async def test_so_can_ask(configure, model):
    configure(teams=TEAMS)
    model.script(writer=says("Because."))
    assert "Answer:\nBecause." in (await run_muster("ask", "--team", "line/2", "Why?")).stdout


@pytest.mark.parametrize(
    "wrong", [{"strategy": "vote"}, {"model": "other"}, {"max_rounds": 99}, {"budget": {"calls": 1}}, {"name": "DESK"}]
)
async def test_a_wrong_team_stops_start_up(configure, wrong):
    configure(teams=[TEAMS[0], TEAMS[2] | wrong])
    with pytest.raises(ConfigError, match="teams"):
        load_settings()


async def test_response_format_gives_a_typed_answer(client, model):
    class City(BaseModel):
        name: str
        people: int

    model.script(says('{"name": "Lima"}'), says('{"name": "Lima", "people": 10}'), says("[]"), says("{}"))
    parsed = await client.chat.completions.parse(model="desk", messages=QUESTION, response_format=City)
    assert parsed.choices[0].message.parsed == City(name="Lima", people=10)
    assert (await ask(client, response_format={"type": "json_object"})).choices[0].message.content == "{}"


async def test_files_in_a_chat_are_stored_once_and_one_that_was_refused_spoils_no_later_question(client, ada, model):
    def data_url(kind, content):
        return f"data:{kind};base64,{base64.b64encode(content).decode()}"

    parts = [
        {
            "type": "file",
            "file": {"filename": "a.pdf", "file_data": data_url("application/pdf", documents.pdf("4711"))},
        },
        {"type": "file", "file": {"file_id": await ada.upload("b.txt", "4712")}},
        {"type": "image_url", "image_url": {"url": data_url("image/png", documents.png())}},
    ]
    refused = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "https://example.invalid/a"}}]}
    model.script(says("One"), says("Two"))
    first = [{"role": "user", "content": parts}]
    assert "did not see the image image.png" in (await ask(client, messages=first)).muster["warnings"][0]
    later = await ask(client, messages=[*first, {"role": "assistant", "content": "One"}, refused, *QUESTION])
    assert "earlier message was left out" in later.muster["warnings"][0]
    assert all("4711" in call.text and "4712" in call.text for call in model.calls)
    assert len((await ada.ok("GET", "/api/files"))["files"]) == 3


@pytest.mark.parametrize("stream", [False, True])
async def test_a_question_ends_the_reply_and_the_next_message_answers_it(start, stack, model, stream):
    gateway = await start(teams=[{"name": "curious", "agent_names": ["writer"], "ask_user": True}])
    ada, client = gateway.client(), openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key="token-ada")
    stack.push_async_callback(client.close)

    async def say(*texts):
        messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
        reply = await ask(client, "curious", messages, stream=stream)
        return joined([each async for each in reply], "content") if stream else reply.choices[0].message.content

    which = calls("ask_user", {"question": "Which order?", "options": ["A1", "B2"]})
    model.script(which, says("Another chat"), calls("ask_user", {"question": "Why?"}), says("Refunded"))
    asked = await say("Refund it")
    assert asked == "Which order?\n- A1\n- B2"
    assert await say("Something else", asked, "B2") == "Another chat"
    assert await say("Refund it", asked, "A1") == "Why?"
    assert await say("Refund it", asked, "A1", "Why?", "Broken") == "Refunded"
    assert [results_in(call) for call in model.calls[2:]] == [["The user answers: A1"], ["The user answers: Broken"]]
    assert [run["status"] for run in (await ada.ok("GET", RUNS))["runs"]] == ["succeeded"] * 2


async def test_an_approval_waits_for_a_decision_through_the_route(start, model):
    teams = [{"name": "desk", "agent_names": ["support"], "strategy": "sequential"}]
    gateway = await start(**with_tools([BANK | {"approve": True}], support=["bank"]), teams=teams)
    ada = gateway.client()
    model.script(support=[calls("bank__refund", {}), says("Refunded")])
    asking = asyncio.create_task(ada.ok("POST", "/v1/chat/completions", {"model": "desk", "messages": QUESTION}))

    async def pending():
        return (await ada.ok("GET", "/api/multi-agent/pending"))["pending"]

    [entry] = await eventually(pending)
    await Run(ada, entry["run_id"]).settle(entry, decision="approve")
    reply = (await asking)["choices"][0]["message"]
    assert (reply["content"], "waits for approval" in reply["reasoning_content"], len(ledger())) == (
        "Refunded",
        True,
        1,
    )


async def test_an_answer_goes_to_its_own_chat_among_those_that_end_alike(start, model):
    ada = (await start(teams=[{"name": "curious", "agent_names": ["writer"], "ask_user": True}])).client()

    async def run_for(*contents):
        messages = [{"role": ("user", "assistant")[at % 2], "content": each} for at, each in enumerate(contents)]
        return (await ada.ok("POST", "/v1/chat/completions", {"model": "curious", "messages": messages}))["muster"][
            "run_id"
        ]

    only_a_file = [{"type": "file", "file": {"filename": "a.txt", "file_data": "SGk="}}]
    chats = [("Show A1", "A kettle", "Refund it"), ("Show B2", "A car", "Refund it"), ("Refund it",), (only_a_file,)]
    model.script(*[calls("ask_user", {"question": "Sure?"})] * 4, *[says("Done")] * 4)
    asking = [await run_for(*chat) for chat in chats]
    assert [await run_for(*chat, "Sure?", "Yes") for chat in chats] == asking
