import asyncio
import gzip
import json
import socket
import time
from contextlib import nullcontext
from email.utils import formatdate
from unittest import mock

import pytest

from muster import ProviderError
from muster.messages import Message, Tool, ToolCallPart
from muster.models import failures
from muster.models.chat import ReadThrottle
from muster.models.client import ModelClient
from muster.models.config import ModelConfig
from muster.models.http import open_http
from muster.models.model import Listener, Request
from muster.usage import Usage
from tests.support import clock
from tests.support.scripted_model import (
    A_SECOND,
    DONE,
    HANG_UP,
    TIME_FLIES,
    Reply,
    answers_with,
    chunk,
    ending,
    every_time,
    refuses,
    says,
    times_out,
)

HELLO = [Message.of("user", "Hello")]
KEY = "key-canary"


class Heard(Listener):
    def __init__(self):
        self.text, self.reasoning, self.usage = "", "", []

    def wrote(self, text, reasoning):
        self.text += text
        self.reasoning += reasoning

    def spent(self, usage):
        self.usage.append(usage)


@pytest.fixture
def heard():
    return Heard()


@pytest.fixture
async def complete(model, heard):
    async with await open_http() as http:

        async def call(*replies, messages=HELLO, tools=(), **settings):
            model.script(*replies)
            served = ModelConfig(
                **{"name": "m", "base_url": model.url, "api_key": KEY, "retries": 0} | settings, backoff=0.001
            )
            return await (await ModelClient(http).model(served)).complete(Request(messages, tools), heard)

        yield call


async def test_under_load_tokens_gather_and_an_answer_is_whole_though_its_server_then_hangs_up(
    complete, heard, monkeypatch
):
    monkeypatch.setattr("muster.models.chat._READS", ReadThrottle(per_second=4))
    monkeypatch.setattr(heard, "wrote", mock.Mock())
    tokens = [step for number in range(30) for step in (chunk(content=f"{number} "), 0.002)]
    reply = await complete(Reply([*tokens, *ending()[:-1], HANG_UP]))
    assert (reply.message.text.split(), reply.usage) == (list(map(str, range(30))), Usage(10, 5))
    assert heard.wrote.call_count < 20


async def test_a_request_holds_only_what_was_set(complete, model, heard):
    reply = await complete(says("Hi \u2028there"))
    assert (reply.message.text, heard.text, reply.usage) == ("Hi \u2028there", "Hi \u2028there", Usage(10, 5))
    assert model.calls[0].headers["authorization"] == f"Bearer {KEY}"
    assert model.calls[0].body == {
        "model": "m",
        "messages": [{"role": "user", "content": "Hello"}],
        "stream": True,
        "stream_options": {"include_usage": True},
    }


async def test_extra_body_adds_fields_and_null_removes_one(complete, model):
    await complete(says("Hi"), temperature=0, max_tokens=9, extra_body={"seed": 1, "stream_options": None})
    body = model.calls[0].body
    assert (body["temperature"], body["max_tokens"], body["seed"], "stream_options" in body) == (0, 9, 1, False)


@pytest.mark.parametrize(
    ("settings", "url", "sent"),
    [
        (
            {"name": "deepseek-chat", "provider": "deepseek"},
            "https://api.deepseek.com",
            {"model": "deepseek-flash", "thinking": {"type": "disabled"}, "temperature": 1, "max_tokens": 9},
        ),
        (
            {"name": "deepseek-chat", "provider": "deepseek", "base_url": "http://proxy.test/v1/"},
            "http://proxy.test/v1",
            {"model": "deepseek-chat", "temperature": 1, "max_tokens": 9},
        ),
        (
            {"name": "o3", "provider": "OpenAI"},
            "https://api.openai.com/v1",
            {"model": "o3", "max_completion_tokens": 9},
        ),
        (
            {"name": "gpt-4-turbo", "provider": "openai"},
            "https://api.openai.com/v1",
            {"model": "gpt-4-turbo", "temperature": 1, "max_tokens": 9},
        ),
    ],
)
async def test_each_hosted_provider_gets_what_it_accepts(settings, url, sent):
    """Against a mock written from the providers' documentation: nothing leaves this process."""
    response = mock.Mock(status=200, headers={})
    response.content.readany = mock.AsyncMock(side_effect=[b'{"choices": [{"message": {"content": "Hi"}}]}', b""])
    transport = mock.Mock(**{"request.return_value": nullcontext(response)})
    served = ModelConfig(**settings, api_key=KEY, temperature=1, max_tokens=9)
    await (await ModelClient(transport).model(served)).complete(Request(HELLO, stream=False), Listener())
    _, address, _, body = transport.request.call_args.args
    assert address == f"{url}/chat/completions"
    assert json.loads(body) == {"messages": [{"role": "user", "content": "Hello"}]} | sent


