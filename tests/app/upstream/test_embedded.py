"""What is particular to the embedded upstream: skills, the choice of model, and the window."""

import os

import pytest

from tests.support.client import LEADER
from tests.support.scripted_model import Reply, calls, chunk, dispatches, ending, refuses, says

LOAD = calls("load_skill", {"name": "Haiku"}, text="One moment.")


@pytest.fixture
def poet(home):
    (home / "skills/haiku").mkdir(parents=True)
    (home / "skills/haiku/SKILL.md").write_text("---\nname: haiku\ndescription: Short poems.\n---\nFive, seven, five.")
    return [{"name": "poet", "kind": "model", "system_prompt": "I am poet.", "skills": ["haiku"], "max_tokens": 99}]


async def test_a_leader_dispatches_by_its_tool_and_each_request_extends_the_one_before(team, model):
    model.script(dispatches(writer="Draft"), says("42"), writer=says("Text"))
    assert (await team.turn(LEADER)).status == [["writer", "Draft"]]
    await team.turn("writer")
    answer = await team.turn(LEADER)
    assert answer.body.endswith('\n\nevent: end\ndata: null\n\ndata: {"status":[]}\n\n')
    assert answer.data_of("values") == [{"messages": await team.messages(LEADER)}]
    first, second = model.calls_of("leader")
    assert "Your specialists:" in first.messages[0]["content"]
    assert " ".join(message["role"] for message in second.messages) == "system user assistant tool assistant user"
    assert second.messages[:2] == first.messages
    assert "tools" not in model.calls_of("writer")[0].body


async def test_an_agent_sees_its_skills_and_loads_one_by_a_tool_call(start, model, poet):
    team = await (await start(agents=poet)).client().init("poet")
    model.script(poet=[LOAD, says("A haiku")])
    assert (await team.turn("poet")).last == {"status": "子智能体poet完成Go.工作"}
    first, second = model.calls
    assert ("- haiku: Short poems." in first.text, "Five" in first.text, first.body["max_tokens"]) == (True, False, 99)
    assert second.messages[-1] == {"role": "tool", "content": "Five, seven, five.", "tool_call_id": "call-0"}
    assert await team.contents(LEADER) == ["子智能体 poet 完成 Go. 工作, 交付内容为: A haiku"]


@pytest.mark.parametrize("invocation", [LOAD, calls("haiku", {})])
async def test_a_stop_skill_ends_the_turn_as_stopped_not_completed(start, model, poet, invocation):
    team = await (await start(agents=poet)).client().init("poet")
    model.script(poet=[invocation, says("A haiku")])
    last = (await team.turn("poet", skill_stop_names=["HAIKU"])).last
    assert last == {"status": "子智能体poet的Go.工作已在技能haiku处停止", "stopped_on": "haiku"}
    [notice] = await team.contents(LEADER)
    assert ("停止" in notice, "完成" in notice) == (True, False)
    assert (await team.turn("poet")).text == "A haiku"


async def test_stopping_on_the_orchestration_skill_still_yields_the_list(team, model):
    model.script(calls("load_skill", {"name": "agent_orchestration"}), dispatches(writer="Draft"))
    assert (await team.turn(LEADER, skill_stop_names=["agent_orchestration"])).last == {"status": [["writer", "Draft"]]}


async def test_a_skill_that_is_not_the_agents_is_an_error_for_the_model_and_a_loop_has_an_end(start, model, poet):
    team = await (await start()).client().init("writer")
    model.script(writer=[LOAD] * 11)
    assert "gave no answer" in (await team.turn("writer", skill_stop_names=["haiku"])).error["message"]
    assert model.calls[1].messages[-1]["content"].startswith("Error: there is no such tool or skill")


async def test_a_model_without_tools_gets_skills_whole_and_earlier_calls_as_text(start, model, poet):
    team = await (await start(agents=poet, on_model={"tool_calls": False})).client().init("poet")
    model.script(dispatches(poet="Write"), says("Done"), poet=says("A haiku"))
    await team.turn(LEADER, model="second")
    await team.turn("poet")
    await team.turn(LEADER)
    _, poets, leaders = model.calls
    assert "tools" not in poets.body | leaders.body
    assert "Five, seven, five." in poets.messages[0]["content"]
    assert [message["role"] for message in leaders.messages] == ["system", "user", "assistant", "user"]
    assert leaders.messages[2]["content"].startswith("```agent_orchestration\n{")


