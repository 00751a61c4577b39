"""Opens everything that the settings describe, and wires it together for every adapter."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from app.auth.logins import Logins
from app.auth.tokens import Tokens
from app.building import builder_for, open_builder
from app.capacity import Capacity
from app.coordination.blueprint import Blueprint
from app.coordination.executions import CallRules
from app.coordination.service import Coordination, open_coordination
from app.demo import open_model_client, with_demo_models
from app.runs.coordinated.strategy import Coordinated
from app.runs.leader.strategy import Leader
from app.runs.legs import Legs
from app.runs.service import Runs
from app.runs.strategies import Strategies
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
from app.tools import ToolCatalog
from app.upkeep import Upkeep
from app.upstream.deerflow import DeerFlowUpstream
from app.upstream.embedded import EmbeddedUpstream
from app.upstream.langgraph import LangGraphUpstream
from app.upstream.protocol import Upstream
from app.upstream.remote.link import session_for
from app.workload import Workload
from muster.agents.builder import Builder

_REMOTE_UPSTREAMS = {"deerflow": DeerFlowUpstream, "langgraph": LangGraphUpstream}


@dataclass(frozen=True, slots=True)
class Services:
    settings: Settings
    database: Database
    workload: Workload
    capacity: Capacity
    tokens: Tokens
    logins: Logins
    upstream: Upstream
    runner: Runner
    assembly: Assembly
    router: Router
    threads: ThreadAccess
    coordination: Coordination
    runs: Runs
    upkeep: Upkeep
    tools: ToolCatalog

    def drain(self) -> None:
        """Take no more work, and stop what outlasts the grace period."""
        self.workload.drain()

    def stop(self) -> None:
        """The same, with no grace period."""
        self.workload.drain(0)


@asynccontextmanager
async def open_services(
    settings: Settings, blueprint: Blueprint | None = None, *, durable: bool = True
) -> AsyncIterator[Services]:
    """Leaving this lets the work in flight finish, within its grace period.

    Only a server is `durable`: such a process takes over any run in the database that has lost its own.
    """
    settings = with_demo_models(settings)
    limits = settings.limits
    async with AsyncExitStack() as opened:
        enter = opened.enter_async_context
        database = await enter(open_store(settings))
        builder = await enter(open_builder(settings, await enter(open_model_client(settings))))
        upstream = await enter(open_upstream(settings, database, builder))
        await enter(upstream.running())
        workload = Workload(limits.shutdown_grace_seconds)
        capacity = Capacity(limits, database, workload)
        coordination = await enter(
            open_coordination(settings, database, builder, capacity, workload, blueprint or Blueprint())
        )
        tokens = await Tokens.open(settings, database, upstream.directory)
        logins = Logins(settings, tokens, upstream.directory)

        notices = Notices(WORDING[settings.language], upstream.threads)
        ledger = Ledger(upstream.threads, notices)
        runner = Runner(limits, database, capacity, workload, ledger, upstream.threads)
        exchanges = Exchanges(upstream, database, ledger)
        assembly = Assembly(settings, upstream, database, notices)
        router = Router(settings, assembly, runner, exchanges, notices)
        threads = ThreadAccess(runner, exchanges, notices)
        await enter(runner.running())

        created = upstream.catalog if isinstance(upstream, EmbeddedUpstream) else None
        leader = Leader(database, upstream, assembly, router, runner, threads)
        coordinated = Coordinated(coordination, CallRules(limits, capacity), assembly, builder, created)
        strategies = Strategies(limits, settings.teams, leader, coordinated)
        legs = Legs(limits, database, capacity, workload, coordination.sealer, strategies.play, durable=durable)
        runs = Runs(limits, database, capacity, coordination.sealer, strategies, legs, threads)
        upkeep = Upkeep(settings.retention, database, upstream.catalog, threads, runs)
        await enter(legs.running())
        opened.push_async_callback(workload.close)  # Before anything that the work needs is closed.
        yield Services(
            settings,
            database,
            workload,
            capacity,
            tokens,
            logins,
            upstream,
            runner,
            assembly,
            router,
            threads,
            coordination,
            runs,
            upkeep,
            ToolCatalog(settings, builder.tool_servers),
        )


@asynccontextmanager
async def open_upstream(
    settings: Settings, database: Database, builder: Builder | None = None
) -> AsyncIterator[Upstream]:
    if settings.upstream.kind == "embedded":
        yield EmbeddedUpstream(settings, database, builder or builder_for(settings))
    else:
        async with await session_for(str(settings.upstream.url)) as session:
            yield _REMOTE_UPSTREAMS[settings.upstream.kind](settings, database, session)


@asynccontextmanager
async def open_coordination_alone(settings: Settings) -> AsyncIterator[Coordination]:
    """For a way in that needs no upstream."""
    settings = with_demo_models(settings)
    workload = Workload(grace_seconds=0)  # Once this is left, nobody waits for a run any more.
    async with (
        open_store(settings) as database,
        open_model_client(settings) as client,
        open_builder(settings, client) as builder,
    ):
        capacity = Capacity(settings.limits, database, workload)
        async with open_coordination(settings, database, builder, capacity, workload, Blueprint()) as opened:
            try:
                yield opened
            finally:
                await workload.close()


@asynccontextmanager
async def open_tokens(settings: Settings) -> AsyncIterator[Tokens]:
    """For a command that needs nothing else."""
    async with open_store(settings) as database:
        yield await Tokens.open(settings, database)


def open_store(settings: Settings) -> AbstractAsyncContextManager[Database]:
    return open_database(settings.data_dir, settings.database_url.get_secret_value() if settings.database_url else None)