def piece(arguments, name=None, **fields):
    return chunk(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


@pytest.mark.parametrize(
    "pieces",
    [
        pytest.param(
            [
                piece("{", "a", id="1", index=0),
                piece("[", "b", id="2", index=1),
                piece("}", index=0),
                piece("]", index=1),
            ],
            id="interleaved",
        ),
        pytest.param([piece("{", "a", id="1"), piece("}"), piece("[", "b", id="2"), piece("]")], id="no index"),
        pytest.param(
            [piece("{", "a", id="1", index=0), piece("}", "", id="", index=0), piece("[]", "b", id="2", index=0)],
            id="index 0 for all, and empty ids and names",
        ),
        pytest.param([piece("{", "a", id="1"), piece("}", "a", id="1"), piece("[]", "b", id="2")], id="id repeated"),
        pytest.param([piece("{", "a", index=0), piece("}", index=0), piece("[]", "b", index=1)], id="no ids"),
        pytest.param(
            [piece("{", "a", id="1", index=0), piece("}", index=1), piece("[]", "b", id="2")], id="index runs on"
        ),
    ],
)
async def test_tool_calls_are_joined_however_they_are_numbered(complete, pieces):
    made = (await complete(Reply([*pieces, *ending("stop")]))).message.tool_calls
    assert [(call.name, call.arguments) for call in made] == [("a", "{}"), ("b", "[]")]
    assert len({call.id for call in made if call.id}) == 2


async def test_thinking_and_extra_content_go_back_with_tools(complete, model):
    signed = piece("{}", "a", id="1", extra_content={"google": "signature"})
    first = (await complete(Reply([chunk(reasoning_content="Hm."), signed, *ending()]))).message
    assert first.tool_calls == (ToolCallPart("1", "a", "{}", {"google": "signature"}),)
    await complete(says("Done"), messages=[*HELLO, first], tools=[Tool("a", "", {})])
    echoed = model.calls[1].messages[1]
    assert (echoed["reasoning_content"], echoed["tool_calls"][0]["extra_content"]) == ("Hm.", {"google": "signature"})
    assert "tool_choice" not in model.calls[1].body


@pytest.mark.parametrize(
    "steps",
    [
        [chunk(reasoning="Hm."), chunk(content="Yes.")],
        [chunk(reasoning_content="Hm."), chunk(content="Yes.")],
        [chunk(content="<thi"), 0.01, chunk(content="nk>Hm.</th"), 0.01, chunk(content="ink>\n\nYes.")],
    ],
)
async def test_thinking_is_kept_apart_from_the_answer(complete, heard, steps):
    message = (await complete(Reply([*steps, *ending()]))).message
    assert (message.text, message.thinking) == (heard.text, heard.reasoning) == ("Yes.", "Hm.")


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("Hm.\n</think>\n\nYes.", "Yes."),
        ("Close it with `</think>`.", None),
        ("Use <think>a</think> tags.", None),
        ("```\nre.sub(r'.*</think>', '', s)\n```", None),
    ],
)
async def test_a_lone_closing_tag_ends_thinking_unless_the_answer_speaks_of_it(complete, text, answer):
    assert (await complete(says(text))).message.text == (answer or text)


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([chunk(content="Half"), {"error": {"message": f"Overloaded, {KEY}"}}], r"Overloaded, \*\*\*"),
        ([DONE], "broke off"),
        ([chunk(content="Half"), DONE], "broke off"),
        ([chunk(content="Half")], "broke off"),
        ([chunk(content="Half"), HANG_UP], "broke off"),
        ([chunk(content="Half"), b"data: <html>\n\n"], "not a chat completion"),
        ([chunk(content=7)], "not a chat completion"),
        (ending(), "empty answer"),
        ([chunk(content="Half"), *ending("content_filter: RECITATION")], "withheld"),
        ([chunk(content="Half"), *ending("SAFETY")], "withheld"),
        ([chunk(refusal="I cannot"), *ending()], "withheld"),
        ([chunk(content=" \n"), *ending()], "empty answer"),
        ([chunk(reasoning_content="Hm"), *ending("length")], "raise max_tokens"),
        *(
            ([chunk(content="Half"), *ending(finish)], finish)
            for finish in ("insufficient_system_resource", "aborted", "network_error", "sensitive", "content_filter")
        ),
    ],
)
async def test_a_failure_inside_a_200_is_a_failure_and_its_tokens_count(complete, heard, steps, cause):
    with pytest.raises(ProviderError, match=cause):
        await complete(Reply(steps))
    assert heard.usage[0].total_tokens > 0


