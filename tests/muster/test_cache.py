import re
import sys

import pytest

from muster import ResponseCache, request_fingerprint
from tests.support.processes import run

REQUEST = {"base_url": "u", "model": "m", "messages": [{"role": "user", "content": "文"}]}


async def test_a_fingerprint_is_the_same_in_any_order_and_process():
    fingerprint = request_fingerprint(**dict(reversed(REQUEST.items())), timeout=1, retries=2, api_key="k")
    elsewhere = await run(sys.executable, "-c", f"import muster; print(muster.request_fingerprint(**{REQUEST!a}))")
    assert re.fullmatch("[0-9a-f]{64}", fingerprint)
    assert elsewhere.stdout.strip() == fingerprint


@pytest.mark.parametrize("field", [*REQUEST, "temperature", "max_tokens", "response_format", "tools", "seed"])
def test_whatever_shapes_the_answer_changes_it(field):
    assert request_fingerprint(**REQUEST | {field: 1}) != request_fingerprint(**REQUEST)


def test_the_least_recently_used_goes_first_and_clearing_keeps_the_counters():
    cache = ResponseCache(2)
    cache.put("a", 1)
    cache.put("b", 2)
    cache.get("a")
    cache.put("c", 3)
    assert ([cache.get(key) for key in "abc"], len(cache)) == ([1, None, 3], 2)
    cache.clear()
    assert cache.stats() == {"size": 0, "maxsize": 2, "ttl": None, "hits": 3, "misses": 1, "expired": 0, "evictions": 1}


def test_an_entry_expires_when_it_is_read():
    times = iter([0, 9, 10])
    cache = ResponseCache(ttl=10, clock=lambda: next(times))
    cache.put("a", 1)
    assert [cache.get("a"), cache.get("a")] == [1, None]
    assert cache.stats() == {"size": 0, "maxsize": 128, "ttl": 10, "hits": 1, "misses": 1, "expired": 1, "evictions": 0}


def test_the_limits_of_a_cache():
    assert ResponseCache(0).stats()["maxsize"] == 1
    with pytest.raises(ValueError, match="ttl"):
        ResponseCache(ttl=0)
