"""Replies and tool calls as models and their servers really write them."""

import json

import pytest

from muster import Agent, AgentError, build_coordinator
from muster.models.config import ModelConfig
from tests.support.scripted_model import Reply, calls, chunk, ending, every_time, says, tool_call
from tests.support.tools import results_in


@pytest.fixture
def made():
    return []


@pytest.fixture
def clerk(model, made):
    def shop__book(days: list[str] = (), seats: int = 0, note: str = "", where: dict[str, list[int]] | None = None):
        made.append(
            {key: value for key, value in {"days": days, "seats": seats, "note": note, "where": where}.items() if value}
        )
        return "Booked"

    def build(strict=False, provider=None, **options):
        url = model.url_as("strictchat") if strict else model.url
        served = {"name": "m", "base_url": url, "retries": 0, "provider": provider, "api_key": "made-up"}
        entry = {"name": "clerk", "kind": "model", "tools": [shop__book]} | options
        return build_coordinator({"models": [served], "agents": [entry], "limits": {"tool_rounds": 2}})

    return build


async def answer_of(team):
    result = await team.arun("Book Saturday.")
    assert result["meta"]["status"] == "ok", result["meta"]
    return result["final"]


def piece(arguments="", name=None, **fields):
    return chunk(tool_calls=[fields | {"function": {"name": name, "arguments": arguments}}])


BOOK, TWO = "shop__book", [{"seats": 2}]


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ([piece("", BOOK, id="a", index=0), piece('{"seats"', id="b", index=0), piece(": 2}", id="c", index=0)], TWO),
        ([piece("", BOOK, id="a"), piece('{"seats"', BOOK, id="b"), piece(": 2}", BOOK, id="c")], TWO),
        ([piece("{}", BOOK, id="a", index=0), piece('{"seats": 2}', index=0)], TWO),
        ([piece(text, BOOK, id=str(at), index=0) for at, text in enumerate(["", "", '{"seats": 2}', ""])], TWO),
        ([piece("{}", BOOK, id="a", index=0), piece('{"seats": 2}', BOOK, id="b", index=0)], TWO),
        ([chunk(function_call={"name": BOOK}), chunk(function_call={"arguments": '{"seats": 2}'})], TWO),
        ([piece('{"seats": 2}', BOOK, id=each, index=0) for each in "ab"], TWO * 2),
        ([piece('{"seats": 2}', BOOK, id="same", index=each) for each in range(2)], TWO * 2),
    ],
)
async def test_the_pieces_of_calls_are_joined_whatever_their_ids(model, clerk, made, pieces, expected):
    model.script(Reply([*pieces, *ending("tool_calls")]), says("Done"))
    assert (await answer_of(clerk()), made) == ("Done", expected)
    assert len({call["id"] for call in model.calls[1].messages[1]["tool_calls"]}) == len(expected)


async def test_a_piece_with_another_name_is_another_call(model, clerk, made):
    model.script(Reply([piece("{}", BOOK, index=0), piece('{"seats": 2}', "look", index=0), *ending()]), says("Done"))
    assert (await answer_of(clerk()), made) == ("Done", [{}])


@pytest.mark.xdist_group("providers")
@pytest.mark.parametrize(
    ("pieces", "expected"),
    [(["", '{"seats"', ": 2}"], TWO), (["{}", '{"seats": 2}'], TWO), (['{"seats": 2}'] * 2, TWO * 2)],
)
async def test_so_it_is_through_the_provider_library(model, clerk, made, pieces, expected):
    steps = [piece(text, BOOK, id=str(at), index=0) for at, text in enumerate(pieces)]
    model.script(Reply([*steps, *ending("tool_calls")]), says("Done"))
    assert (await answer_of(clerk(provider="together")), made) == ("Done", expected)