@pytest.mark.parametrize(
    "tail",
    [[], [HANG_UP], [DONE, asyncio.Event()], [DONE, 0.02, chunk(content="More"), *[DONE, 0.02] * 10_000]],
    ids=["no [DONE]", "cut", "left open", "runs on"],
)
async def test_a_finished_answer_stands_whatever_follows_it(complete, tail):
    reply = await complete(Reply([chunk(content="Whole answer"), chunk("stop"), 0.02, *tail]))
    assert (reply.message.text, reply.usage.completion_tokens, reply.usage.estimated) == ("Whole answer", 4, True)


async def test_an_answer_at_the_length_limit_is_kept_and_marked(complete):
    reply = await complete(says("Half", finish="length"))
    assert (reply.message.text, reply.truncated) == ("Half", True)


@pytest.mark.parametrize(
    "cached", [{"prompt_cache_hit_tokens": 600}, {"prompt_tokens_details": {"cached_tokens": 600}}]
)
async def test_cached_tokens_are_part_of_the_prompt_and_cost_less(complete, cached):
    steps = [chunk(content="Hi"), *ending(usage={"prompt_tokens": 1000, "completion_tokens": 100} | cached)]
    usage = (await complete(Reply(steps), price={"input": 10, "cached_input": 1, "output": 20})).usage
    assert (usage.total_tokens, usage.cost) == (1100, pytest.approx((400 * 10 + 600 + 100 * 20) / 1e6))


async def test_a_plain_json_reply_is_a_stream_of_one_piece(complete, heard):
    assert (await complete(answers_with({"choices": [{"message": {"content": "Hi"}}]}))).message.text == "Hi"
    assert heard.text == "Hi"


@pytest.mark.parametrize(
    "failure",
    [
        *(refuses(status) for status in (429, 500, 502, 503, 504)),
        answers_with("<html>", content_type="text/html"),
        answers_with({"error": "Busy"}),
        Reply([HANG_UP]),
    ],
)
async def test_a_passing_failure_is_tried_again(complete, heard, failure):
    await complete(failure, failure, says("Hi"), retries=2)
    assert heard.text == "Hi"


@pytest.mark.parametrize(
    "failure",
    [
        *(refuses(status) for status in (400, 401, 402, 422)),
        refuses(429, code="1113"),
        refuses(429, code="insufficient_quota"),
        answers_with("", 307, location="/v1/chat/completions"),
        Reply([chunk(content="Heard already"), HANG_UP]),
    ],
)
async def test_other_failures_are_not(complete, model, failure):
    with pytest.raises(ProviderError):
        await complete(failure, retries=2)
    assert len(model.calls) == 1


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "3"}, 3),
        ({"retry-after": "3", "retry-after-ms": "1500"}, 1.5),
        ({"retry-after": formatdate(1_000_005, usegmt=True)}, 5),
        ({"retry-after": "3600"}, 8),
        ({"retry-after": f"1 Jan {'9' * 20} 00:00 GMT"}, 0),
    ],
)
def test_the_wait_is_what_the_provider_asks_up_to_a_cap(monkeypatch, headers, seconds):
    monkeypatch.setattr(time, "time", lambda: 1_000_000)
    assert (
        failures.wait_before_retry(failures.refusal(ModelConfig(name="m", provider="glm"), 429, headers, b""), 0, 0)
        == seconds
    )


