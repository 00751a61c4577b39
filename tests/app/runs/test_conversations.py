"""Conversations, and the order of runs on the same threads."""

import asyncio
import re

import pytest

from tests.support import clock
from tests.support.client import LEADER, RUNS, Run, eventually
from tests.support.processes import run_muster
from tests.support.scripted_model import dispatches, dispatches_in_text, every_time, says

pytestmark = pytest.mark.databases

CONVERSATIONS = "/api/multi-agent/conversations"
CITIES = ("Paris", "Tokyo", "Lima")


def answer_the_latest_question(model):
    """As a real model does, this leader answers the question that it has read last."""

    def lead(call):
        city = re.findall(r"What of (\w+)\?", call.text)[-1]
        return says(city) if "final answer" in call.messages[-1]["content"] else dispatches_in_text(writer=f"On {city}")

    model.script_by_rule(leader=lead, writer=lambda call: says("Text"))


@pytest.mark.contract
async def test_runs_on_the_same_threads_go_one_at_a_time_and_each_gets_its_own_answer(ada, team, model):
    answer_the_latest_question(model)
    runs = await asyncio.gather(*(ada.start(message=f"What of {city}?", thread_ids=team.threads) for city in CITIES))
    done = await asyncio.gather(*(run.outcome() for run in runs))
    assert (tuple(run["final"] for run in done), len({run["conversation_id"] for run in done})) == (CITIES, 1)


async def test_they_go_in_order_of_arrival_and_the_queue_is_outside_their_time(ada, team, model):
    go = asyncio.Event()
    model.script(says("First", after=go), says("Third"))
    first, second = [await ada.start(thread_ids=team.threads) for _ in range(2)]
    third = await ada.start(thread_ids=team.threads, budget={"max_seconds": clock.LIMIT})
    assert ((await third.get())["status"], (await second.cancel())["turns"]) == ("running", [])
    clock.advance(clock.LIMIT)
    assert (await third.get())["turns"] == []
    go.set()
    assert [((done := await run.outcome())["final"], done["stop_reason"]) for run in (first, third)] == [
        ("First", "answered"),
        ("Third", "answered"),
    ]


async def test_a_waiting_run_gives_up_its_place_and_later_answers_its_own_question(ada, team, model):
    answer_the_latest_question(model)
    paris, tokyo = [
        await ada.start(message=f"What of {city}?", thread_ids=team.threads, approve_plans=city == "Paris")
        for city in CITIES[:2]
    ]
    assert (await tokyo.outcome())["final"] == "Tokyo"
    await paris.decide()
    assert (await paris.outcome())["final"] == "Paris"


async def test_a_router_turn_waits_for_no_whole_run_and_a_command_waits_its_turn(gateway, model):
    token = (await run_muster("token", "--name", "admin", "--role", "admin")).stdout.strip()
    admin, go = gateway.client(token=token), asyncio.Event()
    model.script(
        dispatches(writer="Draft"),
        says("First"),
        says("Second"),
        writer=says("Text", after=go),
        researcher=says("Aside"),
    )
    run = await admin.start("researcher", "writer")
    await model.called("writer")
    assert (await run.team.turn("researcher")).text == "Aside"
    asking = asyncio.create_task(run_muster("ask", "--continue", "And then?"))

    async def has_arrived():
        return len((await admin.ok("GET", RUNS))["runs"]) == 2

    await eventually(has_arrived)
    go.set()
    assert ((await run.outcome())["final"], "Answer:\nSecond" in (await asking).stdout) == ("First", True)


async def test_continues_keeps_the_team_its_threads_and_its_language(gateway, ada, model):
    model.script(says("Blue"), dispatches(writer="Check"), says("Still blue"), writer=says("Yes"))
    first = await ada.start("writer", message="What colour?", main_agent_name="Chief", language="EN", model="second")
    second = await ada.start(message="And now?", continues=first.id)
    before, done = await first.outcome(), await second.outcome()
    assert [done[name] for name in ("conversation_id", "thread_ids")] == [
        before["conversation_id"],
        before["thread_ids"],
    ]
    assert (done["message"], "Blue" in model.calls[1].text, model.calls[1].body["model"]) == (
        "And now?",
        True,
        "second",
    )
    assert await second.team.notices("chief", "result") == [
        'Specialist writer completed the task "Check", and delivered: Yes'
    ]
    assert (await gateway.client("bob").post(RUNS, json={"message": "Me?", "continues": first.id})).status_code == 404


