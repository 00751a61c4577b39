import asyncio
import json

import pytest

from tests.support import clock
from tests.support.client import LEADER, RUNS
from tests.support.scripted_model import dispatches, dispatches_in_text, says

pytestmark = pytest.mark.databases


@pytest.mark.contract
async def test_nothing_is_done_or_announced_until_a_plan_is_approved(start, model):
    ada = (await start(limits={"turns_per_caller": 1})).client()
    model.script(dispatches_in_text(writer="Draft"), says("Aside"), says("42"), writer=says("Text"))
    run = await ada.start("researcher", "writer", approve_plans=True)
    assert (await run.until("plan.proposed"))["waiting"]
    waiting = await run.get()
    assert (waiting["status"], waiting["plan"]) == ("waiting", [{"agent": "writer", "task": "Draft"}])
    assert await run.team.notices("researcher", "dispatch") == []
    assert (await (await ada.start("writer")).outcome())["final"] == "Aside", "a waiting run holds no slot"

    await asyncio.sleep(0.1)
    status, decided = await run.decide(" Approve")
    assert (status, decided["status"]) == (200, "running")
    assert (await run.outcome())["final"] == "42"
    assert (len(run.of("plan.decided")), len(await run.team.notices("researcher", "dispatch"))) == (1, 1)
    assert (await run.decide())[0] == 409


async def test_an_edited_plan_replaces_the_leaders_and_the_leader_is_told(ada, model):
    model.script(dispatches(writer="Draft"), says("42"), researcher=[says("Facts"), says("More")])
    run = await ada.start("researcher", "writer", approve_plans=True)
    await run.until("plan.proposed")
    await run.decide(dispatches=[{"agent": "Researcher", "task": "Dig"}, ["researcher", "Deeper"]], feedback="Be brief")
    done = await run.outcome()
    assert done["plan"] == [{"agent": "researcher", "task": "Dig"}, {"agent": "researcher", "task": "Deeper"}]
    assert "- researcher: Dig\n- researcher: Deeper\n\nThe user adds: Be brief" in model.calls[-1].text
    assert [each[-3:] for each in await run.team.notices("writer", "dispatch")] == ["Dig", "per"]


async def test_a_rejection_goes_back_to_the_leader_and_counts_as_a_round(ada, model):
    model.script(dispatches(writer="A"), dispatches(writer="B"), says("Nothing was done"))
    run = await ada.start("writer", approve_plans=True, max_rounds=2)
    await run.until("plan.proposed")
    await run.decide("reject", feedback="Think again")
    await run.until("plan.proposed", round=2)
    assert (await run.decide(round=1))[0] == 409
    await run.decide("reject", round=2)
    done = await run.outcome()
    assert (done["final"], done["stop_reason"]) == ("Nothing was done", "max_rounds")
    assert model.calls[1].messages[-1]["content"].endswith("The user adds: Think again")


BAD_DECISIONS = [
    ({"dispatches": [{"agent": "ghost", "task": "Boo"}]}, "'ghost' takes no tasks"),
    ({"dispatches": [[LEADER, "Boo"]]}, "Use one of: writer"),
    ({"dispatches": [{"agent": "writer", "task": " "}]}, "dispatches[0].task"),
    ({"dispatches": [{"agent": "writer", "task": "A", "depends_on": ["t1"]}]}, "depends_on"),
    ({"dispatches": [["writer", "A"]] * 201}, "at most 200"),
    ({"plan": [["ghost", "Boo"]]}, "'ghost' takes no tasks"),
    ({"dispatches": []}, "empty"),
    ({"decision": "reject", "dispatches": [["writer", "A"]]}, "rejection"),
    ({"decision": "maybe"}, "decision"),
]


async def test_after_a_bad_decision_the_run_goes_on_waiting_and_of_two_good_ones_one_counts(ada, model):
    model.script(dispatches(writer="Draft"), says("42"), writer=says("Text"))
    run = await ada.start("writer", approve_plans=True)
    await run.until("plan.proposed")
    for fields, said in BAD_DECISIONS:
        status, body = await run.decide(**fields)
        assert (status, said in body["detail"]) == (400, True), body
    assert sorted(status for status, _ in await asyncio.gather(run.decide(), run.decide())) == [200, 409]
    assert (await run.outcome())["final"] == "42"


