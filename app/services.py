"""Opens everything that the settings describe, and wires it together for every adapter."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass

from app.auth.logins import Logins
from app.auth.tokens import Tokens
from app.capacity import Capacity
from app.coordination.blueprint import Blueprint
from app.coordination.service import Coordination, open_coordination
from app.demo import open_model_client, with_demo_models
from app.settings import Settings
from app.store.database import Database, open_database
from app.teams.assembly import Assembly
from app.teams.exchange import Exchanges
from app.teams.ledger import Ledger
from app.teams.notices import Notices
from app.teams.router import Router
from app.teams.runner import Runner
from app.teams.threads import ThreadAccess
from app.teams.wording import WORDING
from app.upstream.deerflow import DeerFlowUpstream
from app.upstream.embedded import EmbeddedUpstream
from app.upstream.langgraph import LangGraphUpstream
from app.upstream.protocol import Upstream
from app.upstream.remote.link import open_session
from muster.models.client import ModelClient

_REMOTE_UPSTREAMS = {"deerflow": DeerFlowUpstream, "langgraph": LangGraphUpstream}


@dataclass(frozen=True, slots=True)
class Services:
    settings: Settings
    database: Database
    tokens: Tokens
    logins: Logins
    upstream: Upstream
    runner: Runner
    assembly: Assembly
    router: Router
    threads: ThreadAccess
    coordination: Coordination

    def drain(self) -> None:
        """Take no more work, and stop what outlasts the grace period."""
        self.runner.drain()
        self.coordination.runner.drain()


@asynccontextmanager
async def open_services(settings: Settings, blueprint: Blueprint | None = None) -> AsyncIterator[Services]:
    """Leaving this lets the turns in flight finish, within their grace period."""
    settings = with_demo_models(settings)
    capacity = Capacity(settings.limits)
    async with (
        open_store(settings) as database,
        open_model_client(settings) as client,
        open_upstream(settings, database, client) as upstream,
        upstream.running(),
        open_coordination(settings, database, client, capacity, blueprint or Blueprint()) as coordination,
    ):
        tokens = await Tokens.open(settings, database, upstream.directory)
        logins = Logins(settings, tokens, upstream.directory)
        notices = Notices(WORDING[settings.language], upstream.threads)
        ledger = Ledger(upstream.threads, notices)
        runner = Runner(settings.limits, database, capacity, ledger, upstream.threads)
        exchanges = Exchanges(upstream, database, ledger)
        assembly = Assembly(settings, upstream, database, notices)
        router = Router(settings, assembly, runner, exchanges, notices)
        threads = ThreadAccess(runner, exchanges, notices)
        async with runner.running():
            yield Services(
                settings, database, tokens, logins, upstream, runner, assembly, router, threads, coordination
            )


@asynccontextmanager
async def open_upstream(
    settings: Settings, database: Database, client: ModelClient | None = None
) -> AsyncIterator[Upstream]:
    if settings.upstream.kind == "embedded":
        yield EmbeddedUpstream(settings, database, client)
    else:
        async with open_session(str(settings.upstream.url)) as session:
            yield _REMOTE_UPSTREAMS[settings.upstream.kind](settings, database, session)


@asynccontextmanager
async def open_coordination_alone(settings: Settings) -> AsyncIterator[Coordination]:
    """For a way in that needs no upstream."""
    settings = with_demo_models(settings)
    async with (
        open_store(settings) as database,
        open_model_client(settings) as client,
        open_coordination(settings, database, client, Capacity(settings.limits), Blueprint()) as coordination,
    ):
        yield coordination


@asynccontextmanager
async def open_tokens(settings: Settings) -> AsyncIterator[Tokens]:
    """For a command that needs nothing else."""
    async with open_store(settings) as database:
        yield await Tokens.open(settings, database)


def open_store(settings: Settings) -> AbstractAsyncContextManager[Database]:
    return open_database(settings.data_dir, settings.database_url.get_secret_value() if settings.database_url else None)
