"""Approvals of tool calls, questions and steering, on one server."""

import asyncio
import json
import re
import time
from dataclasses import replace

import pytest

from tests.support import clock
from tests.support.bank import BANK, ledger
from tests.support.client import LEADER, RUNS, eventually
from tests.support.scripted_model import Reply, calls, dispatches, ending, refuses, says, tool_call
from tests.support.tools import SHOP, offered_in, results_in, uses, with_tools

GUARDED = BANK | {"approve": ["refund"]}
REFUND = {"order": "A1", "amount": 900}
PENDING = "/api/multi-agent/pending"


@pytest.fixture
def desk(start):
    async def start_desk(server=GUARDED, **config):
        return await start(**with_tools([server], support=[server["name"]], writer=[]) | config)

    return start_desk


def refunds():
    return [call["arguments"] for call in ledger("refund")]


async def asked_to_refund(client, model, *then, **fields):
    model.script(dispatches(support="Look into A1"), support=[calls("bank__refund", REFUND), *then])
    run = await client.start("support", **fields)
    [entry] = await run.waiting()
    return run, entry


@pytest.mark.databases
async def test_a_call_waits_for_approval_and_then_runs_once_as_it_was_shown(desk, model):
    ada = (await desk()).client()
    run, entry = await asked_to_refund(ada, model, says("Refunded"))
    assert entry.items() >= {"kind": "tool", "agent": "support", "tool": "bank__refund", "arguments": REFUND}.items()
    assert (await run.until("input.requested")).items() >= entry.items()
    assert (await ada.ok("GET", PENDING))["pending"] == [entry | {"run_id": run.id}]
    assert refunds() == []

    model.script(says("Done"))
    status, decided = await run.settle(entry, decision="approve")
    assert (status, decided["id"], decided["decided_by"]) == (200, entry["id"], "token:ada")
    outcome = await run.outcome()
    assert (outcome["final"], outcome["pending"], outcome["warnings"], refunds()) == ("Done", [], [], [REFUND])
    assert [(each["decision"], each["decided_at"]) for each in outcome["decisions"]] == [
        ("approve", decided["decided_at"])
    ]
    assert len(run.of("input.received")) == len(run.of("tool.started")) == 1
    assert (await run.settle(entry, decision="reject"))[0] == 409
    assert (await ada.ok("GET", PENDING))["pending"] == []
    assert outcome["usage"]["total"]["total_tokens"] == 15 * len(model.calls) == 60
    thread = [message["type"] for message in await run.team.messages("support")]
    assert thread[-4:] == ["human", "ai", "tool", "ai"]


async def test_a_rejected_call_is_not_made_and_the_model_hears_why(desk, model):
    run, entry = await asked_to_refund((await desk()).client(), model, says("I may not"))
    model.script(says("No refund"))
    assert (await run.settle(entry, decision="Reject", feedback="Only the kettle"))[0] == 200
    assert ((await run.outcome())["final"], refunds()) == ("No refund", [])
    [told] = results_in(model.calls_of("support")[1])
    assert "rejected" in told
    assert "Only the kettle" in told


async def test_edited_arguments_are_checked_against_the_tools_schema_and_are_what_runs(desk, model):
    ada = (await desk(SHOP | {"approve": True})).client()
    model.script(dispatches(support="Count"), says("Done"), support=[uses(shop__stock={"item": "tea"}), says("Ok")])
    run = await ada.start("support")
    [entry] = await run.waiting()
    for body, said in (
        ({"decision": "approve", "arguments": {"item": 7}}, "not of type 'string'"),
        ({"decision": "approve", "arguments": {}}, "'item' is a required property"),
        ({"decision": "approve", "args": {"item": "rye"}}, "Did you mean arguments?"),
        ({"decision": "approve", "dispatches": [["support", "x"]]}, "is a tool call"),
        ({"decision": "reject", "arguments": {"item": "rye"}}, "makes no call"),
        ({"answer": "yes"}, "is a tool call"),
        ({}, "is a tool call"),
    ):
        status, refusal = await run.settle(entry, **body)
        assert (status, said in refusal["detail"]) == (400, True), refusal
    assert (await run.settle({"id": "nothing"}, decision="approve"))[0] == 404
    assert (await run.decide())[0] == 409

    status, decided = await run.settle(entry, decision="approve", arguments={"item": "rye bread"}, comment="x")
    assert (status, decided["arguments"], len(decided["warnings"])) == (200, {"item": "rye bread"}, 1)
    [call] = (await run.outcome())["turns"][1]["tool_calls"]
    assert json.loads(call["arguments"]) == {"item": "rye bread"}
    [told] = results_in(model.calls_of("support")[1])
    assert told.startswith("[A person changed the arguments")
    assert told.endswith("63 rye bread in stock")