async def test_a_waiting_run_can_be_cancelled(ada, model):
    model.script(dispatches(writer="Draft"))
    run = await ada.start("writer", approve_plans=True)
    await run.until("plan.proposed")
    assert (await run.cancel())["status"] == (await run.outcome())["status"] == "cancelled"
    assert (await run.decide())[0] == 409
    assert await run.team.notices(LEADER, "failure") == [
        "子智能体 writer 执行 Draft 工作失败, 原因为: The run was cancelled on request."
    ]


async def test_waiting_is_no_part_of_the_time_budget(ada, model):
    model.script(dispatches(writer="Draft"), says("42"), writer=says("Text"))
    run = await ada.start("writer", approve_plans=True, budget={"max_seconds": clock.LIMIT})
    await run.until("plan.proposed")
    clock.advance(clock.LIMIT)
    await run.decide()
    assert (await run.outcome())["stop_reason"] == "answered"


def plan(description):
    return says(json.dumps({"tasks": [{"id": "t1", "description": description, "agent": "a"}]}))


async def test_a_supervisors_plan_is_rejected_and_then_edited_into_a_chain(start, model):
    ada = (await start(specialists=["supervisor", "a", "b"])).client()
    model.script(supervisor=[plan("First"), plan("Second"), says("Report")], a=says("Aa"), b=says("Bb"))
    run = await ada.start(strategy="supervisor", approve_plans=True)
    await run.until("plan.proposed")
    await run.decide("reject", feedback="Too vague")
    [task] = (await run.until("plan.proposed"))["dispatches"]
    assert (task, "Too vague" in model.calls[1].text) == ({"agent": "a", "task": "Second", "id": "t1"}, True)
    assert (await run.decide(dispatches=[task | {"depends_on": ["t1"]}]))[0] == 400
    await run.decide(dispatches=[task, {"agent": "b", "task": "Check", "depends_on": ["t1"]}])
    assert (await run.outcome())["final"] == "Report"
    assert "Aa" in model.calls_of("b")[0].text


async def test_a_supervisor_whose_plans_are_all_rejected_fails(start, model):
    ada = (await start(specialists=["supervisor", "a"])).client()
    model.script(supervisor=plan("Only"))
    run = await ada.start(strategy="supervisor", approve_plans=True, max_rounds=1)
    await run.until("plan.proposed")
    await run.decide("reject")
    done = await run.outcome()
    assert (done["status"], done["stop_reason"], done["final"]) == ("failed", "max_rounds", None)


async def test_a_cancel_just_after_approval_tells_the_leader_that_its_tasks_were_not_done(ada, model):
    go = asyncio.Event()
    model.script(dispatches(writer="Draft"), says("Aside", after=go))
    run = await ada.start("writer", approve_plans=True)
    await run.until("plan.proposed")
    ahead = await ada.start(thread_ids=run.team.threads)  # It keeps the approved run from starting its tasks.
    await run.decide()
    cancelled = await run.cancel()
    go.set()
    await ahead.outcome()
    assert [(task["task"], task["reason"]) for task in cancelled["tasks_not_run"]] == [
        ("Draft", "The run was cancelled first.")
    ]
    assert await run.team.notices(LEADER, "failure") == [
        "子智能体 writer 执行 Draft 工作失败, 原因为: The run was cancelled on request."
    ]


async def test_a_slip_in_a_field_that_protects_the_user_is_refused_and_any_other_is_a_warning(ada, model):
    slips = {
        "approve_plan": "approve_plans",
        "approvePlans": "approve_plans",
        "budgets": "budget",
        "output_shema": "safe",
    }
    for name, said in slips.items():
        response = await ada.post(RUNS, json={"message": "Why?", "agent_names": ["writer"], name: True})
        assert (response.status_code, said in response.json()["detail"]) == (400, True), response.text

    model.script(dispatches(writer="Draft"), says("42"), writer=says("Text"))
    run = await ada.start("writer", approve_plans=True, max_round=3, max_tokens=5, unset=None)
    await run.until("plan.proposed")
    for name in ("tasks", "dispatch", "Dispatches"):
        status, body = await run.decide(**{name: [["writer", "Edited"]]})
        assert (status, "Did you mean dispatches?" in body["detail"]) == (400, True), body
    await run.decide(feedbak="Be brief")
    nearest = [warning.rpartition(" ")[2] for warning in (await run.outcome())["warnings"]]
    assert nearest == ["max_rounds.", "budget.max_tokens.", "feedback."]
