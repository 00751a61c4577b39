"""A2A both ways, with `a2a-sdk`."""

import asyncio
import sys
import uuid

import httpx
import pytest
from a2a import types as a2a
from a2a.client import A2ACardResolver, A2AClientError, ClientConfig, ClientFactory
from a2a.types import TaskState
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict, ParseDict

from tests.support.a2a_agent import outside_agent
from tests.support.bank import ledger
from tests.support.processes import run
from tests.support.scripted_model import calls, dispatches, refuses, says
from tests.support.tools import uses

WORKING, COMPLETED = TaskState.TASK_STATE_WORKING, TaskState.TASK_STATE_COMPLETED
versions = pytest.mark.parametrize("version", ["1.0", "0.3"])


@pytest.fixture
def sdk(stack):
    async def client_of(gateway, name="ada", version="1.0", **config):
        http = httpx.AsyncClient(headers={"authorization": f"Bearer token-{name}"}, timeout=30, verify=False)
        card = await A2ACardResolver(await stack.enter_async_context(http), f"{gateway.url}/a2a/desk").get_agent_card()
        del card.supported_interfaces[version == "1.0"]
        return ClientFactory(ClientConfig(httpx_client=http, **config)).create(card)

    return client_of


async def send(client, *parts, message_id=None, **place):
    parts = [a2a.Part(text=part) if isinstance(part, str) else part for part in parts]
    message = a2a.Message(message_id=message_id or str(uuid.uuid4()), role=a2a.Role.ROLE_USER, parts=parts, **place)
    return [update async for update in client.send_message(a2a.SendMessageRequest(message=message))]


@versions
async def test_a_task_streams_waits_for_an_approval_and_is_continued(desk, model, sdk, version):
    client = await sdk(await desk(), version=version)
    model.script(dispatches(support="Look"), says("Done"), says("Welcome"))
    model.script(support=[calls("bank__refund", {"amount": 9}), says("Refunded")])
    first, *working, waiting = await send(client, "Refund A1")
    assert [each.status_update.status.message.parts[0].text for each in working][1] == "[support] Look"
    status = waiting.status_update.status
    assert (status.state, "bank__refund" in status.message.parts[0].text) == (TaskState.TASK_STATE_INPUT_REQUIRED, True)
    assert ledger() == []

    *_, answer, last = await send(client, "Yes", task_id=first.task.id)
    assert (answer.artifact_update.artifact.parts[0].text, last.status_update.status.state) == ("Done", COMPLETED)
    assert len(ledger("refund")) == 1
    with pytest.raises((errors.UnsupportedOperationError, A2AClientError)):
        await send(client, "Yes", task_id=first.task.id)
    await send(client, "Thanks", context_id=first.task.context_id)
    assert "Refund A1" in model.calls[-1].text


@pytest.mark.databases
async def test_files_go_both_ways_and_tasks_and_contexts_are_their_callers(start, model, sdk):
    agents = [{"name": "writer", "kind": "model", "system_prompt": "I am writer.", "write_files": True}]
    gateway = await start(agents=agents, teams=[{"name": "desk", "agent_names": ["writer"]}])
    ada, bob = await sdk(gateway, streaming=False), await sdk(gateway, "bob", streaming=False)
    model.script(dispatches(writer="Draft"), says("Attached"), says("Nothing"))
    model.script(writer=[uses(write_file={"name": "a.md", "content": "# Dear"}), says("Written")])
    parts = ("Secret?", a2a.Part(raw=b"item,price\nbread,3\n", filename="p.csv"))
    [done], [again] = [await send(ada, *parts, context_id="mine", message_id="1") for _ in range(2)]
    answer, file = (artifact.parts[0] for artifact in done.task.artifacts)
    assert (answer.text, file.raw, done.task.context_id, again.task.id) == ("Attached", b"# Dear", "mine", done.task.id)
    assert "bread" in model.calls[0].text

    assert (await bob.list_tasks(a2a.ListTasksRequest())).total_size == 0
    listed = await ada.list_tasks(a2a.ListTasksRequest(context_id="mine", status=COMPLETED))
    assert ([task.id for task in listed.tasks], listed.total_size) == ([done.task.id], 1)
    with pytest.raises(errors.TaskNotFoundError):
        await bob.get_task(a2a.GetTaskRequest(id=done.task.id))
    await send(bob, "What did I say?", context_id="mine")
    assert "Secret?" not in model.calls[-1].text
    with pytest.raises(errors.InvalidParamsError, match="only addresses"):
        await send(ada, a2a.Part(url=f"{model.url}/p.csv"))