@pytest.mark.databases
async def test_two_decisions_at_once_give_one_200_and_one_409(desk, model):
    run, entry = await asked_to_refund((await desk()).client(), model, says("Ok"))
    model.script(says("Done"))
    answers = await asyncio.gather(run.settle(entry, decision="approve"), run.settle(entry, decision="reject"))
    assert sorted(status for status, _ in answers) == [200, 409]
    await run.outcome()
    assert refunds() == [REFUND] * (answers[0][0] == 200)


@pytest.mark.databases
async def test_other_agents_go_on_meanwhile_and_a_decision_reaches_the_running_run(desk, model):
    ada, release = (await desk()).client(), asyncio.Event()
    model.script(dispatches(support="Refund", writer="Write"), says("Done"), writer=says("A text", after=release))
    model.script(support=[uses(bank__lookup={}, bank__refund=REFUND), says("Refunded")])
    run = await ada.start("support", "writer")
    entry = await run.until("input.requested")
    await eventually(lambda: asyncio.to_thread(ledger, "lookup"))
    assert (await run.get())["status"] == "running"
    assert (await run.settle(entry, decision="approve"))[0] == 200
    assert (await run.get())["pending"] == []
    await run.until("turn.finished", agent="support")
    release.set()
    assert ((await run.outcome())["final"], [call["name"] for call in ledger()]) == ("Done", ["lookup", "refund"])


async def test_an_approver_decides_in_the_owners_place_and_sees_only_that_entry(desk, model):
    gateway = await desk(GUARDED | {"approver_role": "operator"})
    ada, bob, ops = map(gateway.client, ("ada", "bob", "ops"))
    run, entry = await asked_to_refund(ada, model, says("Refunded"))
    path, body = f"{run.path}/pending/{entry['id']}", {"decision": "approve"}
    refusal = await ada.post(path, json=body)
    assert (refusal.status_code, refusal.json()["required_role"]) == (403, "operator")
    assert (await bob.post(path, json=body)).status_code == 404
    assert [(await each.ok("GET", PENDING))["pending"] for each in (ada, bob, ops)] == [
        [],
        [],
        [entry | {"run_id": run.id}],
    ]
    assert (await ops.get(run.path)).status_code == 404
    assert (await ops.post(f"{run.path}/pending/other", json=body)).json()["error"] == "run not found"

    model.script(says("Done"))
    assert (await ops.ok("POST", path, body))["decided_by"] == "token:ops"
    assert ((await run.outcome())["final"], ledger()[0]["_meta"]["muster/caller"]) == ("Done", "token:ada")
    assert (await ops.post(path, json=body)).status_code == 409


async def test_a_paused_call_is_hidden_from_other_turns_and_its_run_then_answers_its_own_question(desk, model):
    ada = (await desk()).client()
    first, entry = await asked_to_refund(ada, model, says("In stock"), says("Refunded"), message="Refund A1")
    model.script(dispatches(support="Check stock"), says("Second answer"), says("First answer"))
    second = await ada.start(thread_ids=first.team.threads, message="Any tea?")
    assert (await second.outcome())["final"] == "Second answer"
    assert not any(message.get("tool_calls") for message in model.calls_of("support")[1].messages)

    await first.settle(entry, decision="approve")
    assert ((await first.outcome())["final"], refunds()) == ("First answer", [REFUND])
    assert "Refund A1" in model.calls[-1].messages[-1]["content"]


