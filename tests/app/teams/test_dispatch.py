import json
from contextlib import suppress
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster.teams import dispatch
from muster.teams.dispatch import BadDispatch, read_dispatches
from tests.support.client import LEADER
from tests.support.processes import ROOT
from tests.support.scripted_model import calls, dispatches, says

SAMPLES = json.loads((ROOT / "tests/data/dispatch.json").read_text(encoding="utf-8"))
SPECIALISTS = SAMPLES["specialists"]
ENTRY = '{"agent": "writer", "task": "A"}'
OTHER = '{"agent": "研究员", "task": "B"}'
A, B = ("writer", "A"), ("研究员", "B")


def read(text, limit=200):
    return read_dispatches([{"type": "ai", "content": text}], SPECIALISTS, limit)


def fenced(plan):
    return f"```agent_orchestration\n{plan}\n```"


async def test_every_sample_reply_gives_its_list_or_a_correction(start, model):
    client = (await start(specialists=SPECIALISTS)).client()
    got = {}
    for case in SAMPLES["cases"]:
        model.script(says(case["text"]) if "text" in case else calls("agent_orchestration", *case["tool_arguments"]))
        if case["expect"] == "correct":
            model.script(dispatches(writer="Corrected"))
        got[case["name"]] = (await (await client.init(*SPECIALISTS)).turn(LEADER)).status
    corrected = [["writer", "Corrected"]]
    assert got == {
        case["name"]: corrected if case["expect"] == "correct" else case["expect"] for case in SAMPLES["cases"]
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (fenced(ENTRY), [A]),
        (fenced('["writer", "A"]'), [A]),
        (fenced(f'{{"dispatches": {ENTRY}}}'), [A]),
        (fenced(f"{ENTRY}\n{OTHER}"), [A, B]),
        (fenced(f"[{ENTRY} {OTHER}]"), [A, B]),
        (fenced(ENTRY) + "\nand\n" + fenced(OTHER), [A, B]),
        (fenced('{dispatches: [{agent: "writer", // who\n task: "A"}]}'), [A]),
        (fenced("{“dispatches”：[{“agent”：“writer”，“task”：“A”}]}"), [A]),
        (fenced('{"Agent": "@Writer", "Task": " A "}'), [A]),
        (fenced(ENTRY).replace("\n", "\r\n"), [A]),
        (f"~~~agent_orchestration\n[{ENTRY}]\n~~~", [A]),
        (f"```agent_orchestration\n[{ENTRY}]", [A]),
        (f'{{"dispatches": [{ENTRY}}}', [A]),
        (f'{{"why": "x", "dispatches": [{ENTRY}]}}}}', [A]),
        (f'{{"task": "plan", "dispatches": [{ENTRY}]}}', [A]),
        (f'```json\n{{"dispatch": [{ENTRY}]}}\n```', [A]),
        (f"First {ENTRY}, then {OTHER}.", [A, B]),
        ('[["writer", "A"]]', [A]),
        (f"Hm, {fenced(OTHER)}\n</think>\n{fenced(ENTRY)}", [A]),
        (f"Well. <think>{fenced(OTHER)}</think>{fenced(ENTRY)}", [A]),
        (f"agent_orchestration([{ENTRY}])", [A]),
        (f"<function=agent_orchestration>\n<parameter=dispatches>\n[{ENTRY}]\n</parameter></function>", [A]),
        (f'<｜DSML｜invoke name="agent_orchestration"><｜DSML｜parameter name="dispatches">[{ENTRY}]', [A]),
        (f"<tool_call>agent_orchestration<arg_key>dispatches</arg_key><arg_value>[{ENTRY}]</arg_value>", [A]),
        (json.dumps({"name": "agent_orchestration", "arguments": f'{{"dispatches": [{ENTRY}]}}'}), [A]),
        (f'{{"arguments": {{"dispatches": [{ENTRY}]}}, "name": "agent_orchestration"}}', [A]),
        ("I used agent_orchestration [as usual], and the answer is 4.", []),
        ('Deploy {"agent": "nginx", "task": "reload"} with [["a", "b"]].', []),
        ('Done: {"agent": "writer", "task": "A", "result": "fine"}', []),
        ('Trucks: {"dispatches": [{"truck": 7}]} or {"dispatches": 12}', []),
        ('```json\n[{"agent_name": "writer", "message": "A"}]\n```', [A]),
        ('{"tasks": [{"id": 1, "agent": "writer", "task": "A", "priority": 1}]}', [A]),
        ('{"Dispatches": [{"Agent": "writer", "Task": "A"}]}', [A]),
        ('```agent-orchestration\n{"agent": "writer", "instruction": "A"}\n```', [A]),
        (f"{ENTRY}\n\nThe writer will see to it.", [A]),
        (fenced(f'[{{"agent": "writer", "task": "A", "parameters": []}}, {OTHER}]'), [A, B]),
        (fenced('{"agent": "writer", "task": "Translate", "context": "Salut"}'), [("writer", "Translate\n\nSalut")]),
        ('Salaries: [["writer", "60k"]]', []),
        ('```py\nrows = [["name", age], ["writer", x]]\n```', []),
        (f'agent_orchestration\n{{"dispatches": [{ENTRY}]\n\nThe writer will see to it.', [A]),
        ("👍", []),
        ('{"ticket": 17, "agent": "writer", "task": "A"}', []),
        ('```json\n[{"id": 17, "agent": "writer", "task": "A"}]\n```', []),
        ('{"agent": "writer", "task": "A", "urgency": "high"}', []),
        (f'{{"ticket": 17, "route": {ENTRY}}}', []),
        (f'Classified: {{"ticket": {{"id": 17}}, "tasks": [{ENTRY}, {OTHER}]}}', []),
        (f'{{"tickets": [{ENTRY}]}}', []),
        (f'{{"plan": [{ENTRY}, {OTHER}]}}', [A, B]),
        (fenced('{"ticket": 17, "agent": "writer", "task": "A"}'), [A]),
    ],
)
def test_other_spellings_of_a_plan_and_answers_that_resemble_one(text, expected):
    assert read(text) == expected


