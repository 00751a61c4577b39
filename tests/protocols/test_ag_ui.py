"""AG-UI, with `@ag-ui/client` and its verifier, and on the wire."""

import asyncio
import base64
import json

import pytest

from tests.support.bank import ledger
from tests.support.client import RUNS, Stream, eventually
from tests.support.scripted_model import calls, dispatches, dispatches_in_text, refuses, says
from tests.support.tools import offered_in, results_in, uses


def of(events, kind):
    return [event for event in events if event["type"] == kind]


def said(seen):
    own = (each for each in seen["messages"] if not each.get("subagentRunId") and each["role"] != "tool")
    return [each["content"] for each in own if each.get("content")]


async def send(client, content="Why?", thread="sky", **fields):
    body = {"threadId": thread, "runId": "r", "messages": [{"id": "1", "role": "user", "content": content}]}
    response = await client.post("/ag-ui/desk", json=body | fields)
    return (
        (response.status_code, response.json()) if response.is_error else [d for _, d in Stream(response.text).frames]
    )


async def test_a_job_with_an_approval_and_a_follow_up(desk, model, in_node):
    model.script(dispatches(support="Look into A1", writer="Draft"), says("It is refunded"), says("Welcome"))
    refund = calls("bank__refund", {"amount": 900}, text="I will refund it.")
    model.script(support=[uses(bank__lookup={"order": "A1"}), refund, says("Refunded")], writer=says("A letter"))
    seen = await in_node("approval", await desk())
    first, resumed, follow_up = seen["runs"]

    assert {event["name"] for event in of(first, "SUBAGENT_STARTED")} == {"support", "writer"}
    [interrupt] = first[-1]["outcome"]["interrupts"]
    lookup, shown = of(first, "TOOL_CALL_START")
    assert (lookup["toolCallName"], interrupt["toolCallId"]) == ("bank__lookup", shown["toolCallId"])
    assert [call["arguments"] for call in ledger("refund")] == [{"amount": 5}]

    assert of(resumed, "TOOL_CALL_START") == []
    assert [event["toolCallId"] for event in of(resumed, "TOOL_CALL_RESULT")] == [shown["toolCallId"]]
    assert "".join(event["delta"] for event in of(resumed, "TEXT_MESSAGE_CONTENT")) == "RefundedIt is refunded"
    assert (resumed[-1]["result"], follow_up[-1]["result"]) == ("It is refunded", "Welcome")
    assert said(seen) == ["Refund A1", "It is refunded", "Thanks", "Welcome"]
    assert model.calls[-1].text.count("Refund A1") == 1


async def test_a_tool_of_the_front_end_is_called_as_a_pause(desk, model, in_node):
    model.script(uses(locate={"exact": True}), says("In Lisbon"))
    seen = await in_node("clientTool", await desk())
    assert json.loads(of(seen["runs"][0], "TOOL_CALL_ARGS")[0]["delta"]) == {"exact": True}
    assert ("locate" in offered_in(model.calls[0]), results_in(model.calls[1])) == (True, ["Lisbon"])
    assert "The open page: Orders" in model.calls[0].text
    assert said(seen) == ["Where am I?", "In Lisbon"]


async def test_a_plan_and_a_question_are_interrupts_and_a_plan_in_text_is_not_shown(desk, model, in_node):
    model.script(dispatches_in_text(writer="Draft"), says("Done"))
    model.script(writer=[uses(ask_user={"question": "How long?"}), says("Text")])
    seen = await in_node("planAndQuestion", await desk(approve_plans=True, ask_user=True))
    reasons = [events[-1]["outcome"]["interrupts"][0]["reason"] for events in seen["runs"][:2]]
    assert (reasons, said(seen)) == (["confirmation", "input_required"], ["Write", "Done"])
    assert results_in(model.calls_of("writer")[-1]) == ["The user answers: Short"]


async def test_a_failure_ends_in_an_error_and_a_failed_task_in_its_subagents(desk, model, in_node):
    model.script(dispatches(writer="Draft"), refuses(400), writer=refuses(400))
    [events] = (await in_node("once", await desk()))["runs"]
    assert (len(of(events, "SUBAGENT_ERROR")), of(events, "RUN_FINISHED")) == (1, [])
    assert (events[-1]["type"], events[-1]["code"]) == ("RUN_ERROR", "upstream error")


async def test_another_strategy_is_all_subagents_and_then_a_typed_answer(desk, model, in_node):
    model.script(support=says("Three"), writer=says('{"n": 3}'))
    seen = await in_node("once", await desk(strategy="sequential", output_schema={"type": "object"}))
    assert (len(of(seen["runs"][0], "SUBAGENT_FINISHED")), seen["runs"][0][-1]["result"]) == (2, {"n": 3})


@pytest.mark.databases
async def test_a_thread_is_its_callers_own_conversation_with_its_files(desk, model):
    gateway = await desk()
    source = {"type": "data", "mimeType": "text/csv", "value": base64.b64encode(b"item,price\nbread,3\n").decode()}
    model.script(says("Three"), says("Nothing"), says("Still three"))
    await send(ada := gateway.client(), [{"type": "text", "text": "Secret?"}, {"type": "document", "source": source}])
    await send(gateway.client("bob"), "What did I say?")
    await send(ada, "Sure?")
    assert [("Secret?" in call.text, "bread" in call.text) for call in model.calls] == [(1, 1), (0, 0), (1, 1)]
    assert len((await ada.ok("GET", "/api/multi-agent/conversations"))["conversations"]) == 1


async def test_what_cannot_be_taken_is_refused_before_any_stream(desk, model):
    ada = (await desk(bank={"approver_role": "operator"})).client()
    by_url = [{"type": "image", "source": {"type": "url", "value": f"{model.url}/cat.png"}}]
    assert "fetches no address" in (await send(ada, by_url))[1]["detail"]
    for fields in (
        {"messages": []},
        {"messages": [{"role": "alien"}]},
        {"tools": [{"name": "a b", "description": ""}]},
    ):
        assert (await send(ada, **fields))[0] == 400

    def resume(interrupt_id, payload):
        return send(ada, resume=[{"interruptId": interrupt_id, "status": "resolved", "payload": payload}])

    assert (await resume("none", True))[0] == 404
    model.script(dispatches(support="Refund"), support=calls("bank__refund", {}))
    [interrupt] = (await send(ada))[-1]["outcome"]["interrupts"]
    given = [(interrupt["id"], "yes"), (interrupt["id"], {}), ("none", True), (interrupt["id"], True)]
    assert [(await resume(*each))[0] for each in given] == [400, 400, 404, 403]
    assert ledger() == []


async def test_a_client_that_leaves_cancels_its_run(desk, model):
    ada = (await desk()).client()
    model.script(says("Never", after=asyncio.Event()))
    body = {"threadId": "t", "runId": "r", "messages": [{"id": "1", "role": "user", "content": "Why?"}]}
    response = await ada.open("/ag-ui/desk", body)
    await model.called("leader")
    await response.aclose()

    async def cancelled():
        return (await ada.ok("GET", f"{RUNS}?status=cancelled"))["runs"]

    assert await eventually(cancelled)
