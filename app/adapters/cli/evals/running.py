"""Does the runs that the results file lacks, each as an ordinary run."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from app.adapters.cli.runs.files import upload
from app.adapters.cli.runs.following import NOUNS
from app.adapters.cli.runs.gateway import Gateway
from app.adapters.cli.runs.local import local_gateway
from app.evals.cases import Case
from app.evals.contenders import Contender, digest
from app.evals.results import Result
from app.runs.requests import RunRequest
from muster.exceptions import ConfigError, DSMAError
from muster.run.events import InputRequested, RunFinished
from muster.run.views import RunView

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Trial:
    """One run of one case by one contender."""

    key: str
    contender: Contender
    case: Case
    repeat: int


def plan_trials(cases: Sequence[Case], contenders: Sequence[Contender], repeats: int) -> list[Trial]:
    """Go case by case, so that the contenders meet the same load, and a stopped evaluation has whole pairs."""
    fingerprints = [contender.fingerprint() for contender in contenders]
    trials = []
    seen: Counter[str] = Counter()
    for case in cases:
        files = [[path.name, content] for path, content in case.files.items()]
        asked = digest(case.question, [said.model_dump() for said in case.history], files)
        for repeat in range(1, repeats + 1):
            for contender, fingerprint in zip(contenders, fingerprints, strict=True):
                # Equal cases and equal contenders each get a run of their own.
                seen[same := digest(asked, fingerprint, repeat)] += 1
                trials.append(Trial(digest(same, seen[same]), contender, case, repeat))
    return trials


@asynccontextmanager
async def open_gateways(contenders: Iterable[Contender]) -> AsyncIterator[dict[str, Gateway]]:
    """Give each contender's gateway by its name, once all are checked. Raises `ConfigError`.

    Each config gets a temporary database, so that the user's conversations stay as they are.
    """
    async with AsyncExitStack() as opened:
        of_config, gateways = {}, dict[str, Gateway]()
        for contender in contenders:
            settings = contender.settings
            if id(settings) not in of_config:
                folder = Path(opened.enter_context(TemporaryDirectory(prefix="muster-eval-")))
                apart = settings.model_copy(update={"data_dir": folder, "database_url": None})
                of_config[id(settings)] = await opened.enter_async_context(local_gateway(apart))
            gateways[contender.name] = of_config[id(settings)]
            try:
                await of_config[id(settings)].check(contender.request)
                for model in contender.models if settings.upstream.kind == "embedded" and not settings.demo else ():
                    model.key()
            except DSMAError as error:
                raise ConfigError(f"{contender.name}: {error}") from None
        yield gateways


async def run_trial(gateway: Gateway, trial: Trial) -> Result:
    case, labels = trial.case, {"kind": "run", "key": trial.key, "contender": trial.contender.name}
    try:
        files = [await upload(gateway, path) for path in case.files]
    except DSMAError as error:
        raise ConfigError(f"{case.where}: {error}") from None
    asked = {"message": case.question, "history": case.history, "files": files}
    run = await run_unattended(gateway, trial.contender.request.model_copy(update=asked))
    return Result.of(run, **labels, case=case.id, repeat=trial.repeat)


async def run_unattended(gateway: Gateway, request: RunRequest) -> RunView:
    """Return the finished run. One that asks for a person is cancelled, as nobody is there."""
    run_id = (await gateway.start(request)).run_id
    async with aclosing(gateway.follow(run_id)) as events:
        async for event in events:
            if isinstance(event, RunFinished):
                return event
            if isinstance(event, InputRequested):
                detail = f"Nobody is there to decide the {NOUNS[event.kind]} of {event.agent}."
                return (await gateway.cancel(run_id)).model_copy(update={"error": "needs a person", "detail": detail})
    raise DSMAError("The run was deleted.")


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[None]], at_once: int) -> None:
    """Start the items in order. The first error stops the rest, and is raised."""
    waiting = iter(items)

    async def worker() -> None:
        for item in waiting:
            await work(item)

    try:
        async with asyncio.TaskGroup() as workers:
            for _ in range(at_once):
                workers.create_task(worker())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