async def test_waiting_for_a_person_is_outside_max_seconds(desk, model):
    ada = (await desk()).client()
    run, entry = await asked_to_refund(ada, model, says("Refunded"), budget={"max_seconds": clock.LIMIT})
    await run.waiting()
    clock.advance(clock.LIMIT)
    model.script(says("Done"))
    await run.settle(entry, decision="approve")
    assert ((await run.outcome())["stop_reason"], refunds()) == ("answered", [REFUND])


async def test_a_cancel_ends_the_wait_and_a_retry_asks_again(desk, model):
    ada = (await desk()).client()
    run, entry = await asked_to_refund(ada, model)
    cancelled = await run.cancel()
    assert (cancelled["pending"], cancelled["warnings"], (await ada.ok("GET", PENDING))["pending"]) == ([], [], [])
    assert (await run.settle(entry, decision="approve"))[0] == 409

    retry = await run.retry()
    [again] = await retry.waiting()
    model.script(says("Done"), support=says("Refunded"))
    await retry.settle(again, decision="approve")
    assert ((await retry.outcome())["final"], refunds()) == ("Done", [REFUND])


async def test_a_call_that_was_never_approved_is_told_as_not_made_until_a_retry_makes_it(desk, model):
    ada = (await desk()).client()
    model.script(dispatches(support="Refund"), support=uses(bank__lookup={}, bank__refund=REFUND))
    run = await ada.start("support")
    await run.waiting()
    await run.cancel()

    async def told_in_another_run():
        model.script(dispatches(support="Other"), says("Done"), support=says("Ok"))
        await (await ada.start(thread_ids=run.team.threads)).outcome()
        return model.calls_of("support")[-1]

    results = [each["content"] for each in (await told_in_another_run()).messages if each["role"] == "tool"]
    assert results == ["lookup is done", "This call was not made: the turn ended first."]
    retry = await run.retry()
    model.script(says("Done"), support=says("Refunded"))
    await retry.settle(*await retry.waiting(), decision="approve")
    await retry.outcome()
    listed = re.findall(r"=> (.*)", (await told_in_another_run()).text)
    assert (listed[0], listed[-1]) == ("lookup is done", "refund is done")


async def test_several_calls_of_one_specialist_are_decided_in_any_order(desk, model):
    plan = {"dispatches": [["support", "One"], ["support", "Two"]]}
    model.script(calls("agent_orchestration", plan), says("Done"))
    model.script(
        support=[calls("bank__refund", {"n": 1}, {"n": 2}), calls("bank__refund", {"n": 3}), says("2"), says("1")]
    )
    run = await (await desk()).client().start("support")
    for _ in range(3):
        await run.settle((await run.waiting())[-1], decision="approve")
    assert ((await run.outcome())["final"], refunds()) == ("Done", [{"n": 3}, {"n": 2}, {"n": 1}])


async def test_a_fallback_agent_goes_on_with_the_backend_that_has_asked(start, model):
    config = with_tools([GUARDED], first=[], second=["bank"])
    config["agents"].append({"name": "chain", "kind": "fallback", "backends": ["first", "second"]})
    model.script(first=refuses(400), second=[calls("bank__refund", REFUND), says("Refunded")])
    run = await (await start(**config)).client().start("chain", strategy="sequential")
    await run.settle(*await run.waiting(), decision="approve")
    assert ((await run.outcome())["final"], refunds()) == ("Refunded", [REFUND])


async def test_on_a_busy_server_a_replay_still_reaches_the_task_that_was_approved(desk, model):
    tasks = [{"id": name, "description": name, "agent": "support" if name != "b" else "writer"} for name in "abc"]
    tasks[2]["depends_on"], release = ["b"], asyncio.Event()
    model.script(writer=[says(json.dumps({"tasks": tasks})), says("Two", after=release)])
    model.script(support=[calls("bank__refund", {"n": 1}), calls("bank__refund", {"n": 3}), says("Ok")])
    cast = {"strategy": "supervisor", "supervisor": "writer", "workers": ["writer", "support"]}
    run = await (await desk()).client().start("writer", "support", **cast)
    await run.until("input.requested")
    release.set()
    await run.settle((await run.waiting())[1], decision="approve")
    async with asyncio.timeout(60):
        while len(model.calls_of("support")) < 3:
            time.sleep(0.03)
            await asyncio.sleep(0)
    assert (len(await run.waiting()), refunds()) == (1, [{"n": 3}])


