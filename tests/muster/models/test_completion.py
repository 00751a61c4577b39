import asyncio
import json
import random

import pytest

from muster import ProviderError, ResponseCache, chat_completion
from tests.support import clock
from tests.support.scripted_model import HANG_UP, USAGE, Reply, answers_with, refuses, replies, times_out

HELLO = [{"role": "user", "content": "Hello"}]
ZERO = dict.fromkeys(USAGE, 0)


@pytest.fixture
def complete(model):
    async def call(*script, **options):
        model.script(*script)
        return await asyncio.to_thread(chat_completion, f"{model.url}/", "key", "m", HELLO, **{"backoff": 0} | options)

    return call


async def test_the_request_holds_what_is_set_and_no_more(complete, model):
    options = {"temperature": 0, "max_tokens": 7, "response_format": {"type": "json_object"}}
    assert [await complete(replies("A")), await complete(replies("B"), **options)] == ["A", "B"]
    assert [call.body for call in model.calls] == [{"model": "m", "messages": HELLO} | more for more in ({}, options)]
    assert model.calls[0].headers["authorization"] == "Bearer key"


@pytest.mark.parametrize("usage", [USAGE, None, {"total_tokens": 7}])
async def test_usage_is_the_providers_with_absent_counts_as_zero(complete, usage):
    expected = {"content": "A", "usage": ZERO | (usage or {})}
    assert await complete(replies("A", usage=usage), return_usage=True) == expected


async def test_a_body_with_no_message_comes_back_whole_and_is_not_cached(complete):
    cache = ResponseCache()
    assert json.loads(await complete(answers_with({"other": "文"}), cache=cache)) == {"other": "文"}
    assert len(cache) == 0


async def test_passing_failures_are_tried_again(complete):
    failures = [*map(refuses, (429, 500, 502, 503, 504)), answers_with("<html>"), Reply([HANG_UP])]
    assert await complete(*failures, replies("A"), retries=7) == "A"


async def test_a_timeout_is_tried_again_too(complete, model):
    with pytest.raises(ProviderError, match="wrote nothing"):
        await complete(times_out(), times_out(), retries=1, timeout=clock.LIMIT)


@pytest.mark.parametrize(("script", "said"), [([refuses(400, "Too odd")], "400: Too odd"), ([refuses(500)] * 3, "500")])
async def test_it_gives_up_with_the_providers_reason(complete, script, said):
    with pytest.raises(ProviderError, match=said):
        await complete(*script)


async def test_the_wait_is_drawn_under_a_ceiling_that_doubles_up_to_8_s(complete, monkeypatch):
    ranges = []
    monkeypatch.setattr(random, "uniform", lambda *ends: ranges.append(ends) or 0)
    await complete(*[refuses(503)] * 4, replies("A"), retries=4, backoff=1.5)
    assert ranges == [(0, 1.5), (0, 3), (0, 6), (0, 8)]


async def test_a_hit_makes_no_request_whatever_the_timeout_and_a_changed_request_misses(complete):
    cache = ResponseCache()
    await complete(replies("A"), cache=cache)
    hit = await complete(cache=cache, return_usage=True, timeout=5, retries=0)
    assert hit == {"content": "A", "usage": ZERO | {"cache_hit": True}}
    for change in ({"temperature": 1}, {"max_tokens": 1}, {"response_format": {"type": "text"}}):
        assert await complete(replies("B"), cache=cache, **change) == "B"


async def test_an_answer_that_was_cut_short_is_not_cached(complete):
    cache = ResponseCache()
    assert (await complete(replies("Half", finish="length"), cache=cache), len(cache)) == ("Half", 0)
