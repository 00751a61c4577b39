"""Webhooks, as a receiver that checks them with `standardwebhooks` sees them."""

import asyncio
import base64
import os
from dataclasses import dataclass, field

import pytest
from aiohttp import web
from standardwebhooks import Webhook

from app.settings import load_settings
from muster.exceptions import ConfigError
from tests.support.client import RUNS, eventually
from tests.support.docs import blocks
from tests.support.scripted_model import calls, dispatches, says

SECRET = f"whsec_{base64.b64encode(b'a key of thirty-two random bytes').decode()}"


@dataclass
class Receiver:
    url: str = ""
    statuses: list = field(default_factory=list)
    """Its next answers. None stands for none at all."""
    posts: asyncio.Queue = field(default_factory=asyncio.Queue)

    @property
    def config(self):
        return {"webhooks": [{"name": "crm", "url": self.url, "secret": SECRET}]}

    async def answer(self, request):
        status = self.statuses.pop(0) if self.statuses else 204
        self.posts.put_nowait((await request.read(), dict(request.headers)))
        return web.Response(status=status or await asyncio.Future())

    async def next(self):
        """Gives (webhook-id, event)."""
        self.last = body, headers = await asyncio.wait_for(self.posts.get(), 45)
        return headers["webhook-id"], Webhook(SECRET).verify(body, headers)


@pytest.fixture
async def receiver():
    receiver, app = Receiver(), web.Application()
    app.router.add_post("/hook", receiver.answer)
    await (runner := web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    receiver.url = f"http://127.0.0.1:{runner.addresses[0][1]}/hook"
    yield receiver
    await runner.cleanup()


@pytest.mark.databases
async def test_it_hears_of_each_wait_and_of_the_end_and_is_tried_again(desk, model, receiver, database):
    ada = (await desk(config=receiver.config, webhook="crm", approve_plans=True)).client()
    model.script(dispatches(support="Look"), says("Done"), support=[calls("bank__refund", {}), says("Refunded")])
    run = await ada.start(team="desk", metadata={"order": "A1"})
    for kind, statuses in (("plan", []), ("tool", [500])):
        _, event = await receiver.next()
        about = {"kind": kind, "run_id": run.id, "metadata": {"order": "A1"}, "caller": "token:ada"}
        assert (event["type"], event["data"].items() >= about.items()) == ("input.requested", True)
        receiver.statuses = statuses
        await run.settle(event["data"], decision="approve")
    refused, repeated = await receiver.next(), await receiver.next()
    assert (refused, refused[1]["type"]) == (repeated, "run.finished")

    os.environ["WEBHOOK_SECRET"] = SECRET
    exec(blocks("docs/guides/webhooks.md", "python")[0], recipe := {})
    assert recipe["receive"](*receiver.last) == "Done"

    async def is_empty():
        return not database.count("outbox")

    await eventually(is_empty)


async def test_a_receiver_that_never_answers_holds_up_no_run_and_a_cancel_is_told_too(desk, model, receiver):
    ada = (await desk(config=receiver.config)).client()
    receiver.statuses = [None] * 3
    model.script(*[says("Done")] * 3, dispatches(writer="Draft"))
    for _ in range(3):
        assert (await (await ada.start("writer", webhook="crm")).outcome())["final"] == "Done"
    await (run := await ada.start("writer", webhook="crm", approve_plans=True)).waiting()
    await run.cancel()
    assert "cancelled" in [(await receiver.next())[1]["data"].get("status") for _ in range(5)]
    refusal = await ada.post(RUNS, json={"message": "Why?", "team": "desk", "webhook": receiver.url})
    assert (refusal.status_code, refusal.json()["error"]) == (400, "unknown webhook")


@pytest.mark.databases
@pytest.mark.parametrize("answers", [[None], [503, 503]], ids=["in flight", "between tries"])
async def test_it_is_delivered_after_a_kill_by_a_server_that_starts_no_run(configure, spawn, model, receiver, answers):
    configure(**receiver.config)
    receiver.statuses = list(answers)
    model.script(says("Done"))
    await (first := await spawn()).client().start("writer", webhook="crm")
    before = [await receiver.next() for _ in answers]
    await first.crash()
    await spawn()
    assert await receiver.next() == before[0]


def test_a_secret_that_cannot_sign_stops_start_up_and_is_not_shown(configure):
    configure(webhooks=[{"name": "crm", "url": "http://127.0.0.1:9", "secret": "hunter2-hunter2"}])
    with pytest.raises(ConfigError, match="Base64") as raised:
        load_settings()
    assert "hunter2" not in str(raised.value)