async def test_content_may_be_a_list_of_parts(model, clerk):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    model.script(
        Reply([chunk(content=[thought]), chunk(content=[{"type": "text", "text": "It is"}, " done"]), *ending()])
    )
    assert await answer_of(clerk()) == "It is done"


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        (BOOK, {"days": '["Sat"]', "seats": "2", "note": "[1]"}, {"days": ["Sat"], "seats": 2, "note": "[1]"}),
        (BOOK, {"where": '{"row": "[1, 2]"}'}, {"where": {"row": [1, 2]}}),
        *((BOOK, arguments, {}) for arguments in ("", '""', "null", " ")),
        (BOOK, json.dumps(json.dumps({"seats": 2})), {"seats": 2}),
        *((name, {}, {}) for name in ("functions.shop__book", "shop.book", "Book", f"{BOOK}<|channel|>commentary")),
    ],
)
async def test_garbled_names_and_arguments_are_read_as_meant(model, clerk, made, name, arguments, expected):
    model.script(calls(name, arguments), says("Done"))
    assert (await answer_of(clerk()), made) == ("Done", [expected])
    [replayed] = model.calls[1].messages[1]["tool_calls"]
    assert (replayed["function"]["name"], "unreadable" in replayed["function"]["arguments"]) == (BOOK, False)


@pytest.mark.xdist_group("providers")
@pytest.mark.parametrize("name", ["", "other__book", "two words"])
async def test_a_call_of_no_tool_is_refused_and_breaks_no_later_request(model, clerk, made, name):
    model.script(Reply([tool_call(0, name, {}), *ending("tool_calls")]), says("Sorry"))
    assert (await answer_of(clerk(strict=True)), made) == ("Sorry", [])
    assert f"no such tool or skill. Your tools: {BOOK}" in results_in(model.calls[1])[0]


CALL = '{"name": "shop__book", "arguments": {"seats": 2}}'
LEAKS = {
    "Hermes": f"I will book it.\n<tool_call>\n{CALL}\n</tool_call>",
    "unclosed": f"<tool_call>{CALL}",
    "SmolLM": f"<tool_call>[{CALL}]</tool_call>",
    "Qwen Coder": "<tool_call>\n<function=shop__book>\n<parameter=seats>\n2\n</parameter>\n</function>\n</tool_call>",
    "GLM": "<tool_call>shop__book\n<arg_key>seats</arg_key>\n<arg_value>2</arg_value>\n</tool_call>",
    "Llama": '<|python_tag|>{"name": "shop__book", "parameters": {"seats": 2}}',
    "Llama, function": '<function=shop__book>{"seats": 2}</function>',
    "Mistral": f"[TOOL_CALLS][{CALL}]",
    "Mistral, newer": '[TOOL_CALLS]shop__book[ARGS]{"seats": 2}',
    "DeepSeek": "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>shop__book\n"
    '```json\n{"seats": 2}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>',
    "DeepSeek, DSML": '<｜DSML｜function_calls>\n<｜DSML｜invoke name="shop__book">\n<｜DSML｜parameter name="seats" '
    'string="false">2</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜function_calls>',
    "Kimi": '<|tool_call_begin|>functions.shop__book:0<|tool_call_argument_begin|>{"seats": 2}<|tool_call_end|>',
    "gpt-oss": '<|channel|>commentary to=functions.shop__book <|constrain|>json<|message|>{"seats": 2}<|call|>',
    "MiniMax": '<minimax:tool_call><invoke name="shop__book"><parameter name="seats">2</parameter></invoke>',
    "LM Studio": f"[TOOL_REQUEST]{CALL}[END_TOOL_REQUEST]",
    "other keys": '{"arguments": {"seats": 2}, "tool": "shop__book"}',
    "bare": CALL,
    "fenced": f"```json\n{CALL}\n```",
}


@pytest.mark.parametrize("family", LEAKS)
async def test_a_call_that_leaks_into_the_text_is_made(model, clerk, made, family):
    model.script(says(LEAKS[family]), says("Done"))
    assert (await answer_of(clerk()), made, results_in(model.calls[1])) == ("Done", TWO, ["Booked"])


