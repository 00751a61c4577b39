"""`muster.Client`, blocking and async."""

import asyncio

import pytest

from app.runs.requests import PendingDecision, RunRequest
from muster import Client, ServerError
from muster.client import DecisionFields, RunFields
from tests.support.scripted_model import dispatches, refuses, says
from tests.support.tools import results_in, uses

LOCATE = {"name": "locate", "description": "Where the user is."}


def test_its_typed_fields_are_the_servers():
    assert RunFields.__optional_keys__ == RunRequest.model_fields.keys() - {"message"}
    assert DecisionFields.__optional_keys__ == PendingDecision.model_fields.keys() - {"round"}


async def test_a_blocking_program_uploads_decides_retries_and_downloads(gateway, model, home):
    model.script(uses(locate={}), refuses(400), says("In Lisbon"))
    (home / "a.txt").write_text("Bread")

    def program():
        with Client(gateway.url, "token-ada") as client:
            file = client.upload(home / "a.txt")
            run_id = client.start("Where?", agent_names=["writer"], files=[file.id], client_tools=[LOCATE]).run_id
            for event in client.follow(run_id):
                if event.type == "input.requested":
                    assert [entry.id for entry in client.pending().pending] == [event.id]
                    client.decide(run_id, event.id, result={"city": "Lisbon"})
            done = client.outcome(client.retry(run_id).run_id)
            return event.status, done.final, client.download(file.id), len(client.runs().runs)

    assert await asyncio.to_thread(program) == ("failed", "In Lisbon", b"Bread", 2)
    assert results_in(model.calls[-1]) == ['{"city": "Lisbon"}']


async def test_following_goes_on_through_a_crash_with_each_event_once(configure, spawn, model):
    configure()
    model.script(dispatches(writer="Draft"), says("Done"), writer=[says("Lost", after=asyncio.Event()), says("Text")])
    first = await spawn()
    async with Client(first.url, "token-ada") as client:
        run_id, heard = (await client.astart("Why?", agent_names=["writer"])).run_id, []
        async for event in client.afollow(run_id):
            heard.append(event)
            if event.type == "turn.delta" and event.text == "Lo":
                await first.crash()
                await spawn("--port", str(client.url.port))
        assert heard[-1].final == "Done"
        assert [event async for event in client.afollow(run_id)] == heard
        assert [event async for event in client.afollow(run_id, after=len(heard))] == []


async def test_it_steers_and_cancels_and_a_refusal_has_its_status(gateway, model):
    model.script(says("Never", after=asyncio.Event()))
    async with Client(gateway.url, "token-ada") as client, Client(gateway.url, "wrong") as stranger:
        run_id = (await client.astart("Why?", agent_names=["writer"])).run_id
        await model.called("leader")
        await client.asteer(run_id, "Be brief")
        assert [each.message for each in (await client.acancel(run_id)).messages] == ["Be brief"]
        refused = [(client.asteer(run_id, "Hi"), 409), (stranger.aget(run_id), 401)]
        for call, status in [*refused, *((client.aget(odd), 404) for odd in ("..", "../../files", "?x", ""))]:
            with pytest.raises(ServerError) as raised:
                await call
            assert raised.value.status == status
