"""Our graph and a user's own, on real LangGraph servers."""

import asyncio

import pytest

from tests.support.client import LEADER, eventually
from tests.support.scripted_model import Reply, chunk, dispatches, ending, every_time, says

pytestmark = pytest.mark.contract("langgraph", "aegra")


async def test_a_users_own_graph_is_a_specialist_and_hears_every_notice(ada, model):
    team = await ada.init("parrot", "writer")
    model.script(writer=[says("One"), says("Two")])
    for agent in ("writer", "parrot", "writer", "parrot"):
        await team.turn(agent, "T", model="second")
    heard = [f"子智能体 writer 完成 T 工作, 交付内容为: {text}" for text in ("One", "Two")]
    first = f"{heard[0]} | T"
    assert await team.contents("parrot") == [heard[0], "T", first, heard[1], "T", f"{first} | {first} | {heard[1]} | T"]
    assert (await team.notices(LEADER, "result"))[1].endswith(first)


async def test_an_interrupt_is_a_question_and_the_next_message_answers_it(ada, model):
    team = await ada.init("booker", "writer")
    assert (await team.turn("booker", "Book")).last == {
        "status": "子智能体booker就Book工作提问",
        "question": "Which day?",
    }
    assert await team.contents(LEADER) == ["子智能体 booker 就 Book 工作提问: Which day?"]
    model.script(writer=says("Text"))
    await team.turn("writer")
    assert (await team.turn("booker", "Monday")).last == {"status": "子智能体booker完成Monday工作"}
    assert await team.contents("booker") == [
        "Book",
        "Booked for Monday.",
        "子智能体 writer 完成 Go. 工作, 交付内容为: Text",
    ]


async def test_a_graph_that_pauses_at_a_breakpoint_has_not_answered(ada):
    team = await ada.init("pauser")
    assert (await team.turn("pauser")).error
    assert await team.notices(LEADER, "result") == []


async def test_a_turn_that_is_cancelled_before_its_first_frame_is_stopped_there(upstream, start, model):
    team = await (await start(limits={"stream_after_seconds": 0.01})).client().init("writer")
    runs = f"/threads/{team.threads['writer']}/runs"
    model.script(writer=every_time(says("Text", after=asyncio.Event())))
    response = await team.open("writer")
    await eventually(lambda: upstream.ok("GET", runs))
    await asyncio.sleep(0.05)
    await team.client.post(response.headers["content-location"] + "/cancel?wait=true")
    assert [run["status"] for run in await upstream.ok("GET", runs)] == ["interrupted"]


async def test_a_search_does_not_fetch_the_threads_messages(start):
    ada = (await start(limits={"upstream_reply_bytes": 100_000})).client()
    for _ in range(4):
        await ada.write(await ada.new_thread(), {"type": "human", "content": "x" * 30_000})
    assert len(await ada.ok("POST", "/api/threads/search")) == 4


async def test_only_a_leader_gets_the_tool_and_no_persona_is_streamed(start, model):
    writer = {"name": "writer", "kind": "model", "system_prompt": "I am writer. A secret.", "max_tokens": 99}
    team = await (await start(agents=[writer])).client().init("writer")
    model.script(dispatches(writer="Draft"), writer=says("Text"))
    plan, work = await team.turn(LEADER), await team.turn("writer")
    leaders, writers = (call.body for call in model.calls)
    assert [tool["function"]["name"] for tool in leaders["tools"]] == ["agent_orchestration"]
    assert "You lead a team" in leaders["messages"][0]["content"]
    assert ("tools" in writers, writers["max_tokens"], "A secret" in work.body) == (False, 99, False)
    [call] = plan.data_of("messages")[-2][0]["tool_call_chunks"]
    assert call["name"] == "agent_orchestration"


async def test_what_a_provider_wants_back_with_a_call_survives_the_thread(team, model):
    extra = {"google": {"thought_signature": "c2ln"}}
    function = {"name": "agent_orchestration", "arguments": '{"dispatches": [["writer", "Draft"]]}'}
    call = chunk(tool_calls=[{"index": 0, "id": "c", "function": function, "extra_content": extra}])
    model.script(Reply([call, *ending("tool_calls")]), says("Done"))
    await team.turn(LEADER)
    await team.turn(LEADER)
    assert model.calls[1].messages[2]["tool_calls"][0]["extra_content"] == extra


async def test_a_server_without_our_graph_says_so(start, upstream):
    upstream.settings["graph"] = "absent"
    response = await (await start()).client().post("/api/multi-agent/init", json={"agent_names": ["writer"]})
    assert (response.json()["error"], "absent" in response.json()["detail"]) == ("leader not created", True)


async def test_with_ask_user_an_interrupt_pauses_the_run(ada, model):
    model.script(dispatches(booker="Book"), says("Done"))
    run = await ada.start("booker", ask_user=True)
    [entry] = await run.waiting()
    assert (entry["agent"], entry["question"]) == ("booker", "Which day?")
    await run.settle(entry, answer="Monday")
    outcome = await run.outcome()
    assert (outcome["turns"][1]["text"], outcome["warnings"]) == ("Booked for Monday.", [])