@versions
async def test_a_task_is_subscribed_to_cancelled_or_fails(desk, model, sdk, version):
    gateway, go = await desk(), asyncio.Event()
    polling, client = await sdk(gateway, streaming=False, polling=True), await sdk(gateway, version=version)
    model.script(says("Late", after=go), says("Never", after=asyncio.Event()), refuses(400))
    [begun] = await send(polling, "Why?")
    heard = []
    async for update in client.subscribe(a2a.SubscribeToTaskRequest(id=begun.task.id)):
        heard.append(update)
        go.set()
    assert (heard[0].task.status.state, heard[-1].status_update.status.state) == (WORKING, COMPLETED)

    [begun] = await send(polling, "Why?")
    await model.called("leader", 2)
    cancel = a2a.CancelTaskRequest(id=begun.task.id)
    assert (await client.cancel_task(cancel)).status.state == TaskState.TASK_STATE_CANCELED
    with pytest.raises(errors.TaskNotCancelableError):
        await client.cancel_task(cancel)

    updates = await send(client, "Why?")
    assert updates[-1].status_update.status.state == TaskState.TASK_STATE_FAILED
    assert not any(each.HasField("artifact_update") for each in updates)


async def test_a_decision_as_data_and_none_from_a_role_that_is_too_low(desk, model, sdk):
    gateway = await desk(bank={"approver_role": "operator"}, approve_plans=True)
    client = await sdk(gateway, streaming=False)
    model.script(dispatches(writer="Draft"), support=calls("bank__refund", {}))
    [begun] = await send(client, "Refund A1")
    [entry] = MessageToDict(begun.task.status.message.parts[1].data)["pending"]
    decision = {"id": entry["id"], "decision": "approve", "dispatches": [["support", "Look"]]}
    await send(client, ParseDict({"data": decision}, a2a.Part()), task_id=begun.task.id)
    with pytest.raises(errors.InvalidRequestError, match="needs the role operator"):
        await send(client, "yes", task_id=begun.task.id)
    message = {"messageId": "2", "role": "user", "taskId": begun.task.id, "parts": [{"kind": "text", "text": "yes"}]}
    in_old_stream = {"jsonrpc": "2.0", "id": 1, "method": "message/stream", "params": {"message": message}}
    assert (await gateway.client().post("/a2a/desk", json=in_old_stream)).status_code == 403
    assert ledger() == []


async def test_without_the_extra_it_says_how_to_install_it_and_no_sdk_is_loaded_unasked(configure, spawn):
    configure(teams=[{"name": "desk", "agent_names": ["writer"]}])
    script = "import sys; sys.modules['a2a'] = None; from app.adapters.cli import main; main()"
    answer = await (await spawn(command=(sys.executable, "-c", script, "serve"))).client().post("/a2a/desk", json={})
    assert (answer.status_code, "pip install '.[a2a]'" in answer.json()["error"]["message"]) == (503, True)
    loaded = "import sys, app.adapters.http.application; print({'a2a', 'ag_ui', 'openai'} & {*sys.modules})"
    assert (await run(sys.executable, "-c", loaded)).stdout == "set()\n"


# An outside agent as a specialist.


async def ask_lawyer(start, model, agent, own=None, **fields):
    ada = (await start(agents=[agent.entry | (own or {})])).client()
    model.script(dispatches(lawyer="Check it"), says("Done"))
    files = [await ada.upload("deal.txt", "Pay 5M")]
    return await ada.start("lawyer", message="Is the deal sound?", files=files, **fields)


async def reviews(task, text):
    await task.add_artifact([a2a.Part(text="It is ")], "review", last_chunk=False)
    await task.add_artifact([a2a.Part(text="sound.")], "review", append=True, last_chunk=True)
    await task.add_artifact([a2a.Part(raw=b"Notes", filename="notes.txt"), a2a.Part(url="http://127.0.0.1:9/more.txt")])
    await task.complete()


