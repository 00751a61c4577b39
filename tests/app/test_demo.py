"""The demo's scripted model, where a run leaves the usual path."""

import asyncio

SCHEMA = {"type": "object", "properties": {"days": {"type": "array", "items": {"enum": ["Sunday"]}}}}


async def test_it_answers_under_any_small_budget_and_in_the_shape_that_is_asked_for(spawn):
    client = (await spawn("--demo", "--token", "secret")).client(token="secret")

    async def outcome(**asked):
        return await (await client.start("researcher", "analyst", "writer", **asked)).outcome()

    budgets = [*({"max_calls": calls} for calls in (1, 2, 3)), {"max_tokens": 1}, {"max_tokens": 900}]
    for run in await asyncio.gather(*(outcome(budget=budget) for budget in [*budgets, {"max_seconds": 0.5}])):
        assert (run["status"], run["final"].startswith("[scripted demo]")) == ("succeeded", True), run["budget"]
    typed = await asyncio.gather(*(outcome(output_schema=SCHEMA, strategy=name) for name in ("leader", "supervisor")))
    assert [run["output"] for run in typed] == [{"days": ["Sunday"]}] * 2
    assert all("Schema" not in task["task"] for run in typed for task in run["plan"])