async def test_a_model_that_refuses_tools_dispatches_in_text_from_then_on(team, model):
    model.script(refuses(400, "gemma does not support tools"), says('{"dispatches": [["writer", "A"]]}'), says("Done"))
    assert [(await team.turn(LEADER)).status for _ in range(2)] == [[["writer", "A"]], []]
    assert ["tools" in call.body for call in model.calls] == [True, False, False]


async def test_thinking_is_stored_and_sent_back_but_is_no_answer(team, model):
    plan = dispatches(writer="Draft")
    model.script(Reply([chunk(reasoning_content='{"dispatches": [["researcher", "No"]]}'), *plan.steps]), says("Done"))
    model.script(writer=Reply([chunk(content="<think>Secret</think>Text"), *ending()]))
    assert (await team.turn(LEADER)).status == [["writer", "Draft"]]
    assert (await team.turn("writer")).text == "Text"
    await team.turn(LEADER)
    assert "researcher" in model.calls[-1].messages[2]["reasoning_content"]
    assert "Secret" not in model.calls[-1].text


async def test_with_full_history_a_long_thread_is_stored_whole_and_sent_in_part(start, model):
    team = (
        await (await start(on_model={"context_tokens": 2000}, full_history=True)).client().init("researcher", "writer")
    )
    model.script(says("Done"), researcher=[says(f"<{n}>" + "x" * 900) for n in range(12)], writer=says("Text"))
    for _ in range(12):
        await team.turn("researcher")
    await team.turn("writer", "The task")
    await team.turn(LEADER)
    writers, leaders = (model.calls_of(name)[0].text for name in ("writer", "leader"))
    assert all(part in writers for part in ("团队简报", "<11>", "The task"))
    assert "<0>" not in writers
    assert all(f"<{n}>" in leaders for n in range(12))
    assert max(len(call.text.encode()) for call in model.calls) < 2000 * 3
    assert len(await team.notices("writer", "result")) == 12


@pytest.mark.parametrize("full_history", [False, True])
async def test_a_leader_with_a_full_window_still_has_its_question_and_every_rounds_results(start, model, full_history):
    team = await (await start(on_model={"context_tokens": 4000}, full_history=full_history)).client().init("writer")
    model.script(says("Old answer"), dispatches(writer="A"), dispatches(writer="B"), says("Done"))
    model.script(writer=[says(f"<result {n}>" + "r" * 8000) for n in range(2)])
    await team.turn(LEADER, "<old question>" + "o" * 4000)
    await team.turn(LEADER, "<question>" + "q" * 4000)
    for _ in range(2):
        await team.turn("writer")
        await team.turn(LEADER, "Go on.")
    parts = ("<old question>", "<question>", "<result 0>", "<result 1>")
    assert [part in model.calls[-1].text for part in parts] == [not full_history, True, True, True]


async def test_the_requests_model_beats_the_agents_which_beats_the_default(start, model):
    ada = (await start(default_model="second")).client()
    await ada.ok("POST", "/api/agents", {"name": "own", "model": "deepseek-chat", "soul": "I am own."})
    team = await ada.init("writer", "own")
    model.script(writer=says("Hi"), own=[says("Hi")] * 2)
    for agent, asked in (("writer", None), ("own", None), ("own", "second")):
        await team.turn(agent, model=asked)
    assert [call.body["model"] for call in model.calls] == ["second", "deepseek-chat", "second"]


async def test_an_unset_key_fails_only_that_models_calls_and_names_the_variable(start, model):
    assert "NO_SUCH_KEY" not in os.environ
    team = await (await start(on_model={"api_key": "${NO_SUCH_KEY}"})).client().init("writer")
    status, body = await team.refusal("writer", model="deepseek-chat")
    assert (status, "NO_SUCH_KEY" in body["detail"]) == (502, True)
    model.script(writer=says("Hi"))
    await team.turn("writer")
    assert model.calls[0].body["model"] == "second"


async def test_a_mock_can_be_a_specialist_and_calls_no_model(start):
    agents = [{"name": "Parrot", "message_template": "{name} heard {msg}"}, {"name": "odd", "message_template": "{x"}]
    ada = (await start(agents=agents)).client()
    team = await ada.init("parrot", "odd")
    assert (await team.turn("parrot", "this", model="deepseek-chat")).text == "Parrot heard this"
    assert (await team.turn("odd", "this")).text == "this"
    assert [agent["name"] for agent in (await ada.ok("GET", "/api/agents"))["agents"]] == [LEADER]