@pytest.mark.parametrize("served", [{}, {"version": "0.3"}, {"streaming": False}], ids=str)
async def test_a_team_calls_an_outside_agent(start, model, served):
    async with outside_agent(reviews, **served) as agent:
        run = await ask_lawyer(start, model, agent)
        done = await run.outcome()
    text, file = agent.heard[0].parts
    assert ("Is the deal sound?" in text.text, text.text.endswith("Check it"), file.raw) == (True, True, b"Pay 5M")
    assert agent.headers[0]["authorization"] == "Bearer lawyers-secret"
    assert model.calls[-1].results == ["It is sound."]
    assert [await run.client.download(each) for each in done["artifacts"]] == [b"Notes"]
    assert ["given by a URL" in warning for warning in done["warnings"]] == [True]


async def asks(task, text):
    if text != "Swiss":
        return await task.requires_input(task.new_agent_message([a2a.Part(text="Under which law?")]))
    return await task.complete(task.new_agent_message([a2a.Part(text="Sound in Swiss law")]))


@pytest.mark.parametrize("streaming", [True, False])
async def test_its_question_reaches_the_user(start, model, streaming):
    async with outside_agent(asks, streaming=streaming) as agent:
        run = await ask_lawyer(start, model, agent, {"send_context": False}, ask_user=True)
        [entry] = await run.waiting()
        await run.settle(entry, answer="Swiss")
        await run.outcome()
    assert (entry["question"], model.calls[-1].results) == ("Under which law?", ["Sound in Swiss law"])
    assert [[part.text for part in message.parts] for message in agent.heard] == [["Your task:\nCheck it"], ["Swiss"]]


async def fails(task, text):
    await task.add_artifact([a2a.Part(text="Half")])
    await task.failed(task.new_agent_message([a2a.Part(text="No access with lawyers-secret")]))


async def floods(task, text):
    for _ in range(40):
        await task.add_artifact([a2a.Part(text="x" * 2**20)])
    await task.complete()


@pytest.mark.parametrize(
    ("work", "served", "said"),
    [
        (fails, {}, "state failed. No access with ***"),
        (asks, {}, "Under which law?"),
        (floods, {}, "sent more than"),
        (lambda task, _: task.complete(), {}, "empty answer"),
        (reviews, {"points_to": "http://127.0.0.1:9"}, "points to http://127.0.0.1:9"),
    ],
)
async def test_what_is_no_answer_fails_its_turn_with_the_reason(start, model, work, served, said):
    async with outside_agent(work, **served) as agent:
        turn = (await (await ask_lawyer(start, model, agent)).outcome())["turns"][1]
    assert (turn["status"], said in turn["detail"]) == ("failed", True), turn["detail"]


async def test_a_cancel_reaches_it(start, model):
    async def stalls(task, text):
        await task.add_artifact([a2a.Part(text="Thinking")])
        await asyncio.Event().wait()

    async with outside_agent(stalls) as agent:
        model.script(dispatches(lawyer="Check it"))
        run = await (await start(agents=[agent.entry])).client().start("lawyer")
        await run.until("turn.delta", agent="lawyer")
        await run.cancel()
        await asyncio.wait_for(agent.cancelled.wait(), 30)


async def test_after_a_crash_the_same_task_is_followed(configure, spawn, model):
    go = asyncio.Event()

    async def slowly(task, text):
        await task.add_artifact([a2a.Part(text="It is ")], "review")
        await go.wait()
        await task.add_artifact([a2a.Part(text="sound.")], "review", append=True)
        await task.complete()

    async with outside_agent(slowly) as agent:
        configure(agents=[agent.entry])
        model.script(dispatches(lawyer="Check it"), says("Done"))
        run = await (first := await spawn()).client().start("lawyer")
        await run.until("turn.delta", agent="lawyer")
        await first.crash()
        run.client = (await spawn()).client()
        await run.until("turn.started", agent="lawyer", attempt=2)
        go.set()
        await run.outcome()
    assert (len(agent.heard), model.calls[-1].results) == (1, ["It is sound."])
