"""Runs a turn on a remote server."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial

from tenacity import AsyncRetrying, retry_if_exception, stop_after_delay, wait_exponential

from app.auth.caller import Caller, Directory
from app.errors import GatewayError, UpstreamError
from app.settings import Settings
from app.store.database import Database
from app.upstream.protocol import Finding, TurnInput, TurnSink, UpstreamOutcome
from app.upstream.remote.catalog import RemoteAgent, RemoteCatalog
from app.upstream.remote.client import Refusal, Unreachable, is_transient, retry_delays
from app.upstream.remote.delivery import NoticeDelivery, messages_in
from app.upstream.remote.run import PARTING_SECONDS, RemoteRun, charges_in, outcome_of
from app.upstream.remote.server import RemoteServer, RemoteThreadState
from app.upstream.remote.threads import RemoteThreads, if_still_there
from muster.teams.messages import ThreadMessage, kind_of


class RemoteUpstream(ABC):
    """The base class of the upstreams that run turns on another server."""

    is_embedded = False
    has_sandbox = False
    """Whether its agents read and write files with tools of its own."""
    directory: Directory | None = None

    def __init__(
        self,
        settings: Settings,
        database: Database,
        catalog: RemoteCatalog,
        servers: Callable[[str | None], RemoteServer],
    ) -> None:
        """`servers` returns the server as a token's holder sees it or, given None, as the service account does."""
        self.catalog = catalog
        self.delivery = NoticeDelivery(database, servers, settings.limits)
        self.threads = RemoteThreads(database, servers, self.delivery)
        self._servers = servers
        self._models = {model.name: model for model in settings.models}

    def running(self) -> AbstractAsyncContextManager[object]:
        return self.delivery.running()

    @abstractmethod
    async def check_ready(self) -> None: ...

    @abstractmethod
    def _checkup(self) -> AsyncIterator[Finding | str]:
        """Yield the findings for `examine` and, before each call that may raise, the subject of that call."""

    async def examine(self) -> AsyncIterator[Finding]:
        subject = ""
        try:
            async for step in self._checkup():
                if isinstance(step, str):
                    subject = step
                else:
                    yield step
        except Unreachable as error:
            yield Finding("FAIL", subject, f"{error.fact}. Check that it runs, and that upstream.url is its API's.")
        except Refusal as error:
            remedy = " Check upstream.kind and upstream.url." if error.code in (404, 405) else ""
            yield Finding("FAIL", subject, f"{error}{remedy}")
        except UpstreamError as error:
            yield Finding("FAIL", subject, str(error))

    async def run_turn(self, caller: Caller, turn: TurnInput, relay: TurnSink) -> UpstreamOutcome:
        # A run needs an input, and the server stores it. So here the instruction stays in the thread, hidden.
        messages = [*turn.messages, *filter(None, [turn.instruction])]
        agent, model = await self.catalog.for_turn(caller, turn.agent, turn.model)
        server, turn = self._servers(caller.upstream_token), replace(turn, model=model, messages=messages)
        if agent.profile.write_files and not self.has_sandbox:
            relay.turn.warnings.append(f"{turn.agent} could not write files: it works on the upstream server.")
        waits = retry_delays()
        with if_still_there(turn.thread_id):
            if turn.earlier and (run_id := turn.earlier.run_id or await server.run_of(turn)):
                return await self._take_over(server, turn, relay, run_id)
            while not (outcome := await self._try(caller, server, agent, turn, relay)):  # noqa: ASYNC110
                await asyncio.sleep(next(waits))
        return outcome

    async def _try(
        self, caller: Caller, server: RemoteServer, agent: RemoteAgent, turn: TurnInput, relay: TurnSink
    ) -> UpstreamOutcome | None:
        """Try once to run the turn. Return None if the thread turns out to be busy."""
        pending_notices = await self.delivery.pending_for_turn(caller, turn.thread_id)
        # Someone may be using the thread directly, and not every server would refuse a second run.
        if not await self.delivery.is_idle(server, turn.thread_id):
            return None
        *ahead, last = *messages_in(pending_notices), *turn.messages
        try:
            # A state write keeps ids, kinds and order on every server, and a run's input does not.
            if ahead and await server.append(turn.thread_id, ahead):
                await self.delivery.mark_delivered(pending_notices)
                ahead, pending_notices = [], []
        except Refusal as refused:
            if refused.code == 409:
                return None
        before = await server.state(turn.thread_id)
        if server.awaits_answer(before):
            ahead, pending_notices = [message for message in turn.messages[:-1] if not kind_of(message)], []
        messages: Sequence[ThreadMessage] = server.missing_messages(before, [*ahead, last])
        if relay.turn.run.files.listed and messages:
            messages = await server.with_files(turn, relay.turn, messages, before)
        body = server.run_body(turn, agent, messages, before)
        body["stream_mode"] = [*server.stream_modes, *(["messages-tuple"] if turn.sends_tokens else [])]
        run = RemoteRun(server, turn, relay, before, partial(self.delivery.mark_delivered, pending_notices))
        try:
            async with self._charge_if_cancelled(run, server, turn, relay, before):
                await run.play(body | {"on_disconnect": "continue", "multitask_strategy": "reject"})
        except Refusal as refused:
            if refused.code == 409 and not run.id:
                return None
            raise
        return await self._outcome(run, server, turn, relay, before)

    async def _take_over(self, server: RemoteServer, turn: TurnInput, relay: TurnSink, run_id: str) -> UpstreamOutcome:
        before = server.up_to(await _state_with_retries(server, turn.thread_id), turn.messages[-1])
        run = RemoteRun(server, turn, relay, before, None)
        async with self._charge_if_cancelled(run, server, turn, relay, before):
            await run.take_over(run_id)
        return await self._outcome(run, server, turn, relay, before)

    async def _outcome(
        self, run: RemoteRun, server: RemoteServer, turn: TurnInput, relay: TurnSink, before: RemoteThreadState
    ) -> UpstreamOutcome:
        after = await _state_with_retries(server, turn.thread_id)
        self._charge(server.written(before, after), turn, relay)
        outcome = outcome_of(run, server, turn, before, after)
        await server.collect_files(turn, relay.turn, before, after)
        return outcome

    @asynccontextmanager
    async def _charge_if_cancelled(
        self, run: RemoteRun, server: RemoteServer, turn: TurnInput, relay: TurnSink, before: RemoteThreadState
    ) -> AsyncIterator[None]:
        """If the block is cancelled or times out, charge the turn for the model calls that it had finished."""
        try:
            yield
        except asyncio.CancelledError:
            if run.id and not relay.handed_over:
                with suppress(GatewayError, TimeoutError):
                    after = await asyncio.wait_for(server.state(turn.thread_id), PARTING_SECONDS)
                    self._charge(server.written(before, after), turn, relay)
            raise

    def _charge(self, written: Sequence[ThreadMessage], turn: TurnInput, relay: TurnSink) -> None:
        for charge in charges_in(written, turn.model, self._models):
            relay.turn.spent(charge)


async def _state_with_retries(server: RemoteServer, thread_id: str) -> RemoteThreadState:
    """Read a thread's state, retrying transient failures, because it holds an answer that has been paid for."""
    retrying = AsyncRetrying(
        retry=retry_if_exception(lambda error: isinstance(error, UpstreamError) and is_transient(error)),
        stop=stop_after_delay(server.api.connection.limits.upstream_seconds),
        wait=wait_exponential(0.05, max=1),
        reraise=True,
    )
    return await retrying(server.state, thread_id)
