from graphlib import TopologicalSorter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from app.errors import BadRequest
from app.runs import decisions
from app.runs.requests import Decision
from muster.run.events import PlanProposed, RunStarted, read_event
from muster.run.state import RunState

AGENTS = ["writer", "研究员"]
ids = st.sampled_from(["a", "b", " a", "a,b", "added-1", "added-2", ""])
fields = {
    "agent": st.sampled_from([*AGENTS, " Writer", "@writer", "ghost"]),
    "task": st.sampled_from(["Draft", " Dig\n", "\u2028", "\x1c"]) | st.text(max_size=3),
}
entries = st.fixed_dictionaries(fields, optional={"id": st.none() | ids, "depends_on": st.lists(ids, max_size=2)})
pairs = st.tuples(*fields.values()).map(list)


def waiting(strategy):
    unset = {"model": None, "specialist_model": None, "budget": {}, "approve_plans": True, "max_rounds": 8}
    state = RunState()
    state.add(RunStarted(run_id="r", message="Why?", strategy=strategy, agent_names=AGENTS, **unset))
    state.add(PlanProposed(round=1, dispatches=[{"agent": "writer", "task": "A"}], agents=AGENTS, waiting=True))
    return state


@pytest.mark.fuzz
@given(st.sampled_from(["leader", "supervisor"]), st.lists(entries | pairs, min_size=1, max_size=4))
def test_an_edited_plan_is_refused_or_can_be_stored_and_run_whole(strategy, edited):
    try:
        decided = decisions.decide_plan(
            waiting(strategy), Decision(decision="approve", dispatches=edited), most_tasks=3, by="ada"
        )
    except (ValidationError, BadRequest):
        return
    tasks = decided.dispatches
    assert len(tasks) == len(edited) <= 3
    assert all(task.agent in AGENTS and task.task for task in tasks)
    assert read_event(decided.model_dump_json()) == decided
    if strategy == "leader":
        assert not any(task.id or task.depends_on for task in tasks)
    else:
        order = TopologicalSorter({task.id: task.depends_on for task in tasks}).static_order()
        assert sorted(order) == sorted(task.id for task in tasks)


def test_a_long_chain_is_checked_without_recursion():
    chain = [{"agent": "writer", "task": "A", "id": f"t{n}", "depends_on": [f"t{n + 1}"]} for n in range(2000)]
    chain[-1]["depends_on"] = ["t0"]
    with pytest.raises(BadRequest, match="cycle"):
        decisions.decide_plan(
            waiting("supervisor"), Decision(decision="approve", dispatches=chain), most_tasks=2000, by="ada"
        )