async def test_a_decision_wakes_a_run_that_waits_for_a_provider(desk, model):
    ada = (await desk(on_model={"retries": 1})).client()
    refusal = replace(refuses(429, retry_after="300"), before=asyncio.Event())
    model.script(dispatches(support="Refund", writer="Write"), writer=refusal)
    model.script(support=calls("bank__refund", REFUND))
    run = await ada.start("support", "writer")
    entry = await run.until("input.requested")
    refusal.before.set()
    await run.until("turn.delta", text="")
    await asyncio.sleep(0.5)  # For it to leave its process.
    await run.settle(entry, decision="approve")
    await run.until("tool.finished")
    assert ((await run.cancel())["status"], refunds()) == ("cancelled", [REFUND])


@pytest.mark.parametrize("strategy", ["sequential", "broadcast"])
async def test_any_strategy_can_wait(desk, model, strategy):
    model.script(support=[calls("bank__refund", REFUND), says("Refunded")])
    run = await (await desk()).client().start("support", strategy=strategy)
    [entry] = await run.waiting()
    await run.settle(entry, decision="approve")
    assert ("Refunded" in (await run.outcome())["final"], refunds()) == (True, [REFUND])


async def test_where_nothing_can_wait_the_call_is_not_made_and_the_model_is_told(desk, model):
    ada = (await desk()).client()
    model.script(support=[calls("bank__refund", REFUND), says("I cannot")] * 2)
    assert (await (await ada.init("support")).turn("support")).text == "I cannot"
    result = await ada.run(strategy="sequential", order=["support"], on_approval="x", files=["config.yaml"])
    assert "nobody can approve" in result["meta"]["warnings"][0]
    assert "tool_servers" not in model.calls[-1].text
    assert all("nobody can be asked here" in results_in(call)[0] for call in model.calls[1::2])
    assert refunds() == []


async def test_a_name_in_approve_that_the_server_lacks_disables_its_tools(desk, model):
    model.script(support=says("I have no tools"))
    run = await (await desk(BANK | {"approve": ["refnud"]})).client().start("support", strategy="sequential")
    assert "refnud" in (await run.outcome())["warnings"][0]
    assert offered_in(model.calls[0]) == []


@pytest.mark.parametrize("key", ["aprove", "approves", "require_approval", "approverRole", "approver"])
async def test_a_near_miss_of_either_key_stops_start_up(desk, key):
    with pytest.raises(ValueError, match="would not be safe"):
        await desk(BANK | {key: "operator"})


async def test_a_plan_is_a_pending_entry_too(ada, model):
    model.script(dispatches(writer="Draft"), says("Done"), writer=says("A text"))
    run = await ada.start("writer", approve_plans=True)
    [entry] = await run.waiting()
    assert (entry["kind"], entry["agent"], entry["dispatches"]) == (
        "plan",
        LEADER,
        [{"agent": "writer", "task": "Draft"}],
    )
    assert (await ada.ok("GET", PENDING))["pending"] == [entry | {"run_id": run.id}]
    status, decided = await run.settle(entry, decision="approve", dispatches=[["writer", "Be brief"]])
    assert (status, decided["dispatches"]) == (200, [{"agent": "writer", "task": "Be brief"}])
    assert (await run.outcome())["decisions"][0]["decided_by"] == "token:ada"
    assert not {event["type"] for event in run.events} & {"input.requested", "input.received"}


async def test_the_pending_list_is_paged(ada, model):
    model.script(*[dispatches(writer="Draft")] * 3)
    runs = []
    for _ in range(3):
        runs.append(await ada.start("writer", approve_plans=True))
        await runs[-1].waiting()
    first = await ada.ok("GET", f"{PENDING}?limit=2")
    rest = await ada.ok("GET", f"{PENDING}?cursor={first['next_cursor']}")
    assert [each["run_id"] for each in (*first["pending"], *rest["pending"])] == [run.id for run in runs]
    assert rest["next_cursor"] is None


