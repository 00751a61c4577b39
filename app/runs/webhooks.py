"""Posts a run's end, and what it waits for, to its webhook. They are signed by the Standard Webhooks rules."""

import asyncio
import base64
import hmac
import logging
import random
import time
from collections.abc import Sequence

from app.runs import records
from app.settings.schema import Webhook, signing_key
from app.store import journal, outbox, runs
from app.store.connection import Connection
from app.store.database import Database
from app.store.outbox import Delivery
from muster.models.client import shared_client
from muster.models.http import NetworkError
from muster.run.events import InputRequested, RunFinished
from muster.validation import as_json

logger = logging.getLogger(__name__)

_PAUSES = (1, 5, 30, 120, 600, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600, 24 * 3600)
"""Seconds before each further try: about two days in all."""
_MAX_POST_SECONDS = 15
_GONE = 410


class Webhooks:
    def __init__(self, configs: Sequence[Webhook], database: Database) -> None:
        self.by_name = {each.name: each for each in configs}
        self._database = database

    async def deliver(self, run_id: str, entry_id: str, tries: int) -> Delivery | None:
        """Make the try that follows `tries` failed ones, unless it has been made. Return the next, if one is due."""
        if not (found := await self._database.read(_message, run_id, entry_id, tries)):
            return None
        delivery, body = found
        webhook = self.by_name.get(delivery.webhook)
        outcome = await _post(webhook, f"{run_id}-{entry_id or 'finished'}", body) if webhook else _GONE
        if isinstance(outcome, int) and 200 <= outcome < 300:
            await self._database.write_on([run_id], outbox.remove, delivery)
            return None
        cause = outcome if isinstance(outcome, str) else f"HTTP {outcome}" if webhook else "it has left the config"
        if outcome == _GONE or tries >= len(_PAUSES):
            logger.error("Webhook %r will not get an event of run %s: %s", delivery.webhook, run_id, cause)
            await self._database.write_on([run_id], outbox.remove, delivery)
            return None
        logger.warning("Webhook %r has not got an event of run %s yet: %s", delivery.webhook, run_id, cause)
        later = delivery._replace(tries=tries + 1, due_at=time.time() + _PAUSES[tries] * random.uniform(0.8, 1.2))
        await self._database.write_on([run_id], outbox.postpone, later)
        return later


def _message(db: Connection, run_id: str, entry_id: str, tries: int) -> tuple[Delivery, bytes] | None:
    delivery, row = outbox.find(db, run_id, entry_id, tries), runs.find(db, run_id)
    if not (delivery and row):
        return None
    event: InputRequested | RunFinished
    if entry_id:
        state = records.read_state(db, row)
        plans = (InputRequested(**vars(state.plan_entry(n)), at=plan.at) for n, plan in state.plans.items())
        event = state.requests.get(entry_id) or next(each for each in plans if each.id == entry_id)
        about = {"conversation_id": row.conversation_id, "metadata": state.started.metadata}
    else:
        event, about = RunFinished.model_validate_json(journal.event(db, run_id, row.last_event)), {}
    data = event.model_dump(mode="json") | about | {"run_id": run_id, "caller": row.owner}
    return delivery, as_json({"type": data.pop("type"), "timestamp": data.pop("at"), "data": data})


async def _post(webhook: Webhook, message_id: str, body: bytes) -> int | str:
    """Return the status, or why there is none. That never names the URL, which may hold a secret."""
    timestamp = str(int(time.time()))
    signature = hmac.digest(signing_key(webhook.secret), f"{message_id}.{timestamp}.".encode() + body, "sha256")
    headers = {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    try:
        http = (await shared_client()).http
        async with asyncio.timeout(_MAX_POST_SECONDS), http.request("POST", str(webhook.url), headers, body) as answer:
            return answer.status
    except (NetworkError, TimeoutError) as error:
        return type(error).__name__
