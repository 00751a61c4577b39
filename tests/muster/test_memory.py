from concurrent.futures import ThreadPoolExecutor

import pytest

from muster import ContextPolicy, MessageStore, build_context, truncate


def contents(messages):
    return [message["content"] for message in messages]


def test_a_store_gives_back_what_was_added():
    store = MessageStore()
    assert store.add("user", "Why?", step=1) == {"role": "user", "content": "Why?", "agent": None, "step": 1}
    store.add("tool", "Hidden")
    store.add("assistant", 42, "a")
    assert (contents(store.all()), contents(store.recent(1)), store.recent(0)) == (["Why?", "Hidden", 42], [42], [])
    assert (len(store), store.total_chars(), store.chars()) == (3, 12, 12)
    assert store.to_chat() == [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "42"}]
    assert contents(store.to_chat(1, with_speaker=True)) == ["[a]: 42"]
    store.clear()
    assert (len(store), store.total_chars()) == (0, 0)


@pytest.mark.parametrize(
    ("limits", "kept"),
    [({"capacity": 2}, ["bb", "cccc"]), ({"max_chars": 6}, ["bb", "cccc"]), ({"max_chars": 1}, ["cccc"])],
)
def test_past_a_limit_the_oldest_go_but_never_the_newest(limits, kept):
    store = MessageStore(**limits)
    for content in ("a", "bb", "cccc"):
        store.add("user", content)
    assert contents(store.all()) == kept
    assert {key: getattr(store, key) for key in limits} == limits


def test_threads_can_share_a_store():
    store = MessageStore(capacity=50)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: (store.add("user", "abc"), store.all()), range(2000)))
    assert (len(store), store.total_chars()) == (50, 150)


def test_a_policy_from_a_dict():
    assert ContextPolicy.from_dict(None) is ContextPolicy.from_dict({}) is None
    assert ContextPolicy.from_dict({"window": "2", "max_chars": 3, "hide_own": True}) == ContextPolicy(2, 3, True)
    assert ContextPolicy.from_dict({"hide_own_statements": True}).hide_own_statements
    with pytest.raises(ValueError, match="window"):
        ContextPolicy.from_dict({"window": -1})


def test_truncate():
    assert [truncate(12345, limit) for limit in (None, 5, 2, 0)] == ["12345", "12345", "12…", "…"]


@pytest.mark.parametrize(
    ("policy", "shown"),
    [
        (None, ["[a]: first", "[b]: second", "[a]: third"]),
        (ContextPolicy(window=0), []),
        (ContextPolicy(window=2, hide_own_statements=True), ["[b]: second"]),
        (ContextPolicy(window=1, max_chars=2), ["[a]: th…"]),
    ],
)
def test_a_context_is_the_whole_prompt_and_then_what_the_policy_shows(policy, shown):
    store = MessageStore()
    store.add("user", "The prompt")
    for agent, content in zip("aba", ("first", "second", "third"), strict=True):
        store.add("assistant", content, agent)
    history = [{"role": "assistant", "content": content} for content in shown]
    assert build_context("The prompt", store.all(), policy, "a") == [
        {"role": "user", "content": "The prompt"},
        *history,
    ]
