"""A message that no model of its run could read is refused before it is stored. All others still pass."""

import pytest

from tests.support.client import LEADER, RUNS
from tests.support.scripted_model import refuses, replies, says

SMALL = {"context_tokens": 4000}
"""Of the default model. The model `second` has the usual window."""
LONG = "word " * 4000
WRITER = {"name": "writer", "kind": "model", "system_prompt": "I am writer."}


async def answer_to(client, *agents, **fields):
    return (await (await client.start(*agents, **{"message": LONG} | fields)).outcome())["final"]


@pytest.mark.parametrize(
    "fields",
    [
        {"message": LONG},
        {"message": "Why?", "history": [{"role": "system", "content": LONG}]},
        {"message": LONG, "specialist_model": "second"},
        {"message": LONG, "strategy": "debate"},
        {"message": "Why?", "history": [{"role": "user", "content": LONG}], "strategy": "sequential"},
    ],
    ids=["leader", "system message", "roomy specialists", "debate", "history"],
)
async def test_a_run_that_cannot_fit_leaves_nothing(start, database, fields):
    ada = (await start(on_model=SMALL)).client()
    refusal = await ada.post(RUNS, json={"agent_names": ["researcher", "writer"]} | fields)
    assert (refusal.status_code, refusal.json()["error"]) == (400, "message too long")
    assert (
        "model 'deepseek-chat' holds 4000. Shorten the message, or send its text as a file" in refusal.json()["detail"]
    )
    assert [database.count(table) for table in ("runs", "threads", "messages", "agents")] == [0] * 4


async def test_the_leaders_model_is_the_runs_or_its_threads_or_its_own(start, model):
    ada = (await start(on_model=SMALL)).client()
    model.script(*[says("Read")] * 2, own=says("Read"))
    small, roomy = await ada.init("writer"), await ada.init("writer", model="second")
    await ada.ok("POST", "/api/agents", {"name": "own", "model": "second", "soul": "I am own."})
    assert (await ada.post(RUNS, json={"message": LONG, "thread_ids": small.threads})).status_code == 400
    for fields in ({"model": "second"}, {"thread_ids": roomy.threads}, {"main_agent_name": "own"}):
        assert await answer_to(ada, "writer", **fields) == "Read"


async def test_a_fallback_with_a_larger_window_takes_it(start, model):
    ada = (await start(on_model=SMALL | {"fallbacks": ["second"]})).client()
    model.script(says("Read"))
    assert await answer_to(ada, "writer") == "Read"


async def test_agents_that_are_no_models_take_it(start):
    chain = {"name": "chain", "kind": "fallback", "backends": ["writer", "mock"]}
    mock = {"name": "mock", "kind": "mock", "message_template": "Read"}
    ada = (await start(on_model=SMALL, agents=[WRITER, mock, chain])).client()
    assert await answer_to(ada, "writer", main_agent_name="mock") == "Read"
    assert await answer_to(ada, "writer", "mock", strategy="broadcast") == "Read"
    assert await answer_to(ada, "chain", strategy="broadcast") == "Read"


async def test_what_the_engine_shortens_passes(start, model):
    ada = (await start(on_model=SMALL)).client()
    model.script(says("Read"), writer=says("Read"))
    history = [{"role": "user", "content": LONG}, {"role": "assistant", "content": "Yes."}]
    assert await answer_to(ada, "writer", message="Why?", history=history) == "Read"
    assert await answer_to(ada, "researcher", "writer", strategy="sequential", context={"max_chars": 100}) == "Read"


async def test_a_retry_on_a_smaller_model_is_not_refused(start, model):
    ada = (await start(on_model=SMALL)).client()
    model.script(refuses(400))
    run = await ada.start("writer", message=LONG, model="second")
    assert (await run.outcome())["status"] == "failed"
    await (await run.retry(model="deepseek-chat")).outcome()


async def test_post_run_is_refused_and_remembers_nothing(start, database):
    ada = (await start(on_model=SMALL)).client()
    status, refusal = await ada.try_run(LONG)
    assert (status, refusal["error"], database.count("memories"), database.count("traces")) == (
        400,
        "message too long",
        0,
        0,
    )


async def test_post_run_leaves_the_window_of_a_providers_agent_to_its_server(start, model):
    agent = WRITER | {"kind": "openai", "model": "local", "base_url": model.url, "api_key": "none"}
    ada = (await start(agents=[agent])).client()
    model.script(writer=replies("Read"))
    assert (await ada.run(LONG * 25))["final"] == "Read"


async def test_a_turn_that_cannot_fit_stores_no_more_than_its_leader_must_hear(start):
    team = await (await start(on_model=SMALL)).client().init("writer")
    for agent in (LEADER, "writer"):
        status, refusal = await team.refusal(agent, LONG)
        assert (status, "send its text as a file" in refusal["detail"]) == (502, True)
    [told] = await team.contents(LEADER)
    assert ("word word" in told, len(told) < 1000, await team.contents("writer")) == (True, True, [])