# Questions.


@pytest.mark.databases
async def test_an_agent_asks_the_user_and_goes_on_with_the_answer(ada, model):
    asking = calls("ask_user", {"question": "Which order?", "options": ["A1", "B2"]})
    model.script(
        asking, dispatches(writer="Write"), says("Done"), writer=[calls("ask_user", {"question": "Tone?"}), says("Ok")]
    )
    run = await ada.start("writer", ask_user=True)
    [entry] = await run.waiting()
    assert (
        entry.items()
        >= {"kind": "question", "agent": LEADER, "question": "Which order?", "options": ["A1", "B2"]}.items()
    )
    assert (await run.settle(entry, decision="approve"))[0] == (await run.settle(entry, answer=" "))[0] == 400
    assert (await run.settle(entry, answer=17))[1]["answer"] == "17"
    [second] = await run.waiting()
    assert (await run.settle(second, decision="reject"))[0] == 200
    outcome = await run.outcome()
    assert (outcome["final"], outcome["warnings"]) == ("Done", [])
    assert results_in(model.calls_of("leader")[1]) == ["The user answers: 17"]
    assert "declines" in results_in(model.calls_of("writer")[1])[0]


@pytest.mark.parametrize("plan_is_in", ["a call", "the text"])
async def test_a_plan_that_comes_with_a_question_is_not_carried_out(ada, model, plan_is_in):
    plan, question = {"dispatches": [["writer", "Do it"]]}, {"question": "Shall I?"}
    in_text = calls("ask_user", question, text=f"```agent_orchestration\n{json.dumps(plan)}\n```")
    model.script(uses(ask_user=question, agent_orchestration=plan) if plan_is_in == "a call" else in_text, says("Fine"))
    run = await ada.start("writer", ask_user=True)
    await run.settle(*await run.waiting(), answer="No")
    assert ((await run.outcome())["final"], model.calls_of("writer")) == ("Fine", [])


async def test_without_ask_user_no_agent_has_the_tool_and_no_new_event_is_sent(ada, model):
    model.script(dispatches(writer="Write"), says("Done"), writer=says("Ok"))
    run = await ada.start("writer")
    await run.outcome()
    assert [offered_in(call) for call in model.calls] == [
        (leading := ["agent_orchestration", "use_result"]),
        [],
        leading,
    ]


async def test_a_model_that_takes_no_tools_goes_without_ours_and_the_run_says_so(start, model):
    model.script(writer=says("Ok"))
    ada = (await start(on_model={"tool_calls": False})).client()
    outcome = await (await ada.start("writer", strategy="sequential", ask_user=True)).outcome()
    assert (outcome["final"], "lacked ask_user" in outcome["warnings"][0]) == ("Ok", True)


async def test_an_mcp_elicitation_is_a_question(desk, model):
    ada = (await desk(SHOP)).client()
    model.script(support=[uses(shop__order={"item": "tea"}), says("Ordered")] * 2)
    run = await ada.start("support", strategy="sequential", ask_user=True)
    for answer, wanted in (("some", "How many tea?"), ("3", "Give a whole number")):
        [entry] = await run.waiting()
        assert wanted in entry["question"]
        await run.settle(entry, answer=answer)
    assert ((await run.outcome())["warnings"], results_in(model.calls[1])) == ([], ["3 tea are ordered"])

    await (await ada.start("support", strategy="sequential")).outcome()
    assert "cancel" in results_in(model.calls[3])[0]


async def test_an_older_server_that_asks_while_its_call_is_open_gets_the_answer(desk, model):
    model.script(support=[calls("bank__refund", {"confirm": True}), says("Ok")])
    run = await (await desk(BANK)).client().start("support", strategy="sequential", ask_user=True)
    entry = await run.until("input.requested")
    assert (entry["question"], entry["options"]) == ("Are you sure?", ["yes", "no"])
    await run.settle(entry, answer="Yes!")
    await run.outcome()
    assert (results_in(model.calls[1]), len(refunds())) == (["refund is done: accept"], 1)


