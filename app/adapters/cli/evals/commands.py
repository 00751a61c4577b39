"""The flags of `muster eval`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from app.adapters.cli.options import Config, Demo
from app.adapters.stopping import run_until_stopped

commands = typer.Typer()


@commands.command("eval")
def eval_(
    cases: Annotated[Path, typer.Argument(help="JSON lines, CSV or YAML.")],
    contender: Annotated[list[str] | None, typer.Argument(help="The first is the baseline.")] = None,
    contenders: Annotated[Path | None, typer.Option(metavar="FILE", help="A YAML file of contenders.")] = None,
    score: Annotated[str, typer.Option(help="numeric.")] = "numeric",
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Take only the first N cases.")] = None,
    repeats: Annotated[int, typer.Option(min=1, metavar="N", help="Runs of each case by each contender.")] = 1,
    concurrency: Annotated[int, typer.Option(min=1, max=64, metavar="N", help="Runs at once.")] = 4,
    results: Annotated[Path | None, typer.Option(metavar="FILE", help="Where runs are kept.")] = None,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Do the failed runs again.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    config: Config = None,
    demo: Demo = False,
) -> None:
    """Compare teams, strategies, configs or single agents on your cases."""
    from app.adapters.cli.evals.running import Trial, for_each, open_gateways, plan_trials, run_trial
    from app.adapters.cli.runs.displays import print_json
    from app.adapters.cli.runs.gateway import can_specialise
    from app.evals.cases import read_cases, refuse
    from app.evals.contenders import contenders_of, parse_entry, read_entries
    from app.evals.report import Report, ScoredRun, summarise
    from app.evals.results import ResultsFile
    from app.evals.scorers import Numeric, Score
    from app.settings import load_settings

    entries = [*(read_entries(contenders) if contenders else ()), *map(parse_entry, contender or ())]
    if len(entries) < 2 or score != "numeric":
        raise typer.BadParameter("Give two or more contenders, and --score numeric.")
    field = contenders_of(entries, lambda own: load_settings(own or config, demo=demo), can_specialise)
    chosen, scorer = read_cases(cases)[:limit], Numeric(0)
    refuse([f"{case.where}: {fault}" for case in chosen if (fault := scorer.fault_in(case))])
    kept = ResultsFile(results or Path(f"{cases.stem}.results.jsonl"))
    trials = plan_trials(chosen, field, repeats)
    todo = [t for t in trials if not (old := kept.latest(t.key)) or (retry_failed and old.answer is None)]

    async def evaluate() -> list[ScoredRun]:
        async with open_gateways(field) as gateways:

            async def run(trial: Trial) -> None:
                await kept.add(result := await run_trial(gateways[trial.contender.name], trial))
                print(f"{result.contender}, case {result.case}: {result.error or 'answered'}", file=sys.stderr)

            await for_each(todo, run, concurrency)
        runs = []
        for trial in trials:
            result, case = kept.all(trial.key)[-1], trial.case
            value, reason = (
                Score(0, str(result.error)) if result.answer is None else await scorer.score(case, result.answer)
            )
            labels = {"contender": trial.contender.name, "case": case.id, "question": case.question}
            runs.append(
                ScoredRun.model_validate(
                    dict(result) | labels | {"expected": case.expected, "score": value, "reason": reason}
                )
            )
        return runs

    runs = run_until_stopped(evaluate())
    report = Report(
        scorer=score,
        cases=len(chosen),
        repeats=repeats,
        confidence=0.95,
        contenders=summarise(runs, 0.95),
        judge=None,
        gate_failures=[],
        runs=runs,
    )
    if as_json:
        print_json(report)
        return
    for each in report.contenders:
        print(
            f"{each.name:30} {each.score}  failed={each.failed} tokens={each.tokens:.0f} seconds={each.seconds:.1f}  {each.difference.get('score', 'baseline')}"
        )
