"""`muster eval`: checks its flags before any model is called, and makes each trial an ordinary run in this process."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from app.adapters.cli.evals.display import Progress
from app.adapters.cli.runs.follow import NOUNS, upload
from app.adapters.cli.runs.local import LocalGateway, local_gateway
from app.evals.cases import DEMO_CASES, Case, read_cases, read_text, refuse
from app.evals.contenders import Contender, contenders_of, demo_entries, digest, parse_entry, read_entries
from app.evals.judge import Judge, judge_as_contender
from app.evals.report import EvalReport, Gate, ScoredRun, summarise
from app.evals.results import ResultsFile, TrialResult
from app.evals.scorers import Contains, Exact, Function, Numeric, Schema, Scorer, ScorerFailed, usual_scorer
from app.runs.requests import RunRequest
from app.settings import Settings, load_settings
from muster.exceptions import ConfigError, DSMAError
from muster.run.events import InputRequested, RunFinished
from muster.run.views import RunView
from muster.security import without_known_secrets
from muster.validation import without_surrogates

T = TypeVar("T")

_SCORERS = ("exact", "numeric", "contains", "schema", "judge")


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


@dataclass(frozen=True, slots=True)
class Scoring:
    """The flags that choose a scorer."""

    name: str | None
    tolerance: float | None
    schema: Path | None
    rubric: Path | None
    judge_model: str | None

    def choose(self, cases: Sequence[Case], settings: Callable[[], Settings]) -> tuple[str, Scorer | Contender]:
        """Return a scorer with its name. A judge is a contender until it has a runner."""
        flags = {
            "--rubric": ("judge", self.rubric),
            "--judge-model": ("judge", self.judge_model),
            "--schema": ("schema", self.schema),
            "--tolerance": ("numeric", self.tolerance),
        }
        implied = {flag: scorer for flag, (scorer, value) in flags.items() if value is not None}
        name = self.name or next(iter(implied.values()), None) or usual_scorer(cases)
        if stray := next((flag for flag, scorer in implied.items() if scorer != name), None):
            raise ConfigError(f"{stray} is for --score {implied[stray]}, and the scorer is {name}. Leave one out.")
        if name == "judge":
            if not (self.rubric and (rubric := read_text(self.rubric).strip())):
                raise ConfigError("The judge needs a rubric. Write one in a file, and give that with --rubric.")
            return name, judge_as_contender(settings(), rubric, self.judge_model)
        if name == "schema":
            if not self.schema:
                raise ConfigError("Give the file with the JSON Schema, as --schema FILE.")
            return name, Schema.of(read_text(self.schema), self.schema)
        if ":" in name:
            return name, Function.named(name)
        if name not in _SCORERS:
            raise ConfigError(f"Unknown scorer {name!r}. Use one of: {', '.join(_SCORERS)}, or FILE.py:FUNCTION.")
        scorer: Scorer = (
            Numeric(self.tolerance or 0) if name == "numeric" else Exact() if name == "exact" else Contains()
        )
        refuse([f"{case.where}: {fault}" for case in cases if (fault := scorer.problem_with(case))])
        return name, scorer


@dataclass(frozen=True, slots=True)
class Evaluation:
    cases: Sequence[Case]
    contenders: Sequence[Contender]
    scorer_name: str
    scorer: Scorer | Contender
    results: ResultsFile

    async def run(
        self, repeats: int, concurrency: int, confidence: float, gate: Gate, *, retry_failed: bool
    ) -> EvalReport:
        """Do the runs that the results file lacks, and score all."""
        trials = await asyncio.to_thread(plan_trials, self.cases, self.contenders, repeats)
        stored = {trial.key: self.results.latest(trial.key) for trial in trials}
        kept = {key: old for key, old in stored.items() if old and not (retry_failed and old.answer is None)}
        scored: dict[str, ScoredRun] = {}
        runners: dict[str, TrialRunner] = {}

        async def finish(trial: Trial) -> None:
            if not (result := kept.get(trial.key)):
                await self.results.add(result := await runners[trial.contender.name].run_trial(trial))
            scored[trial.key] = await _scored(trial, result, scorer)
            progress.add(scored[trial.key], is_new=trial.key not in kept)

        async with open_runners() as runner_for:
            for contender in self.contenders:
                # A contender with nothing left to run needs no key.
                if cases := [each.case for each in trials if each.contender is contender and each.key not in kept]:
                    runners[contender.name] = await runner_for(contender.settings)
                    await runners[contender.name].prepare(contender, cases)
            if isinstance(self.scorer, Contender):
                await (runner := await runner_for(self.scorer.settings)).prepare(self.scorer, ())
                scorer: Scorer = Judge(self.scorer, runner.run, self.results)
            else:
                scorer = self.scorer
            with Progress(self.contenders, len(trials), len(kept), self.results.path) as progress:
                await for_each(sorted(trials, key=lambda trial: trial.key not in kept), finish, concurrency)

        runs = [scored[trial.key] for trial in trials]
        summaries = summarise(runs, confidence)
        return EvalReport(
            scorer=self.scorer_name,
            cases=len(self.cases),
            repeats=repeats,
            confidence=confidence,
            contenders=summaries,
            judge=scorer.usage() if isinstance(scorer, Judge) else None,
            gate_failures=gate.failures(summaries),
            runs=runs,
        )


def load_evaluation(
    cases_file: Path | None,
    limit: int | None,
    written: Sequence[str],
    contenders_file: Path | None,
    scoring: Scoring,
    results: Path | None,
    outputs: Sequence[Path],
    config: Path | None,
    *,
    demo: bool,
) -> Evaluation:
    """Read all that the flags name. `outputs` are the files that will be overwritten. Raises `ConfigError`."""
    if not (cases_file := cases_file or (DEMO_CASES if demo else None)):
        raise ConfigError("Give a file of cases and two contenders, as in `muster eval cases.csv agent=a team=b`.")
    results = results or Path(f"{cases_file.stem}.results.jsonl")
    inputs = [path.resolve() for path in (cases_file, contenders_file, scoring.schema, scoring.rubric, config) if path]
    for path in (results, *outputs):
        if path.resolve() in inputs or path.is_dir():
            raise ConfigError(f"{path} is a folder, or is in use for something else. Write to another file.")
        inputs.append(path.resolve())

    settings_of = cache(lambda own: load_settings(own or config, demo=demo))
    cases = read_cases(cases_file)[:limit]
    entries = [*(read_entries(contenders_file) if contenders_file else ()), *map(parse_entry, written)]
    contenders = contenders_of(entries or (demo_entries(settings_of(None)) if demo else ()), settings_of)
    return Evaluation(cases, contenders, *scoring.choose(cases, lambda: settings_of(None)), ResultsFile(results))


async def _scored(trial: Trial, result: TrialResult, scorer: Scorer) -> ScoredRun:
    value: float | None
    try:
        value, reason = (
            (0, str(result.error)) if result.answer is None else await scorer.score(trial.case, result.answer)
        )
    except (ScorerFailed, DSMAError) as error:
        value, reason = None, str(error)
    # The names may have changed since the result was stored.
    labels = {"contender": trial.contender.name, "case": trial.case.id}
    asked = {"question": trial.case.question, "expected": trial.case.expected}
    reason = without_surrogates(without_known_secrets(reason, *trial.contender.secrets))
    return ScoredRun.model_validate(dict(result) | labels | asked | {"score": value, "reason": reason})
