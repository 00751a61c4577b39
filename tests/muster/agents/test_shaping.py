import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster import ProviderError
from muster.agents.context_window import normalize_history
from muster.messages import Message, ToolCallPart, ToolResult, TrimPriority
from muster.models.config import ModelConfig
from muster.usage import estimate_tokens

SMALL = ModelConfig(name="m", provider="openai", context_tokens=2000)
BRIEFING = Message.of("user", "BRIEFING", keep=TrimPriority.ALWAYS)
TASK = Message.of("user", "TASK", keep=TrimPriority.ALWAYS)


def overheard(label, size=300, keep=TrimPriority.DROP_FIRST):
    return Message.of("user", f"<{label}>{'.' * size}</{label}>", keep=keep)


def exchange(number, size=0):
    return [Message.of("user", f"<q{number}>{'.' * size}"), Message.of("assistant", f"<a{number}>{'.' * size}")]


def sent(*history):
    return "\n".join(
        message.text for message in normalize_history("SYSTEM", [BRIEFING, *history, TASK], SMALL, with_tools=True)
    )


texts = st.builds(lambda piece, times: piece * times, st.sampled_from(["a", "字", "🙂"]), st.integers(0, 2500))
ids = st.sampled_from("123")
tool_calls = st.lists(st.builds(ToolCallPart, ids, st.just("t"), st.sampled_from(["{}", "{", ""])), max_size=2).map(
    tuple
)
any_message = st.one_of(
    st.builds(
        Message.of, st.just("user"), texts, keep=st.sampled_from(sorted(set(TrimPriority) - {TrimPriority.ALWAYS}))
    ),
    st.builds(lambda text, calls: Message.of("assistant", text, *calls), texts, tool_calls),
    st.builds(Message.of, st.just("tool"), texts, st.builds(ToolResult, ids)),
    st.just(Message.of("system", "Be brief.")),
)


@pytest.mark.fuzz
@given(st.lists(any_message, max_size=25), st.booleans())
def test_any_history_becomes_one_that_a_strict_server_takes(history, with_tools):
    shaped = normalize_history("SYSTEM", [BRIEFING, *history, TASK], SMALL, with_tools=with_tools)
    roles = [message.role for message in shaped]
    assert roles[:2] == ["system", "user"]
    assert "system" not in roles[1:]
    assert all(before != after or after == "tool" for before, after in pairwise(roles))
    unanswered = []
    for message in shaped:
        assert (message.role == "tool") == bool(unanswered)
        if unanswered:
            assert message.result.call_id == unanswered.pop(0)
        unanswered += [call.id for call in message.tool_calls]
        assert all(isinstance(json.loads(call.arguments), dict) for call in message.tool_calls)
        assert with_tools or not message.tool_calls
    assert shaped[1].text.startswith("BRIEFING")
    assert shaped[-1].text.endswith("TASK")
    assert sum(estimate_tokens(message.text) for message in shaped) < SMALL.context_tokens


def test_the_oldest_notices_go_before_the_agents_own_exchanges():
    text = sent(*exchange(0), *(overheard(f"n{n}") for n in range(20)), *exchange(1), overheard("news"))
    assert all(kept in text for kept in ("<q0>", "<a0>", "<n19>", "<a1>", "<news>"))
    assert "<n0>" not in text


def test_news_reaches_an_agent_whose_own_exchanges_fill_the_window():
    text = sent(*(message for n in range(20) for message in exchange(n, 300)), overheard("news"))
    assert ("<news>" in text, "<a19>" in text, "<q0>" in text) == (True, True, False)


def test_every_awaited_result_is_there_if_only_in_part():
    results = [overheard(f"r{n}", size, TrimPriority.SHORTEN) for n, size in enumerate((9000, 100, 9000, 9000))]
    text = sent(*exchange(0), *results)
    assert all(f"<r{n}>" in text and f"</r{n}>" in text for n in range(4))
    assert results[1].text in text
    assert ("<q0>" in text, text.count("cut to fit")) == (True, 3)


def test_the_start_of_a_full_window_moves_only_now_and_then():
    history = [message for n in range(200) for message in exchange(n, 30)]
    starts = [sent(*history[:length])[:40] for length in range(200, 400, 2)]
    assert 1 < len(set(starts)) < len(starts) / 4


def test_a_task_that_cannot_fit_is_refused_rather_than_cut():
    with pytest.raises(ProviderError, match="context_tokens"):
        normalize_history("", [Message.of("user", "x" * 9000, keep=TrimPriority.ALWAYS)], SMALL, with_tools=True)


def test_a_round_of_tools_does_not_make_a_fresh_notice_old():
    earlier = [Message.of(role, "x" * 600) for role in ("user", "assistant") * 20]
    news, task = (
        Message.of("user", "<news>", keep=TrimPriority.DROP_FIRST),
        Message.of("user", "Go.", keep=TrimPriority.ALWAYS),
    )
    calling = Message.of("assistant", "", ToolCallPart("a", "stock", "{}"), keep=TrimPriority.SHORTEN)
    history = [*earlier, news, task, calling, Message.of("tool", "7", ToolResult("a"), keep=TrimPriority.SHORTEN)]
    model = ModelConfig(name="m", provider="openai", context_tokens=4000)
    assert "<news>" in "".join(message.text for message in normalize_history("", history, model, with_tools=True))
