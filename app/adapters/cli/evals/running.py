"""Makes each trial an ordinary run, in this process."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from app.adapters.cli.runs.files import upload
from app.adapters.cli.runs.following import NOUNS
from app.adapters.cli.runs.local import LocalGateway, local_gateway
from app.evals.cases import Case
from app.evals.contenders import Contender, digest
from app.evals.results import TrialResult
from app.runs.requests import RunRequest
from app.settings import Settings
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


@dataclass(frozen=True, slots=True)
class TrialRunner:
    """Runs trials under one config."""

    gateway: LocalGateway
    _file_ids: dict[Path, str] = field(default_factory=dict)

    async def prepare(self, contender: Contender, cases: Iterable[Case]) -> None:
        """Check a contender, and upload the files of its cases. This calls no model. Raises `ConfigError`."""
        settings, culprit = contender.settings, contender.name
        try:
            await self.gateway.check(contender.request)
            for model in contender.models if settings.upstream.kind == "embedded" and not settings.demo else ():
                model.key()
            for case in cases:
                culprit = case.where
                for path in case.files.keys() - self._file_ids.keys():
                    self._file_ids[path] = await upload(self.gateway, path)
        except DSMAError as error:
            raise ConfigError(f"{culprit}: {error}") from None

    async def run_trial(self, trial: Trial) -> TrialResult:
        case, contender = trial.case, trial.contender
        asked = {"message": case.question, "history": case.history, "files": [self._file_ids[f] for f in case.files]}
        run = await self.run(contender.request.model_copy(update=asked))
        labels = {"kind": "run", "key": trial.key, "contender": contender.name, "case": case.id, "repeat": trial.repeat}
        return TrialResult.of(run, contender.secrets, **labels)

    async def run(self, request: RunRequest) -> RunView:
        """Return the finished run. One that asks for a person is cancelled, as nobody is there."""
        run_id = (await self.gateway.start(request)).run_id
        async with aclosing(self.gateway.follow(run_id)) as events:
            async for event in events:
                if isinstance(event, RunFinished):
                    return event
                if isinstance(event, InputRequested):
                    why = {
                        "error": "needs a person",
                        "detail": f"A {NOUNS[event.kind]} of {event.agent} waited for one.",
                    }
                    return (await self.gateway.cancel(run_id)).model_copy(update=why)
        raise DSMAError("The run was deleted.")


@asynccontextmanager
async def open_runners() -> AsyncIterator[Callable[[Settings], Awaitable[TrialRunner]]]:
    """Give a function that opens one runner for each config.

    Each has a temporary database, so that the user's conversations stay as they are.
    """
    runners: dict[int, TrialRunner] = {}

    async def runner_for(settings: Settings) -> TrialRunner:
        if id(settings) not in runners:
            folder = Path(opened.enter_context(TemporaryDirectory(prefix="muster-eval-")))
            apart = settings.model_copy(update={"data_dir": folder, "database_url": None})
            runners[id(settings)] = TrialRunner(await opened.enter_async_context(local_gateway(apart)))
        return runners[id(settings)]

    async with AsyncExitStack() as opened:
        yield runner_for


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