# Steering.


def writing_a_refund(release):
    return Reply([tool_call(0, "bank__refund", REFUND), release, *ending("tool_calls")])


@pytest.mark.databases
async def test_a_correction_sent_while_an_agent_writes_a_tool_call_stops_that_call(desk, model):
    ada, release = (await desk(BANK)).client(), asyncio.Event()
    model.script(dispatches(support="Look into A1"), says("90 were refunded"))
    model.script(support=[writing_a_refund(release), calls("bank__refund", {"amount": 90}), says("Refunded")])
    run = await ada.start("support", "writer")
    await model.called("support")
    assert (await run.steer("Refund only 90"))[0] == 202
    release.set()
    outcome = await run.outcome()
    assert (refunds(), outcome["messages"][0]["message"]) == ([{"amount": 90}], "Refund only 90")
    assert [call.text.count("Refund only 90") for call in model.calls] == [0, 0, 1, 1, 1]
    for agent in (LEADER, "support", "writer"):
        assert len(await run.team.notices(agent, "steering")) == 1
    status, refusal = await run.steer("Too late")
    assert (status, refusal["error"]) == (409, "finished")


async def test_a_message_withdraws_a_call_that_waits_for_approval(desk, model):
    ada = (await desk()).client()
    run, entry = await asked_to_refund(ada, model, says("I have done nothing"))
    model.script(says("Nothing was refunded"))
    await run.steer("Stop")
    assert (await run.settle(entry, decision="approve"))[0] == 409
    outcome = await run.outcome()
    assert ([each["decision"] for each in outcome["decisions"]], refunds()) == (["withdraw"], [])
    assert "Stop" in model.calls_of("support")[1].text


async def test_a_message_leaves_a_question_and_a_plan_waiting(ada, model):
    model.script(calls("ask_user", {"question": "Which?"}), dispatches(writer="Write"), says("Done"), writer=says("Ok"))
    run = await ada.start("writer", ask_user=True, approve_plans=True)
    for message, body in (("In French", {"answer": "A1"}), ("Be brief", {"decision": "approve"})):
        [entry] = await run.waiting()
        await run.steer(message)
        assert await run.waiting() == [entry]
        await run.settle(entry, **body)
    assert (await run.outcome())["final"] == "Done"
    assert all("In French" in call.text and "Be brief" in call.text for call in model.calls[2:])


@pytest.mark.parametrize("overtaken", ["answer", "plan"])
async def test_a_run_does_not_finish_or_hand_out_tasks_before_its_leader_has_seen_a_message(ada, model, overtaken):
    release = asyncio.Event()
    first = says("Paris") if overtaken == "answer" else dispatches(writer="On Paris")
    model.script(Reply([release, *first.steps]), says("Lima"))
    run = await ada.start("writer")
    await model.called("leader")
    await run.steer("I meant Peru")
    release.set()
    outcome = await run.outcome()
    assert (outcome["final"], len(outcome.get("tasks_not_run", ()))) == ("Lima", overtaken == "plan")
    assert "I meant Peru" in model.calls[1].text


async def test_under_another_strategy_the_answer_is_written_again(ada, model):
    release = asyncio.Event()
    model.script(writer=[says("Paris", after=release), says("Lima")])
    run = await ada.start("writer", strategy="sequential")
    await model.called("writer")
    await run.steer("I meant Peru")
    release.set()
    outcome = await run.outcome()
    assert (outcome["final"], [turn["part"] for turn in outcome["turns"]]) == ("Lima", ["step", "revision"])


async def test_whoever_writes_an_answer_again_knows_the_calls_that_were_made(desk, model):
    ada, release = (await desk(BANK)).client(), asyncio.Event()
    model.script(support=[calls("bank__refund", REFUND), says("All is in hand", after=release), says("Oui")])
    run = await ada.start("support", strategy="sequential")
    await model.called("support", 2)
    await run.steer("In French")
    release.set()
    assert ((await run.outcome())["final"], "=> refund is done" in model.calls[-1].text) == ("Oui", True)


