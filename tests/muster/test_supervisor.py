import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster import Agent
from muster.supervisor import parse_plan

WORKERS = {"a": "code", "b": "prose, maths", "c": "prose"}
AGENTS = {name: Agent(name, capabilities=capabilities) for name, capabilities in WORKERS.items()}
ONE = '{"tasks": [{"id": "t", "description": "Do it"}]}'


def parse(text):
    plan, info = parse_plan(text if isinstance(text, str) else json.dumps(text), "The prompt", [*WORKERS], AGENTS.get)
    return plan.tasks, info


@pytest.mark.parametrize(
    "text",
    [
        ONE,
        f"Here {{it}} is:\n```json\n{ONE}\n```\nNot this: {ONE.replace('Do', 'Skip')}",
        f"```python\nprint(1)\n```\n```\n{ONE}\n```",
        f"My plan [see below] is {ONE} and {{no more}}.",
        '[{"id": "t", "task": "Do it"}]',
        f'{{"plan": {ONE}}}',
        '{"steps": [{"id": "t", "task": "Do it"}]}',
        'Sure: [ {"id": "t", "task": "Do it"} ]',
        "{'tasks': [{id: 't', 'description': 'Do it',},]}",
    ],
)
def test_a_plan_is_found_wherever_it_stands(text):
    [task], info = parse(text)
    assert (task.id, task.description, task.agent, info) == ("t", "Do it", "a", {"format": "json", "notes": []})
    assert (task.depends_on, task.required_capabilities) == ([], [])


def test_entries_are_skipped_numbered_and_renamed():
    entries = ["text", {"id": "x"}, {"task": "A"}, *({"id": 7, "task": task} for task in "BCD")]
    tasks, info = parse({"tasks": entries})
    assert [(task.id, task.description) for task in tasks] == [
        ("task_3", "A"),
        ("7", "B"),
        ("7_r1", "C"),
        ("7_r2", "D"),
    ]
    assert len(info["notes"]) == 2


def test_lines_lose_their_markers_and_nothing_else():
    tasks, info = parse("1. 2024 sales\n\n- 3D model\n  * 2) Both\n2.5 tons\n3、第三\n```\n---\n-5 degrees")
    assert [task.description for task in tasks] == ["2024 sales", "3D model", "Both", "2.5 tons", "第三", "-5 degrees"]
    assert ([task.id for task in tasks[:2]], info["format"]) == (["task_1", "task_2"], "lines")


@pytest.mark.parametrize(
    "text",
    ["", " \n", None, '{"tasks": []}', '{"tasks": [{"id": "t", "description": "Half', "[{'task': 'A'},\n{'task': 'Ha"],
)
def test_with_no_plan_the_prompt_is_the_task(text):
    plan, _ = parse_plan(text, "The prompt", ["a"], AGENTS.get)
    assert [task.description for task in plan] == ["The prompt"]


def test_tasks_rotate_among_the_able_on_one_counter():
    wishes = [{}, {"agent": "a", "required_capabilities": ["prose"]}, {"required_capabilities": "prose"}]
    wishes += [{"required_capabilities": "prose, maths"}, {"required_capabilities": ["code", "prose"]}, {}]
    tasks, info = parse([{"task": "code"} | wish for wish in wishes])
    assert ([task.agent for task in tasks], info["notes"]) == (["a", "a", "c", "b", "a", "b"], [])


@pytest.mark.parametrize(
    ("flaw", "value", "repaired"),
    [
        ({"agent": "ghost"}, "ghost", {"agent": "b"}),
        ({"agent": "C"}, "C", {"agent": "c"}),
        ({"required_capabilities": ["magic", "code"]}, "magic", {"required_capabilities": ["code"], "agent": "a"}),
        ({"depends_on": ["t1", "t9"]}, "t9", {"depends_on": ["t1"]}),
        ({"depends_on": "t2, t1"}, "self", {"depends_on": ["t1"]}),
    ],
)
def test_each_repair_has_a_note(flaw, value, repaired):
    (_, task), info = parse([{"id": "t1", "task": "A"}, {"id": "t2", "task": "B"} | flaw])
    [note] = info["notes"]
    assert ("t2" in note, value in note) == (True, True)
    assert task.as_dict().items() >= repaired.items()


def test_a_cycle_clears_every_edge():
    tasks, info = parse([{"id": own, "task": "x", "depends_on": other} for own, other in ("ab", "ba", "ca")])
    assert ([task.depends_on for task in tasks], "cycle" in info["notes"][0]) == ([[], [], []], True)


@pytest.mark.parametrize(
    "text", ['{"a":1}\n' * 20_000, "```" + "-" * 10**6, "{" + " " * 10**6, "- " * 10**5, "[" * 10**5], ids=len
)
def test_a_model_that_repeats_itself_still_gives_a_plan(text):
    """In quadratic time, none of these would ever end."""
    plan, _ = parse_plan(text, "The prompt", ["a"], AGENTS.get, allow_dependency_fallback=False)
    assert 1 <= len(plan) <= 200


VALUES = st.sampled_from(["a", "t", "", "code"]) | st.none() | st.integers(0, 2) | st.lists(st.sampled_from("at1"))
ENTRIES = st.dictionaries(st.sampled_from(["id", "task", "agent", "depends_on", "required_capabilities"]), VALUES)


PIECES = [*'{}[]":,\n- ', "```", "1.", "a", '"tasks":', '{"task":"x"', '"agent":', '"depends_on":', "\ud800"]


@pytest.mark.fuzz
@given(st.lists(st.sampled_from(PIECES)).map("".join) | st.lists(ENTRIES, max_size=6), st.integers(1, 5))
def test_any_text_gives_a_plan_that_can_run(text, most):
    plan, _ = parse_plan(text, "The prompt", [*WORKERS], AGENTS.get, max_tasks=most)
    assert 1 <= len(plan) <= most
    assert all(task.agent in WORKERS and task.description.strip() for task in plan)
    done = set()
    for _ in plan:
        done |= {task.id for task in plan if done.issuperset(task.depends_on)}
    assert len(done) == len(plan)


@pytest.mark.fuzz
@given(
    st.lists(
        st.tuples(st.text('a "\\{}`\n文', max_size=8), st.sampled_from([*WORKERS]), st.sets(st.integers(0, 3))),
        max_size=4,
    ),
    st.sampled_from(["{}", "```json\n{}\n```", "Here it is [1]: {} That is {{all}}."]),
)
def test_a_sound_plan_is_kept_as_it_is_whatever_stands_round_it(steps, frame):
    entries = [
        {"id": f"t{at}", "description": f"<{text}>", "agent": agent, "depends_on": [f"t{n}" for n in needs if n < at]}
        for at, (text, agent, needs) in enumerate([("First", "a", ()), *steps])
    ]
    tasks, info = parse(frame.format(json.dumps({"tasks": entries})))
    assert info == {"format": "json", "notes": []}
    assert [{key: getattr(task, key) for key in entries[0]} for task in tasks] == entries