@pytest.mark.parametrize(
    ("said", "takes_none"),
    [
        ("Unsupported parameter: 'tools' is not supported with this model", True),
        ("messages.1: a tool message requires a tool_call_id", False),
        ('"auto" tool choice requires --enable-auto-tool-choice to be set', True),
        ("tools[3].function.parameters: the keyword 'oneOf' is not supported", False),
    ],
)
def test_a_fault_in_one_tool_is_not_taken_for_a_model_without_tools(said, takes_none):
    refusal = failures.refusal(ModelConfig(name="m", provider="glm"), 400, {}, json.dumps({"error": said}).encode())
    assert isinstance(refusal, failures.ToolsRefused) == takes_none


async def test_a_refusal_gives_the_providers_reason_without_the_key(complete):
    with pytest.raises(ProviderError) as raised:
        await complete(refuses(401, f"Wrong key {KEY} or sk-abc***xyz\nTraceback: /srv/app.py"))
    assert str(raised.value) == "Model 'm' answered HTTP 401: Wrong key *** or ***. Check its key."


@pytest.mark.parametrize(
    "stall",
    [
        times_out(),
        Reply([TIME_FLIES]),
        Reply([chunk(content="Half"), TIME_FLIES]),
        Reply([b"\n", A_SECOND] * 10_000, headers={"content-type": "application/json"}),
        Reply([b"{", TIME_FLIES], status=500),
    ],
    ids=["before the headers", "after them", "half way", "blank lines", "in an error"],
)
async def test_a_provider_that_stalls_is_given_up(complete, model, stall):
    with pytest.raises(ProviderError, match=r"wrote nothing for 20 s"):
        await complete(stall, timeout=clock.LIMIT)
    await (await model.called("leader")).abandoned.wait()


@pytest.mark.parametrize("count", [-5, 1e300])
async def test_a_count_that_cannot_be_true_is_estimated(complete, count):
    usage = (await complete(Reply([chunk(content="Hi!"), *ending(usage={"completion_tokens": count})]))).usage
    assert (usage.completion_tokens, usage.estimated) == (1, True)


async def test_a_base_urls_query_stays_last_and_a_models_name_stays_in_the_body(complete, model):
    name = "../a?b#c\r\nX-Forged: 1"
    await complete(says("Hi"), name=name, base_url=f"{model.url}/?api-version=1")
    assert (model.calls[0].body["model"], "x-forged" in model.calls[0].headers) == (name, False)


async def test_keep_alives_do_not_put_off_the_timeout(complete, model):
    with pytest.raises(ProviderError, match=r"wrote nothing for 20 s"):
        await complete(Reply([b": keep-alive\n\n", chunk(content=""), A_SECOND] * 500 + ending()), timeout=clock.LIMIT)
    await model.calls[0].abandoned.wait()


async def test_nor_do_keep_alives_that_are_packed_so_that_reading_them_never_waits(complete):
    body = b": keep-alive\n\n" * 2_000_000 + b"data: %b\n\n" % json.dumps(chunk("stop", content="Hi")).encode()
    packed = Reply([gzip.compress(body)], headers={"content-type": "text/event-stream", "content-encoding": "gzip"})
    with pytest.raises(ProviderError, match="wrote nothing"):
        await complete(every_time(packed), timeout=0.05)


async def test_tokens_do(complete):
    reply = await complete(Reply([chunk(content="x"), A_SECOND] * 50 + ending()), timeout=clock.LIMIT)
    assert reply.message.text == "x" * 50


@pytest.mark.parametrize(
    "endless", [Reply([b"data: " + b"x" * 5000]), Reply([chunk(content="x" * 100)] * 50), answers_with("x" * 5000)]
)
async def test_an_endless_reply_is_cut_off(complete, endless):
    with pytest.raises(ProviderError, match="more than 1000 bytes"):
        await complete(endless, max_reply_bytes=1000)


async def test_an_unreachable_server_is_named_without_its_address(complete):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(ProviderError, match="cannot be reached") as raised:
            await complete(base_url=f"http://127.0.0.1:{closed.getsockname()[1]}")
    assert "127.0.0.1" not in str(raised.value)


async def test_no_cookie_is_carried_from_one_call_to_the_next(complete, model):
    await complete(answers_with({"choices": [{"message": {"content": "Hi"}}]}, set_cookie="session=ada; Path=/"))
    await complete(says("Hi"), api_key=None)
    assert not {"cookie", "authorization"} & model.calls[1].headers.keys()
