"""The strategy `leader` in a program with no server."""

import pytest

from muster import Agent, AgentCoordinator, BudgetExceeded, StrategyError, build_coordinator, strategies
from muster.tools import ToolContext
from tests.support.scripted_model import calls, dispatches, refuses, says
from tests.support.teams import echoes, on_model
from tests.support.tools import results_in


@pytest.fixture
def team(model):
    return build_coordinator({"agents": on_model(model, "researcher", "leader", "writer")})


async def test_a_leader_hands_out_tasks_and_every_thread_hears_what_the_others_did(team, model):
    model.script(dispatches(researcher="Dig"), dispatches(writer="Draft"), says("42"), says("Still 42"))
    model.script(researcher=says("Facts"), writer=says("Text"))
    result = await team.arun("Why?", "leader")
    assert (result["final"], result["meta"]["status"], result["meta"]["usage"]["total"]["total_tokens"]) == (
        "42",
        "ok",
        75,
    )
    assert [record["kind"] for record in result["rounds"]] == ["lead", "work", "lead", "work", "lead"]
    assert result["rounds"][1]["tasks"] == [{"agent": "researcher", "task": "Dig", "response": "Facts"}]
    heard = model.calls_of("writer")[0]
    assert ["Why?" in heard.text, heard.results, "final answer" in heard.text] == [True, ["Facts"], False]

    await team.arun("Sure?", "leader")
    assert [each["content"] for each in model.calls[-1].messages[1:]] == [
        'The user\'s message in job 1:\n"""\nWhy?\n"""',
        "42",
        "Sure?",
    ]


async def test_a_failed_task_is_reported_and_the_budget_keeps_a_last_call(team, model):
    model.script(dispatches(researcher="Dig", writer="Draft"), says("Little"), researcher=refuses(400))
    result = await team.arun("Why?", "leader", budget={"max_calls": 3})
    assert (result["final"], result["meta"]["status"], result["meta"]["stop_reason"]) == ("Little", "partial", "budget")
    assert ["HTTP 400" in model.calls[-1].text, "no room" in model.calls[-1].text] == [True, True]
    with pytest.raises(BudgetExceeded):
        await team.arun("Why?", "leader", budget={"max_calls": 0})


async def test_it_streams_and_a_leader_that_gives_no_answer_fails(team, model):
    model.script(dispatches(writer="Draft"), dispatches(writer="Again"), writer=says("Text"))
    events = [event async for event in team.astream("Why?", "leader", max_rounds=1)]
    assert [event.agent for event in events if event.type == "turn.started"] == ["leader", "writer", "leader"]
    assert events[-1].result["meta"]["status"] == "failed"


def test_functions_can_lead_and_a_leader_needs_a_specialist():
    def lead(message, context):
        return "Done" if "a echo: Go" in str(context) else '```agent_orchestration\n[["a", "Go"]]\n```'

    team = build_coordinator({"agents": echoes("a")})
    with pytest.raises(StrategyError, match="one specialist"):
        team.run("Why?", "leader")
    team.register_agent(Agent("chief", lead))
    assert strategies.run_leader(team, "Why?", leader="chief")["final"] == "Done"


async def test_a_python_tool_can_ask_for_its_context(model):
    def refund(order: str, context: ToolContext) -> str:
        """Refunds an order."""
        return f"{order} {context.agent} {context.run_id} {bool(context.idempotency_key)}"

    team = AgentCoordinator()
    served = {"provider": "openai", "base_url": model.url, "api_key": "key", "system_prompt": "I am clerk."}
    team.register_agent(Agent("clerk", **served, tools=[refund]))
    model.script(clerk=[calls("refund", {"order": "A1"}), says("Done")])
    result = await team.arun("Refund", "sequential")
    assert list(model.calls[0].body["tools"][0]["function"]["parameters"]["properties"]) == ["order"]
    assert results_in(model.calls[1]) == [f"A1 clerk {result['meta']['run_id']} True"]
