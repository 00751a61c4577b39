"""What is hardest for an upstream to get right. The rest of the contract suite is marked in the tests of each part."""

import asyncio
import json
import re
import shutil
from collections import Counter

import pytest

from tests.conftest import KEY
from tests.support.client import LEADER, read
from tests.support.processes import ROOT
from tests.support.scripted_model import HANG_UP, Reply, chunk, dispatches, ending, every_time, refuses, says

pytestmark = pytest.mark.contract

FAILURES = {
    "401": refuses(401, f"Bad key {KEY}"),
    "500": refuses(500),
    "cut": Reply([chunk(content="Half"), HANG_UP]),
    "closed early": Reply([chunk(content="Half")]),
    "filtered": says("Half", finish="content_filter"),
    "withheld": Reply(ending("content_filter")),
    "empty": Reply(ending()),
}


def results_in(text):
    return Counter(re.findall(r"交付内容为: (r\d-s\d)", text))


def heard_in(call):
    return Counter(result for result in call.results if not result.endswith(call.agent))


async def failure_of(team, agent, upstream):
    """The embedded upstream alone hears a provider's refusal before its stream begins."""
    response = await team.open(agent, "Draft")
    if upstream.name == "embedded" and response.status_code == 502:
        return json.loads(await response.aread())["detail"]
    return (await read(response)).error["message"]


async def test_ten_specialists_finishing_at_once_for_three_rounds_are_each_heard_once(start, model):
    names = [f"s{number}" for number in range(10)]
    team = await (await start(specialists=names)).client().init(*names)
    together, so_far = asyncio.Barrier(10), []

    def expected_by(member):
        return Counter(result for result in so_far if not result.endswith(member))

    for number in range(3):
        model.script(says("Next"), **{name: says(f"r{number}-{name}", after=together) for name in names})
        assert all(stream.status for stream in await asyncio.gather(*(team.turn(name) for name in names)))
        assert all(heard_in(model.calls_of(name)[number]) == expected_by(name) for name in names)
        so_far += [f"r{number}-{name}" for name in names]
        await team.turn(LEADER)
        assert heard_in(model.calls_of("leader")[number]) == expected_by(LEADER)
    model.script(**{name: says("Seen", after=together) for name in names})
    await asyncio.gather(*(team.turn(name) for name in names))
    for name in names:
        assert heard_in(model.calls_of(name)[3]) == expected_by(name)
        assert results_in(" ".join(await team.contents(name))) == expected_by(name)


@pytest.mark.parametrize("failure", FAILURES.values(), ids=FAILURES)
async def test_a_models_failure_is_an_error_and_the_leader_is_told(team, model, upstream, failure, caplog):
    model.script(writer=every_time(failure))
    cause = await failure_of(team, "writer", upstream)
    [notice] = await team.notices(LEADER, "failure")
    assert all(part in notice for part in ("writer", "Draft", cause))
    assert await team.notices(LEADER, "result") == await team.contents("researcher") == []
    assert KEY not in notice + caplog.text
    model.script(writer=says("Better"))
    assert (await team.turn("writer")).text == "Better"


async def test_a_stream_that_closes_early_is_an_error_on_the_second_model_too(team, model):
    """On DeerFlow that one goes through another of LangChain's clients."""
    model.script(writer=every_time(FAILURES["closed early"]))
    assert (await team.turn("writer", model="second")).error["error"] == "upstream error"


async def test_writing_back_what_a_values_frame_showed_adds_nothing(team, model):
    model.script(writer=says("Text"))
    shown = (await team.turn("writer", "Draft")).data_of("values")[-1]["messages"]
    assert (await team.client.write(team.threads["writer"], *shown)).is_success
    assert [await team.contents("writer") for _ in range(2)] == [["Draft", "Text"]] * 2


async def test_a_leader_whose_model_fails_gives_no_empty_list(team, model, upstream):
    model.script(every_time(refuses(401)))
    assert re.search("401|authentication", await failure_of(team, LEADER, upstream))


async def test_an_answer_that_reads_like_a_failure_is_an_answer(team, model):
    model.script(writer=says("LLM request failed: that is what the log says."))
    assert (await team.turn("writer")).status == "子智能体writer完成Go.工作"


async def test_a_call_of_the_dispatch_tool_ends_the_leaders_turn(team, model, upstream):
    # DeerFlow may have called the model again by the time that it is stopped.
    again = [every_time(says("Too late", after=asyncio.Event()))] * (upstream.name == "deerflow")
    model.script(dispatches(writer="Draft"), *again)
    assert (await team.turn(LEADER, skill_stop_names=["agent_orchestration"])).last == {"status": [["writer", "Draft"]]}
    model.script(says("Done"))
    assert (await team.turn(LEADER)).text == "Done"


async def test_a_skill_is_loaded_and_can_end_a_turn(start, model, upstream, home):
    shutil.copytree(ROOT / "tests/data/graph/skills", home / "skills")
    poet = {"name": "poet", "kind": "model", "system_prompt": "I am poet.", "skills": ["haiku"]}
    team = await (await start(agents=[poet])).client().init("poet")
    model.script(poet=[upstream.loads_haiku(), says("A haiku")])
    assert (await team.turn("poet", skill_stop_names=["other"])).last == {"status": "子智能体poet完成Go.工作"}
    assert ["Count the syllables." in call.text for call in model.calls] == [False, True]

    again = [every_time(says("Too late", after=asyncio.Event()))] * (upstream.name == "deerflow")
    model.script(poet=[upstream.loads_haiku(text="One moment."), *again])
    stopped = await team.turn("poet", skill_stop_names=["HAIKU"])
    assert stopped.last == {"status": "子智能体poet的Go.工作已在技能haiku处停止", "stopped_on": "haiku"}
    assert (await team.notices(LEADER, "result"))[1].endswith("调用了技能 haiku。已有内容为: One moment.")
    model.script(poet=says("Another"))
    assert (await team.turn("poet")).text == "Another"


async def test_a_change_to_an_agent_reaches_its_next_turn(ada, model):
    await ada.ok("POST", "/api/agents", {"name": "诗人_1", "soul": "I am first.", "model": "second"})
    team = await ada.init("诗人_1")
    model.script(first=says("One"), later=says("Two"))
    await team.turn("诗人_1")
    await ada.ok("PUT", "/api/agents/诗人_1", {"soul": "I am later.", "model": ""})
    await team.turn("诗人_1")
    assert [call.body["model"] for call in model.calls] == ["second", "deepseek-chat"]


async def test_a_search_is_for_text_and_not_for_a_pattern_and_a_change_keeps_the_order(ada):
    odd = ["%", "_", "a", "a.b", "$.a", "a'--", '"', "\\"]
    ids = [await ada.new_thread(metadata={text: text}) for text in odd]
    await ada.write(ids[0], {"type": "human", "content": "Later"})
    assert [each["thread_id"] for each in await ada.ok("POST", "/api/threads/search", {"offset": 1})] == ids[-2::-1]
    for text, thread_id in zip(odd, ids, strict=True):
        found = await ada.ok("POST", "/api/threads/search", {"metadata": {text: text}})
        assert [each["thread_id"] for each in found] == [thread_id]
    for name in ("%", "w_iter", "a\0"):
        assert (await ada.post("/api/multi-agent/init", json={"agent_names": [name]})).status_code == 400