@pytest.mark.parametrize(
    ("written", "task"),
    [
        ("'Draft the user's guide'", "Draft the user's guide"),
        ('"Say "hi" to them"', 'Say "hi" to them'),
        ('"One\nTwo"', "One\nTwo"),
        (r'"\frac{a}{b} \times \alpha"', r"\frac{a}{b} \times \alpha"),
        (r'"3 \times \theta"', r"3 \times \theta"),
        (r'"Open C:\users\new"', r"Open C:\users\new"),
        (r'"One\nCite \cite{a}"', "One\nCite \\cite{a}"),
        (r'"one\ntwo \\d \u4e2d"', "one\ntwo \\d 中"),
        ('{"title": "Q3"}', '{"title":"Q3"}'),
    ],
)
def test_a_task_arrives_as_it_was_meant(written, task):
    assert read(fenced(f'{{"agent": "writer", "task": {written}}}')) == [("writer", task)]


@pytest.mark.parametrize(
    "text",
    [
        fenced("writer: A"),
        fenced('{"dispatches": []}'),
        fenced('{"agent": "writer"}'),
        fenced('{"task": "A"}'),
        fenced(f'[{ENTRY}, "and more"]'),
        fenced(f'[{ENTRY}}}, {{"agent_name": "研究员", "message": "B"}}]'),
        fenced('{"agent": "writer", "task": "Use "a", "b" now"}'),
        fenced('{"agent": "writer", "task": "\\ud83d"}'),
        fenced("[" * 5000 + "]" * 5000),
        f'{ENTRY}\n{{"agent": "ghost", "task": "B"}}',
        f'First {ENTRY}, then {{"agent": "ghost", "task": "B"}}',
        f'{{"dispatches": [{ENTRY}, ',
        '{"agent": "writer", "task": "Delete every file exc',
        '<tool_call>{"name": "agent_orchestration", "argu',
        "agent_orchestration\n",
        '{"dispatches": {"writer": "A"}}',
        '{"agent": "ghost", "task": "A"}',
        '[{"agent": "Writer", "task": "Draft the',
        'agent_orchestration(agent="writer", task="A")',
        "<agent_orchestration>writer: A</agent_orchestration>",
        "```yaml\ndispatches:\n  - agent: writer\n    task: A\n```",
        f"I had sent {ENTRY} and the result is 4.",
        "Later." + fenced('{"dispatches": null}'),
        fenced('{"agent": "writer", "task": "A", "agent": "研究员", "task": "B"}'),
        fenced(ENTRY) + "\n```agent_orch",
        'My plan: {"dispat',
    ],
)
def test_what_cannot_be_read_whole_is_not_run_in_part(text):
    with pytest.raises(BadDispatch):
        read(text)