async def test_without_threads_the_earlier_questions_and_answers_are_the_history(ada, model):
    model.script(says("Third"), writer=[says("Blue"), says("Red")])
    first = await ada.start("writer", message="Sky?", strategy="sequential")
    second = await ada.start(message="Mars?", continues=first.id)
    assert ((done := await second.outcome())["strategy"], done["final"]) == ("sequential", "Red")
    assert "user: Sky?\n\nassistant: Blue\n\nAnswer the user's new message:\n\nMars?" in model.calls[1].text
    third = await ada.start(message="Both?", continues=second.id, strategy="leader")
    await third.outcome()
    assert await third.team.contents(LEADER) == ["Sky?", "Blue", "Mars?", "Red", "Both?", "Third"]


async def test_conversations_and_runs_are_listed_searched_and_paged(gateway, ada, model):
    model.script(every_time(says("42")))
    runs = []
    for message, continues in (("天空为什么是蓝的", None), ("Is 100% of it BLUE?", None), ("And at night?", 0)):
        runs.append(await ada.start("writer", message=message, continues=None if continues is None else runs[0].id))
        await runs[-1].outcome()

    async def found(path, **query):
        listed = (await ada.get(path, params=query)).json()
        return [each["message"] for each in listed[path.rpartition("/")[2]]]

    page = await ada.ok("GET", f"{CONVERSATIONS}?limit=1")
    [latest] = page["conversations"]
    assert (latest["message"], latest["runs"], latest["last_run"]["run_id"]) == ("天空为什么是蓝的", 2, runs[2].id)
    assert await found(CONVERSATIONS, cursor=page["next_cursor"]) == ["Is 100% of it BLUE?"]
    assert await found(CONVERSATIONS, q="night") == await found(RUNS, q="蓝 天空") == ["天空为什么是蓝的"]
    assert await found(RUNS, q="blue ｉｓ") == await found(RUNS, q="%") == ["Is 100% of it BLUE?"]
    assert await found(RUNS, q="blue night") == await found(RUNS, q="_") == []
    assert await found(RUNS, conversation_id=latest["conversation_id"]) == ["And at night?", "天空为什么是蓝的"]
    assert (await gateway.client("bob").ok("GET", CONVERSATIONS))["conversations"] == []


@pytest.mark.contract
async def test_deleting_a_conversation_removes_its_runs_and_threads_once_they_have_finished(ada, model, database):
    model.script(says("42"), dispatches_in_text(writer="Draft"))
    first = await ada.start("writer")
    path = f"{CONVERSATIONS}/{(await first.outcome())['conversation_id']}"
    second = await ada.start(continues=first.id, approve_plans=True)
    await second.until("plan.proposed")
    assert (await ada.delete(path)).status_code == 409
    await second.cancel()
    assert [(await ada.delete(path)).status_code for _ in range(2)] == [204, 404]
    assert await ada.ok("POST", "/api/threads/search") == []
    assert [database.count(table) for table in ("runs", "run_events", "questions", "messages", "turns")] == [0] * 5


async def test_requests_that_race_with_one_key_give_the_thread_one_history(ada, team, model):
    model.script(says("42"))
    asked = {"message": "Why?", "thread_ids": team.threads, "history": [{"role": "user", "content": "Earlier"}]}
    answers = await asyncio.gather(*(ada.post(RUNS, json=asked, headers={"idempotency-key": "k"}) for _ in range(10)))
    [run_id] = {answer.json()["run_id"] for answer in answers}
    await Run(ada, run_id).outcome()
    assert await team.contents(LEADER) == ["Earlier", "Why?", "42"]


async def test_a_question_whose_plan_waits_is_hidden_from_its_leaders_other_turns(ada, model):
    model.script(dispatches(writer="Refund A1"), says("Japan"), says("Refunded"), writer=says("Done"))
    waiting = await ada.start("writer", message="Pay me back", approve_plans=True)
    await waiting.until("plan.proposed")
    await (await ada.start(message="Tokyo?", continues=waiting.id)).outcome()
    assert ("Pay me back" in model.calls[1].text, "Refund A1" in str(model.calls[1].messages)) == (False, False)
    await waiting.decide()
    assert ((await waiting.outcome())["final"], "Refund A1" in str(model.calls[-1].messages)) == ("Refunded", True)


async def test_a_run_cannot_continue_one_conversation_on_the_threads_of_another(ada, model):
    model.script(every_time(says("42")))
    one, other = [await (await ada.start("writer")).outcome() for _ in range(2)]
    body = {"message": "And?", "continues": one["run_id"], "thread_ids": other["thread_ids"]}
    assert (await ada.post(RUNS, json=body)).status_code == 400