async def test_a_supervisor_plans_again(ada, model):
    plan, release = (
        json.dumps({"tasks": [{"id": "t1", "description": "Paris", "agent": "researcher"}]}),
        asyncio.Event(),
    )
    model.script(
        writer=[says(plan, after=release), says(plan.replace("Paris", "Lima")), says("Done")], researcher=says("Ok")
    )
    run = await ada.start("writer", "researcher", strategy="supervisor")
    await model.called("writer")
    await run.steer("I meant Peru")
    release.set()
    assert (await run.outcome())["plan"][0]["task"] == "Lima"


async def test_a_replay_does_not_ask_the_leader_again_for_a_turn_that_the_run_has_gone_on_from(ada, model):
    repeated = [dispatches(writer="Write")] * 2
    model.script(*repeated, calls("ask_user", {"question": "Which?"}), says("Done"), writer=says("Ok"))
    run = await ada.start("writer", ask_user=True)
    [entry] = await run.waiting()
    await run.steer("In Peru")
    await run.settle(entry, answer="Cusco")
    assert (await run.outcome())["final"] == "Done"
    assert all(text in model.calls[-1].text for text in ("In Peru", "Cusco"))


async def test_a_retry_does_not_ask_again_for_a_call_that_a_message_has_overtaken(desk, model):
    model.script(support=[calls("bank__resend", {"stall": True}), says("Stopped")])
    run = await (await desk(BANK | {"approve": True})).client().start("support", strategy="sequential")
    await run.settle(*await run.waiting(), decision="approve")
    await eventually(lambda: asyncio.to_thread(ledger))
    await run.steer("Stop")
    await run.cancel()
    assert ((await (await run.retry()).outcome())["final"], len(ledger())) == ("Stopped", 1)
    assert "may have acted" in model.calls[-1].text


async def test_a_message_outlives_a_cancel_and_reaches_the_retry(ada, model):
    model.script(says("Never", after=asyncio.Event()), says("Lima"))
    run = await ada.start("writer")
    await model.called("leader")
    await run.steer("I meant Peru")
    assert (await run.cancel())["messages"][0]["message"] == "I meant Peru"
    assert (await (await run.retry()).outcome())["final"] == "Lima"
    assert model.calls[1].text.count("I meant Peru") == 1


async def test_a_message_that_is_blank_or_too_long_is_refused(ada, model):
    model.script(dispatches(writer="Draft"))
    run = await ada.start("writer", approve_plans=True)
    await run.waiting()
    assert [(await run.steer(text))[0] for text in (" ", "x" * 20_001)] == [400, 400]
    assert [(await run.steer("More"))[0] for _ in range(101)][-2:] == [202, 409]


# On a remote upstream.


@pytest.mark.contract("langgraph", "aegra")
async def test_a_run_that_could_not_keep_an_approval_is_refused_at_its_start(desk):
    ada = (await desk(SHOP | {"approve": ["stock"]})).client()
    refusal = await ada.post(RUNS, json={"message": "Go", "agent_names": ["support"]})
    assert (refusal.status_code, refusal.json()["error"]) == (400, "cannot approve")
    assert await ada.ok("POST", "/api/threads/search", {}) == []


@pytest.mark.contract("langgraph", "aegra", "deerflow")
async def test_steering_on_remote_threads_is_refused_with_the_reason(ada, model):
    model.script(says("Done", after=(release := asyncio.Event())))
    run = await ada.start("writer")
    status, refusal = await run.steer("Wait")
    release.set()
    assert (status, refusal["error"], (await run.outcome())["final"]) == (409, "cannot steer", "Done")


@pytest.mark.contract("deerflow")
async def test_a_clarification_of_deerflows_is_a_question(ada, model):
    asking = calls("ask_clarification", {"question": "Which order?", "clarification_type": "missing_info"})
    model.script(asking, says("It is on its way"))
    run = await ada.start("writer", ask_user=True)
    [entry] = await run.waiting()
    assert "Which order?" in entry["question"]
    await run.settle(entry, answer="Order A1")
    assert ((await run.outcome())["final"], "Order A1" in model.calls[-1].text) == ("It is on its way", True)