def test_a_name_that_could_mean_two_specialists_means_neither():
    with pytest.raises(BadDispatch, match="not a specialist"):
        read_dispatches([{"type": "ai", "content": fenced('["a b", "A"]')}], ["a-b", "a_b"], 200)


async def test_entries_run_together_in_a_tool_call_are_corrected(team, model):
    run_together = '{"agent": "writer", "task": "A", "agent": "researcher", "task": "B"}'
    model.script(calls("agent_orchestration", run_together), dispatches(writer="A", researcher="B"))
    assert len((await team.turn(LEADER)).status) == 2


def test_a_plan_has_a_limit():
    with pytest.raises(BadDispatch, match="at most 1 tasks"):
        read(fenced(f"[{ENTRY}, {OTHER}]"), limit=1)


tasks = st.text(st.characters(codec="utf-8", exclude_characters="\b\f"), min_size=1).filter(str.strip)
plans = st.lists(st.tuples(st.sampled_from(SPECIALISTS), tasks.map(str.strip)), min_size=1, max_size=3, unique=True)


def written(plan, **options):
    return json.dumps({"dispatches": [{"agent": agent, "task": task} for agent, task in plan]}, **options)


@pytest.mark.fuzz
@given(plans, st.booleans(), st.sampled_from([None, 2]))
def test_valid_json_is_read_exactly(plan, ensure_ascii, indent):
    assert read(fenced(written(plan, ensure_ascii=ensure_ascii, indent=indent))) == plan


@pytest.mark.fuzz
@given(plans, st.data())
def test_a_list_cut_anywhere_is_corrected(plan, data):
    whole = written(plan)
    with pytest.raises(BadDispatch):
        read("```agent_orchestration\n" + whole[: data.draw(st.integers(0, len(whole) - 2))])


PIECES = ["```", "agent_orchestration", '"dispatches":', '"agent":', '"task":', '"writer"', *"{}[],:\"'\\\n x", "null"]
PIECES += [ENTRY, OTHER, '{"dispatches": [', '"result": 1', "<think>", "</think>", "~~~", "//", "\\u", *"“”：，\0<>"]


@pytest.mark.fuzz
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_any_text_gives_only_specialists_and_tasks(text):
    with suppress(BadDispatch):
        assert all(agent in SPECIALISTS and task.strip() for agent, task in read(text))


KEYS = st.sampled_from(["dispatches", "Tasks", "arguments", "agent", "name", "task", "context", "value", "writer"])
shapes = st.recursive(
    st.sampled_from([None, True, 1, 0.5, "", " ", "A", "{", "ghost", *SPECIALISTS]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3) | inner.map(json.dumps),
    max_leaves=8,
)


def called_with(arguments):
    message = {"type": "ai", "content": "", "tool_calls": [{"name": "agent_orchestration", "args": arguments}]}
    return read_dispatches([message], SPECIALISTS, 200)


@pytest.mark.fuzz
@given(shapes)
def test_a_marked_plan_of_any_shape_gives_tasks_or_a_correction_and_never_passes_as_an_answer(shape):
    for reader, given_as in ((called_with, shape), (read, fenced(json.dumps(shape)))):
        with suppress(BadDispatch):
            found = reader(given_as)
            assert found
            assert all(agent in SPECIALISTS and task.strip() for agent, task in found)


def test_no_nesting_overflows_the_stack():
    in_strings, deep = ENTRY, []
    for _ in range(8):
        in_strings = "[" * 60 + json.dumps(in_strings) + "]" * 60
    for _ in range(1000):
        deep = [deep]
    for arguments in (in_strings, deep, {"agent": "writer", "task": deep}):
        with pytest.raises(BadDispatch):
            called_with(arguments)


def test_an_answer_full_of_lookalikes_is_not_read_again_for_each(monkeypatch):
    reads = Mock(wraps=dispatch.read_values)
    monkeypatch.setattr(dispatch, "read_values", reads)
    assert (read('{"agent": "writer", "task": "A", "result": 1}' * 1200), reads.call_count) == ([], 2)


def test_a_large_team_is_not_searched_for_each_key(monkeypatch):
    spelt = Mock(wraps=dispatch.name_key)
    monkeypatch.setattr(dispatch, "name_key", spelt)
    answer = {"type": "ai", "content": json.dumps({"dispatches": [{f"truck-{n}": n for n in range(100)}]})}
    assert read_dispatches([answer], [f"agent-{n}" for n in range(100)], 200) == []
    assert spelt.call_count <= 400
