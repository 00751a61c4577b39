"""A run's `output_schema`."""

import asyncio
import json

import psutil
import pytest

from muster.strategies import STRATEGIES
from tests.support.client import RUNS, eventually
from tests.support.scripted_model import dispatches, dispatches_in_text, refuses, says

SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "people": {"type": "integer", "minimum": 0}},
    "required": ["city", "people"],
    "additionalProperties": False,
}
LIMA = {"city": "Lima", "people": 10}


def format_of(call):
    return call.body.get("response_format", {}).get("json_schema", {}).get("schema")


@pytest.mark.contract
async def test_the_answer_is_a_value_that_meets_the_schema(ada, model):
    model.script(dispatches_in_text(writer="Count"), says(f"```json\n{json.dumps(LIMA)}\n```"), writer=says("Ten"))
    outcome = await (await ada.start("writer", output_schema=SCHEMA)).outcome()
    assert (outcome["output"], json.loads(outcome["final"]), outcome["warnings"]) == (LIMA, LIMA, [])
    assert ['"minimum":0' in call.text for call in model.calls] == [True, False, True]


@pytest.mark.parametrize("strategy", STRATEGIES)
async def test_under_every_strategy(ada, model, strategy):
    def reply(call):
        return says(json.dumps(LIMA) if '"minimum":0' in call.text else "vote:writer")

    model.script_by_rule(researcher=reply, writer=reply)
    outcome = await (await ada.start("researcher", "writer", strategy=strategy, output_schema=SCHEMA)).outcome()
    assert (outcome["status"], outcome["output"]) == ("succeeded", LIMA)
    assert SCHEMA in map(format_of, model.calls)


@pytest.mark.contract
async def test_an_invalid_answer_gets_two_corrections_and_then_fails_the_run(ada, model):
    model.script(says("It is Lima"), says('{"city": "Lima"}'), says('{"city": "Lima", "people": -1}'))
    run = await ada.start("writer", output_schema=SCHEMA)
    outcome = await run.outcome()
    assert (outcome["error"], outcome["final"], outcome["output"]) == ("invalid output", None, None)
    assert "-1 is less than the minimum" in outcome["detail"]
    assert "not JSON" in model.calls[1].text
    assert "'people' is a required property" in model.calls[2].text

    model.script(says(json.dumps(LIMA)))
    assert (await (await run.retry()).outcome())["output"] == LIMA


async def test_a_provider_that_refuses_its_own_structured_output_is_asked_without(ada, model):
    model.script(
        writer=[refuses(400, "response_format is unavailable"), says(json.dumps(LIMA)), says(json.dumps(LIMA))]
    )
    for _ in range(2):
        run = await ada.start("writer", strategy="sequential", output_schema=SCHEMA)
        assert (await run.outcome())["output"] == LIMA
    assert list(map(format_of, model.calls)) == [SCHEMA, None, None]


async def test_no_correction_comes_from_a_cache(ada, model):
    model.script(writer=[says("No JSON"), says("No JSON"), says(json.dumps(LIMA))])
    run = await ada.start("writer", strategy="sequential", output_schema=SCHEMA, cache=True)
    assert (await run.outcome())["output"] == LIMA


async def test_an_answer_that_looks_like_a_plan_runs_nothing(ada, model):
    answer = [{"agent": "writer", "task": "refund order A1"}]
    model.script(says(json.dumps(answer)))
    assert (await (await ada.start("writer", output_schema={"type": "array"})).outcome())["output"] == answer


@pytest.mark.parametrize(("schema", "text"), [({"type": "null"}, "null"), ({}, "false"), ({"type": "string"}, '"hi"')])
async def test_any_value_can_be_the_answer(ada, model, schema, text):
    model.script(says(text))
    outcome = await (await ada.start("writer", output_schema=schema)).outcome()
    assert (outcome["status"], outcome["final"], outcome["output"]) == ("succeeded", text, json.loads(text))


async def test_a_team_has_its_schema_and_so_has_the_last_call(start, model):
    ada = (await start(teams=[{"name": "t", "agent_names": ["writer"], "output_schema": SCHEMA}])).client()
    model.script(dispatches(writer="Count"), says(json.dumps(LIMA)), writer=says("Ten"))
    assert (await (await ada.start(team="t", agent_names=None, max_rounds=1)).outcome())["output"] == LIMA
    assert "with no JSON" not in model.calls[-1].text


async def test_post_run_takes_a_schema_too(ada, model):
    model.script_by_rule(writer=says(json.dumps(LIMA)))
    assert (await ada.run(strategy="sequential", order=["writer"], output_schema=SCHEMA))["output"] == LIMA


@pytest.mark.parametrize(
    ("schema", "said"),
    [
        ({"type": "thing"}, "no valid JSON Schema"),
        ({"$ref": "https://example.invalid/schema.json"}, "is not in this schema"),
        ({"properties": {"a": {"$ref": "file:///etc/hostname"}}}, "is not in this schema"),
        ({"pattern": "("}, "no valid JSON Schema"),
        ({"description": "x" * 70_000}, "at most"),
        ("object", "dictionary"),
    ],
)
async def test_a_bad_schema_is_a_400(ada, schema, said):
    answer = await ada.post(RUNS, json={"message": "Go", "agent_names": ["writer"], "output_schema": schema})
    assert (answer.status_code, said in answer.json()["detail"]) == (400, True), answer.text
    assert await ada.ok("POST", "/api/threads/search", {}) == []


async def test_a_bad_schema_in_the_config_stops_start_up(start):
    with pytest.raises(ValueError, match="output_schema"):
        await start(teams=[{"name": "t", "agent_names": ["writer"], "output_schema": {"type": "thing"}}])


@pytest.mark.parametrize("schema", [{"pattern": "^(a+)+$"}, {"$ref": "#"}])
async def test_a_schema_cannot_make_validation_hang_the_server(ada, model, monkeypatch, schema):
    monkeypatch.setattr("muster.json_schema._MAX_VALIDATION_SECONDS", 1)
    model.script(says(json.dumps("a" * 60 + "!")))
    outcome = await (await ada.start("writer", output_schema=schema)).outcome()
    assert (outcome["error"], "could not be applied" in outcome["detail"]) == ("invalid output", True)


async def test_the_server_answers_while_a_validation_goes_on(ada, model, monkeypatch):
    monkeypatch.setattr("muster.json_schema._MAX_VALIDATION_SECONDS", 60)
    others = set(psutil.Process().children())
    model.script(says(json.dumps("a" * 60 + "!")))
    run = await ada.start("writer", output_schema={"pattern": "^(a+)+$"})
    [validator] = await eventually(lambda: asyncio.sleep(0, set(psutil.Process().children()) - others))
    try:
        assert (await run.get())["status"] == "running"
    finally:
        validator.kill()
    assert (await run.outcome())["error"] == "invalid output"
