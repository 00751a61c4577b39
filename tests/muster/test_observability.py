import re
from datetime import datetime
from unittest.mock import ANY

from muster import RunRegistry, Span, Task, Trace
from tests.support.teams import never, team_of


def test_a_run_leaves_a_span_for_each_call_and_a_task_for_each_record():
    coordinator = team_of(a="A", b=ValueError("boom"), c=never)
    run_id = coordinator.run("p" * 300, "debate", rounds=1, timeout=0.05, session_id="s")["meta"]["run_id"]
    summary = {"run_id": run_id, "strategy": "debate", "status": "ok", "prompt": "p" * 200, "session_id": "s"}
    summary |= {"started_at": ANY, "finished_at": ANY, "spans": 4, "span_errors": 2, "tasks": 2, "error": None}
    assert coordinator.runs.recent() == [summary]
    outcomes = [
        ("a", "ok", {}),
        ("b", "error", {"error": "boom"}),
        ("c", "timeout", {"error": "timeout"}),
        ("a", "ok", {}),
    ]
    full = coordinator.runs.get(run_id).to_dict()
    assert full == summary | {
        "span_list": [
            {"agent": agent, "kind": "agent", "status": status, "duration_ms": ANY, "at": ANY} | more
            for agent, status, more in outcomes
        ],
        "task_list": [
            {"name": "round 1", "kind": "debate", "status": "error"},
            {"name": "judge", "kind": "judge", "status": "ok", "agent": "a"},
        ],
    }
    assert re.fullmatch("[0-9a-f]{12}", run_id)
    for time in (full["started_at"], full["finished_at"], full["span_list"][0]["at"]):
        assert datetime.fromisoformat(time).isoformat(timespec="milliseconds") == time
        assert datetime.fromisoformat(time).tzinfo


def test_steps_and_a_supervisors_tasks_are_named():
    coordinator = team_of(a="One\nTwo", b="B")
    runs = [coordinator.run("p", name)["meta"]["run_id"] for name in ("sequential", "supervisor")]
    named = [[(task.name, task.kind) for task in coordinator.runs.get(run_id).tasks] for run_id in runs]
    steps = [(step, step) for step in ("plan", "work", "report")]
    assert named == [[("1", "1"), ("2", "2")], [("task_1", "task"), ("task_2", "task"), *steps]]


def test_the_parts_of_a_trace_by_themselves():
    trace = Trace("p", "relay")
    assert (trace.status, trace.summary()["finished_at"]) == ("running", None)
    trace.finish("boom")
    assert (trace.status, trace.summary()["error"]) == ("error", "boom")
    assert Span("a", "ok", 1.26).as_dict() == {
        "agent": "a",
        "kind": "agent",
        "status": "ok",
        "duration_ms": 1.3,
        "at": ANY,
    }
    assert Task("n", "k").as_dict() == {"name": "n", "kind": "k", "status": "ok"}


def test_a_registry_is_bounded_by_count_and_age():
    traces = [Trace(str(number), "relay") for number in range(3)]
    registry, forgetful = RunRegistry(limit=2), RunRegistry(max_age_seconds=0)
    for trace in (*traces, traces[1]):
        registry.record(trace)
        forgetful.record(trace)
    assert [summary["prompt"] for summary in registry.recent()] == ["2", "1"]
    assert (registry.get(traces[0].run_id), len(registry.recent(1)), len(forgetful)) == (None, 1, 0)
    assert [registry.cleanup(60), registry.cleanup(0), len(registry)] == [0, 2, 0]
