"""Opens everything that the settings describe, and wires it together for every adapter."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from app.agents.factory import Overrides, builder_for, open_builder
from app.agents.registry import ToolCatalog
from app.agents.resolver import AgentResolver
from app.auth.logins import LoginService
from app.auth.tokens import TokenService
from app.capacity import Capacity
from app.coordination.service import CoordinatorService, open_coordination
from app.demo import open_model_client, with_demo
from app.files import FileService
from app.heartbeat import Heartbeat
from app.retention import DataRetention
from app.runs.builder import RunBuilder
from app.runs.human_input import HumanInput
from app.runs.records import RunFinalizer
from app.runs.service import RunService
from app.runs.webhooks import Webhooks
from app.runs.worker import RunWorker
from app.settings import Settings
from app.store.database import Database, open_database
from app.store.encryption import SecretCipher
from app.teams.router import Router, TeamBuilder
from app.teams.store import TurnStore
from app.teams.threads import ThreadAccess
from app.teams.turns import TurnRunner
from app.upstream.embedded import EmbeddedUpstream
from app.upstream.protocol import Upstream
from app.workload import Workload
from muster import extras
from muster.coordinator.coordinator import AgentCoordinator
from muster.history import HistoryWriter

_REMOTE_UPSTREAMS = {"deerflow": "DeerFlowUpstream", "langgraph": "LangGraphUpstream"}
"""The class of each kind, in the package of that name."""


@dataclass(frozen=True, slots=True)
class Services:
    settings: Settings
    database: Database
    cipher: SecretCipher
    workload: Workload
    capacity: Capacity
    tokens: TokenService
    logins: LoginService
    upstream: Upstream
    runner: TurnRunner
    team_builder: TeamBuilder
    router: Router
    threads: ThreadAccess
    coordination: CoordinatorService
    runs: RunService
    human_input: HumanInput
    files: FileService
    retention: DataRetention
    tools: ToolCatalog

    def drain(self) -> None:
        """Take no more work, and stop what outlasts the grace period."""
        self.workload.drain()

    def stop(self) -> None:
        """The same, with no grace period."""
        self.workload.drain(0)


@asynccontextmanager
async def open_services(
    settings: Settings, overrides: Overrides | None = None, *, durable: bool = True, database: Database | None = None
) -> AsyncIterator[Services]:
    """Leaving this lets the work in flight finish, within its grace period.

    Only a server is `durable`: such a process takes over any run in the database that has lost its own.
    A `database` that is given stays open.
    """
    settings = with_demo(settings)
    limits = settings.limits
    async with AsyncExitStack() as opened:
        enter = opened.enter_async_context
        database = database or await enter(open_store(settings))
        builder = await enter(open_builder(settings, await enter(open_model_client(settings))))
        heartbeat = await enter(Heartbeat(database, limits.lost_after_seconds).beating())
        cipher = await SecretCipher.open(settings, database)
        agents = AgentResolver(settings, database, builder, cipher, overrides := overrides or Overrides())
        upstream = await enter(open_upstream(settings, database, agents))
        await enter(upstream.running())
        workload = Workload(limits.shutdown_grace_seconds)
        capacity = Capacity(limits, database, workload)
        coordination = await enter(
            open_coordination(settings, database, agents, capacity, workload, heartbeat, overrides)
        )
        tokens = await TokenService.open(settings, database, upstream.directory)
        logins = LoginService(settings, tokens, upstream.directory)

        turn_store = TurnStore(upstream.threads, settings.language, heartbeat.id)
        files = FileService(settings, database)
        runner = TurnRunner(limits, database, workload, heartbeat, turn_store, upstream, files)
        team_builder = TeamBuilder(settings, upstream, database, turn_store)
        router = Router(team_builder, runner, capacity, agents)
        threads = ThreadAccess(runner, capacity)
        await enter(runner.running())

        run_builder = RunBuilder(
            settings.teams,
            [each.name for each in settings.webhooks],
            agents,
            router,
            RunFinalizer(turn_store, agents, heartbeat.id if durable else None),
        )
        history = coordination.history_writer if settings.history.durable_runs else HistoryWriter()
        worker = RunWorker(
            run_builder, heartbeat, cipher, history, Webhooks(settings.webhooks, database), durable=durable
        )
        runs = RunService(limits, database, capacity, files, run_builder, worker, threads)
        retention = DataRetention(settings.retention, database, upstream.catalog, threads, runs, files)
        await enter(worker.running())
        opened.push_async_callback(workload.close)  # Before anything that the work needs is closed.
        yield Services(
            settings,
            database,
            cipher,
            workload,
            capacity,
            tokens,
            logins,
            upstream,
            runner,
            team_builder,
            router,
            threads,
            coordination,
            runs,
            HumanInput(limits, database, capacity, worker, upstream.is_embedded),
            files,
            retention,
            ToolCatalog(settings, builder.tool_servers),
        )


@asynccontextmanager
async def open_upstream(
    settings: Settings, database: Database, agents: AgentResolver | None = None
) -> AsyncIterator[Upstream]:
    """Without `agents` it can be examined, and knows no registered agent."""
    agents = agents or AgentResolver(
        settings, database, builder_for(settings), SecretCipher(""), Overrides(AgentCoordinator())
    )
    if settings.upstream.kind == "embedded":
        yield EmbeddedUpstream(settings, database, agents)
    else:
        package = await extras.load(f"app.upstream.{settings.upstream.kind}")
        client = await extras.load("app.upstream.remote.client")
        async with await client.session_for(str(settings.upstream.url)) as session:
            yield getattr(package, _REMOTE_UPSTREAMS[settings.upstream.kind])(settings, database, agents, session)


@asynccontextmanager
async def open_coordination_alone(settings: Settings) -> AsyncIterator[CoordinatorService]:
    """For a way in that needs no upstream."""
    settings = with_demo(settings)
    workload = Workload(grace_seconds=0)  # Once this is left, nobody waits for a run any more.
    async with (
        open_store(settings) as database,
        open_model_client(settings) as client,
        open_builder(settings, client) as builder,
        Heartbeat(database, settings.limits.lost_after_seconds).beating() as heartbeat,
    ):
        agents = AgentResolver(settings, database, builder, await SecretCipher.open(settings, database), Overrides())
        capacity = Capacity(settings.limits, database, workload)
        async with open_coordination(settings, database, agents, capacity, workload, heartbeat, Overrides()) as opened:
            try:
                yield opened
            finally:
                await workload.close()


@asynccontextmanager
async def open_tokens(settings: Settings) -> AsyncIterator[TokenService]:
    """For a command that needs nothing else."""
    async with open_store(settings) as database:
        yield await TokenService.open(settings, database)


def open_store(settings: Settings) -> AbstractAsyncContextManager[Database]:
    url = settings.database_url.get_secret_value() if settings.database_url else None
    return open_database(settings.data_dir, url, settings.limits.database_writers)