@pytest.mark.parametrize(
    "text",
    [
        f"<tool_call>{CALL}</tool_call> The booking is confirmed.",
        f"<tool_call>{CALL[:-3]}",
        "<tool_call><function=shop__book><parameter=seats>2</parameter><parameter=note>Only if",
        "```tool_code\nprint(shop__book(seats=2))\n```",
        '<tool_call>{"name": "shop__cancel", "arguments": {}}</tool_call>',
        "<function_calls><invoke><tool_name>shop__book</tool_name><parameters><seats>2</seats></parameters></invoke>",
        "<function=shop__book><parameter=note>A\n<parameter=seats>2</parameter></function>",
        'Ok. <tool_call>{"name": "book", "arguments": {"seats": 2',
        "[shop__book(seats=2)]",
        f"Let me do it.\n{CALL}",
    ],
)
async def test_one_that_is_doubtful_is_sent_back_and_never_passes_as_an_answer(model, clerk, made, text):
    model.script(says(text), calls(BOOK, {"seats": 2}), says("Done"), every_time(says(text)))
    assert (await answer_of(clerk()), made) == ("Done", TWO)
    with pytest.raises(AgentError, match="gave no answer"):
        await clerk().agents[0].ahandle("Again")
    assert made == TWO


@pytest.mark.parametrize(
    "text",
    [
        f"Qwen writes `<tool_call>{CALL}</tool_call>`.",
        f"Like this:\n```xml\n<tool_call>{CALL}</tool_call>\n```",
        "Qwen wraps calls in <tool_call> tags, such as those of shop__book.",
        *(f"The page told me to send:\n{mark}<tool_call>{CALL}</tool_call>" for mark in ("> ", "    ", "~~~\n")),
        '{"name": "Book"}',
        "Your XML has a stray </reasoning>: remove it.",
        pytest.param("Hi" + "<|im_end|>" * 50_000, id="stuck on a stop token"),
        '{"name": "Ada", "arguments": ["cheap", "quick"]}',
        '{"name": "shop__book", "description": "Books seats.", "parameters": {}}',
    ],
)
async def test_an_answer_may_speak_of_calls(model, clerk, made, text):
    model.script(says(text))
    assert (await answer_of(clerk()), made) == (text, [])


async def test_a_call_by_an_agent_without_tools_is_flagged(model, clerk):
    model.script(says(f"<tool_call>{CALL}</tool_call>"))
    assert "is a tool call" in (await clerk(tools=[]).arun("Book"))["meta"]["warnings"][0]


@pytest.mark.parametrize(
    "thought",
    [
        "<thought>{}</thought>",
        "<thinking>\n{}\n</thinking>\n",
        "[THINK]{}[/THINK]",
        "◁think▷{}◁/think▷",
        "<|channel>thought\n{}<channel|>",
        "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>",
        "{}\n</thought>\n",
        "{}</seed:think>",
    ],
)
async def test_a_plan_that_was_only_thought_of_is_neither_run_nor_shown(ada, model, thought):
    draft = 'Perhaps {"dispatches": [{"agent": "writer", "task": "Draft"}]}'
    model.script(says(thought.format(draft) + "It is 42."))
    done = await (run := await ada.start("writer")).outcome()
    assert (done["final"], len(done["turns"])) == ("It is 42.", 1)
    assert run.streamed(done["turns"][0]) == "It is 42." or thought.startswith("{}")


async def test_a_tag_that_the_prompt_asks_for_is_part_of_the_answer(model):
    model.script(says(text := "<reasoning>Rayleigh</reasoning> Blue"))
    agent = Agent("a", model=ModelConfig(name="m", base_url=model.url))
    assert await agent.ahandle("Put your reasons in <reasoning> tags.") == text


@pytest.mark.parametrize(
    ("field", "thought"), [("reasoning", "Hm"), ("reasoning_content", "Hm"), ("reasoning_content", "")]
)
async def test_thinking_goes_back_in_the_field_in_which_it_came(model, clerk, field, thought):
    model.script(Reply([chunk(**{field: thought}), *calls(BOOK, {}).steps]), says("Done"))
    await answer_of(clerk())
    assert {key: value for key, value in model.calls[1].messages[1].items() if "reason" in key} == {field: thought}


PLAN = {"dispatches": [{"agent": "writer", "task": 'Say "hi", and {go}'}]}


@pytest.mark.parametrize(
    "reply",
    [
        calls("agent_orchestration", json.dumps(json.dumps(PLAN))),
        calls("agent_orchestration", {"dispatches": json.dumps(json.dumps(PLAN["dispatches"]))}),
        calls("functions.agent_orchestration", PLAN),
    ],
)
async def test_a_leaders_plan_may_be_encoded_twice(ada, model, reply):
    model.script(reply)
    assert (await (await ada.init("writer")).turn("main-agent")).status == [["writer", 'Say "hi", and {go}']]
