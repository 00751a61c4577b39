"""Properties of putting a reply together. `test_client.py` has the cases, on a socket."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster import ProviderError
from muster.models.chat import ChunkReader, request_body
from muster.models.config import ModelConfig
from muster.models.model import Request
from muster.validation import read_json
from tests.support.scripted_model import chunk

pytestmark = pytest.mark.fuzz

MODEL = ModelConfig(name="m", provider="glm", price={"input": 1, "output": 1})
TEXT = st.lists(st.sampled_from(["<think>", "</think>", "<", "</th", " ", "\n", "a", "文", "`"])).map("".join)
JUNK = st.sampled_from([None, True, -1, 2**63, 1e300, "", "x", [], [0], [[]], {}, {"a": 0}])


def assembled(chunks, whole=False):
    """The reply, and the text and reasoning that were told on the way."""
    reader, told = ChunkReader(MODEL, 30), []
    for each in chunks:
        reader.add(json.dumps(each).encode(), whole=whole)
        told.append(reader.take_new_text())
    told.append(reader.take_new_text(last=True))
    return reader.reply(reader.usage()), ["".join(part).strip() for part in zip(*told, strict=True)]


def pieces(text, size):
    return [text[at : at + size] for at in range(0, len(text), size)]


@given(TEXT, st.lists(st.text('{"a', min_size=1), min_size=1, max_size=3), st.integers(1, 9), st.booleans())
def test_how_a_reply_is_cut_changes_neither_it_nor_what_is_told(text, arguments, size, has_index):
    def streamed(size):
        yield from (chunk(content=piece) for piece in pieces(text, size))
        for number, written in enumerate(arguments):
            place = {"index": number} if has_index else {}
            yield chunk(tool_calls=[place | {"id": f"c{number}", "function": {"name": "f"}}])
            yield from (chunk(tool_calls=[place | {"function": {"arguments": each}}]) for each in pieces(written, size))
        yield chunk("stop")

    reply, told = assembled(streamed(size))
    assert (reply, told) == assembled(streamed(10**6))
    assert [call.arguments for call in reply.message.tool_calls] == arguments
    if text.lstrip().startswith("<think>") or "</think>" not in text:
        assert told == [reply.message.text.strip(), reply.message.thinking]


def places(value):
    """Each container in `value`, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@given(st.lists(st.tuples(st.integers(0, 99), JUNK), max_size=3), st.booleans())
def test_a_chunk_with_junk_anywhere_is_our_error_or_a_reply_that_can_be_billed_and_sent_back(damage, whole):
    call = {"id": "1", "index": 0, "extra_content": None, "function": {"name": "f", "arguments": "{}"}}
    said = {"content": "Hi", "reasoning": "Hm", "tool_calls": [call]}
    usage = {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10, "prompt_cache_hit_tokens": 2}
    choice = {"message" if whole else "delta": said, "finish_reason": "stop"}
    chunks = [{"choices": [choice], "usage": usage, "error": None}]
    spots = list(places(chunks))
    for at, junk in damage:
        container, key = spots[at % len(spots)]
        container[key] = junk
    try:
        reply, _ = assembled(chunks, whole)
    except ProviderError:
        return
    assert 0 < reply.usage.total_tokens < 2**31
    assert reply.usage.cost > 0
    [sent] = read_json(json.dumps(request_body(MODEL, Request([reply.message]))))["messages"]
    texts = [sent["content"], *(text for each in sent.get("tool_calls", ()) for text in each["function"].values())]
    assert {type(text) for text in texts} == {str}
