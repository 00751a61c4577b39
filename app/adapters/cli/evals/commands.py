"""The flags of `muster eval`."""

import math
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from app.adapters.cli.options import Config, Demo
from app.adapters.stopping import run_until_stopped
from app.adapters.text import indented, one_line, printable_json
from muster.exceptions import ConfigError, DSMAError

commands = typer.Typer()

_BAD_USAGE, _GATE_FAILED = 2, 3


def _finite(number: float | None) -> float | None:
    """`nan` passes any range, and no score is under it."""
    if number is not None and not math.isfinite(number):
        raise typer.BadParameter("Give a number.")
    return number


@commands.command("eval")
def eval_(
    cases: Annotated[Path | None, typer.Argument(help="A .jsonl, .csv or .yaml file. --demo has its own.")] = None,
    contender: Annotated[
        list[str] | None,
        typer.Argument(help="Two or more, as agent=A, team=T, strategy=S or config=FILE. The first is the baseline."),
    ] = None,
    contenders: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A YAML file of contenders. They come first.")
    ] = None,
    score: Annotated[
        str | None,
        typer.Option(
            metavar="SCORER",
            help="exact, numeric, contains, schema, judge or FILE.py:FUNCTION. Default: numeric for numbers, or exact.",
        ),
    ] = None,
    tolerance: Annotated[
        float | None, typer.Option(min=0, callback=_finite, metavar="X", help="How far off a number may be.")
    ] = None,
    schema: Annotated[Path | None, typer.Option(metavar="FILE", help="Score by this JSON Schema.")] = None,
    rubric: Annotated[Path | None, typer.Option(metavar="FILE", help="Have a model score by this text.")] = None,
    judge_model: Annotated[
        str | None, typer.Option(metavar="MODEL", help="The model that does so. Default: the config's.")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Take only the first N cases.")] = None,
    repeats: Annotated[int, typer.Option(min=1, metavar="N", help="Runs of each case by each contender.")] = 1,
    concurrency: Annotated[int, typer.Option(min=1, max=64, metavar="N", help="Runs at once.")] = 4,
    results: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Keeps the runs. Default: ./NAME.results.jsonl, after the cases."),
    ] = None,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Do the stored runs that failed again.")] = False,
    confidence: Annotated[
        float, typer.Option(min=0.5, max=0.999, callback=_finite, metavar="X", help="The level of the intervals.")
    ] = 0.95,
    min_score: Annotated[
        float | None,
        typer.Option(
            min=0, max=1, callback=_finite, metavar="X", help="Exit with 3 if any but the baseline scores under this."
        ),
    ] = None,
    fail_if_worse: Annotated[
        bool, typer.Option("--fail-if-worse", help="Exit with 3 if any scores under the baseline, beyond noise.")
    ] = False,
    fail_unless_better: Annotated[
        bool, typer.Option("--fail-unless-better", help="Exit with 3 unless all score over the baseline, beyond noise.")
    ] = False,
    details: Annotated[bool, typer.Option("--details", help="Also show each answer that scored under 1.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON, and not as tables.")] = False,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the report as JSON.")] = None,
    chart: Annotated[Path | None, typer.Option(metavar="FILE", help="Save an SVG of score against cost.")] = None,
    config: Config = None,
    demo: Demo = False,
) -> None:
    """Compare teams, strategies, configs or single agents on your cases: score, tokens, cost and time."""
    from app.adapters.cli.evals.display import chart as draw
    from app.adapters.cli.evals.display import report_lines
    from app.adapters.cli.evals.evaluation import Scoring, load_evaluation
    from app.evals.report import Gate

    scoring = Scoring(score, tolerance, schema, rubric, judge_model)
    gate = Gate(min_score, not_worse=fail_if_worse, better=fail_unless_better)
    outputs = [path for path in (report, chart) if path]
    try:
        with redirect_stdout(sys.stderr):  # A user's scorer may print.
            evaluation = load_evaluation(
                cases, limit, contender or (), contenders, scoring, results, outputs, config, demo=demo
            )
            found = run_until_stopped(evaluation.run(repeats, concurrency, confidence, gate, retry_failed=retry_failed))
    except ConfigError as error:
        print(f"Error: {indented(str(error))}", file=sys.stderr)
        raise typer.Exit(_BAD_USAGE) from None

    in_json = printable_json(found.model_dump(mode="json"))
    print(in_json if as_json else "\n".join(report_lines(found, details=details)), flush=True)
    for path in outputs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(draw(found) if path is chart else f"{in_json}\n", encoding="utf-8")
    if demo:
        print("The demo's model is scripted, so these scores say nothing about a real one.", file=sys.stderr)
    if found.flaw:
        raise DSMAError(found.flaw)
    for failure in found.gate_failures:
        print(one_line(f"Gate failed: {failure}"), file=sys.stderr)
    if found.gate_failures:
        raise typer.Exit(_GATE_FAILED)
