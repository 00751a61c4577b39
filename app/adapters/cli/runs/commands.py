"""The flags of `muster ask` and `muster runs`."""

import json
import os
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from app.adapters.cli.options import Config, DataDir, Demo
from app.adapters.stopping import run_until_stopped
from muster.exceptions import DSMAError

if TYPE_CHECKING:
    from app.adapters.cli.runs.gateway import Gateway
    from app.adapters.cli.runs.remote import RemoteGateway

commands = typer.Typer()
group = typer.Typer(
    no_args_is_help=True, help="Look after your runs on a server: follow, decide, steer, retry or cancel them."
)

_LOCAL_SERVER = "http://127.0.0.1:8000"


def _as_stored(run_id: str) -> str:
    import uuid

    try:
        return str(uuid.UUID(run_id.strip()))
    except ValueError:
        raise DSMAError(f"{run_id!r} is not the id of a run. `muster runs list` shows them.") from None


RunId = Annotated[str, typer.Argument(help="As `muster runs list` shows it.", callback=_as_stored)]
Server = Annotated[str, typer.Option(envvar="MUSTER_URL", help="The server.")]
Token = Annotated[str | None, typer.Option(envvar="MUSTER_TOKEN", help="The bearer token for --url.")]
OfDemo = Annotated[bool, typer.Option("--demo", help="Look for the admin token in the demo's data folder.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print only the result, as one JSON object.")]
Approve = Annotated[bool, typer.Option("--approve", help="Show each plan, and take yes, no or feedback.")]
OutputDir = Annotated[
    Path | None, typer.Option(file_okay=False, metavar="DIR", help="Save the files that the team writes here.")
]
MaxCalls = Annotated[int | None, typer.Option(min=1, metavar="N", help="Budget: turns of agents.")]
MaxTokens = Annotated[int | None, typer.Option(min=1, metavar="N", help="Budget: tokens.")]
MaxCost = Annotated[float | None, typer.Option(min=0, metavar="X", help="Budget: cost, by the models' prices.")]
MaxSeconds = Annotated[float | None, typer.Option(min=0, metavar="X", help="Budget: time.")]


@commands.command()
def ask(
    question: Annotated[str, typer.Argument(help="What to ask the team.")],
    agents: Annotated[str, typer.Option(metavar="A,B", help="The specialists. Default: all.")] = "",
    team: Annotated[str | None, typer.Option(help="One of the config's teams. Other flags beat its options.")] = None,
    strategy: Annotated[str | None, typer.Option(help="leader (the default), or one of the coordinator's.")] = None,
    model: Annotated[str | None, typer.Option(help="The model for every agent. Default: each one's own.")] = None,
    file: Annotated[
        list[Path] | None,
        typer.Option(
            "--file", "-f", exists=True, dir_okay=False, help="A file for the team to read. Repeat it for more."
        ),
    ] = None,
    output_dir: OutputDir = None,
    schema: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, metavar="FILE", help="A file with the JSON Schema of the answer."),
    ] = None,
    approve: Approve = False,
    ask_user: Annotated[bool, typer.Option("--ask-user", help="Let agents ask you questions.")] = False,
    continue_: Annotated[bool, typer.Option("--continue", "-c", help="Go on with the latest conversation.")] = False,
    continue_from: Annotated[str | None, typer.Option(metavar="RUN_ID", help="Go on with that run's.")] = None,
    max_rounds: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="How many plans there may be. Default: 8.")
    ] = None,
    max_calls: MaxCalls = None,
    max_tokens: MaxTokens = None,
    max_cost: MaxCost = None,
    max_seconds: MaxSeconds = None,
    url: Annotated[str | None, typer.Option(help="Ask this server. Default: run the team in this process.")] = None,
    token: Token = None,
    as_json: AsJson = False,
    config: Config = None,
    data_dir: DataDir = None,
    demo: Demo = False,
) -> None:
    """Run a whole job: each agent's text live, then the answer and the tokens used. Ctrl-C cancels it."""
    from app.adapters.cli.runs.actions import LATEST, ask_team
    from app.adapters.cli.runs.displays import display_for
    from app.runs.requests import RunRequest
    from muster.validation import split_commas, validated

    if not question.strip():
        raise typer.BadParameter("It is blank.", param_hint="QUESTION")
    asked = {
        "message": question,
        "agent_names": split_commas(agents) or None,
        "team": team,
        "strategy": strategy,
        "model": model,
        "specialist_model": model,
        "approve_plans": approve or None,
        "ask_user": ask_user or None,
        "output_schema": _json_in(schema.read_bytes(), "--schema") if schema else None,
        "max_rounds": max_rounds,
        "budget": {"max_calls": max_calls, "max_tokens": max_tokens, "max_cost": max_cost, "max_seconds": max_seconds},
    }
    request = validated(RunRequest, asked, typer.BadParameter)
    gateway = _server(url, token, config, data_dir, demo) if url else _this_process(config, data_dir, demo)
    earlier = continue_from or (LATEST if continue_ else None)
    if not run_until_stopped(ask_team(gateway, request, earlier, display_for(as_json=as_json), file or (), output_dir)):
        raise typer.Exit(1)


@group.command("list")
def list_(
    status: Annotated[str | None, typer.Option(help="running, waiting, succeeded, failed or cancelled.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=200, metavar="N", help="How many to list.")] = 20,
    url: Server = _LOCAL_SERVER,
    token: Token = None,
    as_json: AsJson = False,
    config: Config = None,
    data_dir: DataDir = None,
    demo: OfDemo = False,
) -> None:
    """Your runs, newest first."""
    from app.adapters.cli.runs.actions import list_runs
    from muster.run.views import Status

    try:
        wanted = Status(status.strip().lower()) if status else None
    except ValueError:
        raise typer.BadParameter(f"Use one of: {', '.join(Status)}.", param_hint="--status") from None
    run_until_stopped(list_runs(_server(url, token, config, data_dir, demo), wanted, limit, as_json=as_json))


@group.command()
def show(
    run_id: RunId,
    url: Server = _LOCAL_SERVER,
    token: Token = None,
    as_json: AsJson = False,
    config: Config = None,
    data_dir: DataDir = None,
    demo: OfDemo = False,
) -> None:
    """How a run stands: its turns, its plan or its answer, and the tokens used."""
    from app.adapters.cli.runs.actions import show_run

    run_until_stopped(show_run(_server(url, token, config, data_dir, demo), run_id, as_json=as_json))


@group.command()
def follow(
    run_id: RunId,
    approve: Annotated[
        bool, typer.Option("--approve", help="Decide its plans, tool calls and questions here.")
    ] = False,
    output_dir: OutputDir = None,
    url: Server = _LOCAL_SERVER,
    token: Token = None,
    as_json: AsJson = False,
    config: Config = None,
    data_dir: DataDir = None,
    demo: OfDemo = False,
) -> None:
    """Show a run from its start to its end. Ctrl-C leaves it running."""
    from app.adapters.cli.runs.actions import follow_run
    from app.adapters.cli.runs.displays import display_for

    server = _server(url, token, config, data_dir, demo)
    if not run_until_stopped(follow_run(server, run_id, display_for(as_json=as_json), output_dir, decides=approve)):
        raise typer.Exit(1)


@group.command()
def cancel(
    run_id: RunId,
    url: Server = _LOCAL_SERVER,
    token: Token = None,
    config: Config = None,
    data_dir: DataDir = None,
    demo: OfDemo = False,
) -> None:
    """Stop a run. One that has finished stays as it is."""
    from app.adapters.cli.runs.actions import cancel_run

    run_until_stopped(cancel_run(_server(url, token, config, data_dir, demo), run_id))


@group.command()
def pending(
    limit: Annotated[int, typer.Option(min=1, max=200, metavar="N", help="How many to list.")] = 100,
    url: Server = _LOCAL_SERVER,
    token: Token = None,
    as_json: AsJson = False,
    config: Config = None,
    data_dir: DataDir = None,
    demo: OfDemo = False,
) -> None:
    """What waits for your decision, oldest first: each with its run's id and its own."""
    from app.adapters.cli.runs.actions import list_pending

    run_until_stopped(list_pending(_server(url, token, config, data_dir, demo), limit, as_json=as_json))


@group.command()
def decide(
    run_id: RunId,
    entry_id: Annotated[str, typer.Argument(help="As `muster runs pending` shows it.")],
    approve: Annotated[bool, typer.Option("--approve", help="Approve the tool call or the plan.")] = False,
    reject: Annotated[bool, typer.Option("--reject", help="Reject it, or decline to answer.")] = False,
    answer: Annotated[str | None, typer.Option(help="The answer to a question.")] = None,
    arguments: Annotated[str | None, typer.Option(metavar="JSON", help="With --approve: other arguments.")] = None,
    feedback: Annotated[str | None, typer.Option(help="For the agent.")] = None,
    url: Server = _LOCAL_SERVER,
    token: Token = None,
    config: Config = None,
    data_dir: DataDir = None,
    demo: OfDemo = False,
) -> None:
    """Decide a tool call or a plan, or answer a question."""
    from app.adapters.cli.runs.actions import decide_entry
    from app.runs.requests import PendingDecision
    from muster.validation import validated

    if approve + reject + (answer is not None) != 1:
        raise typer.BadParameter("Give one of --approve, --reject and --answer.")
    given = {
        "decision": "approve" if approve else "reject" if reject else None,
        "answer": answer,
        "arguments": None if arguments is None else _json_in(os.fsencode(arguments), "--arguments"),
        "feedback": feedback,
    }
    decision = validated(PendingDecision, given, typer.BadParameter)
    run_until_stopped(decide_entry(_server(url, token, config, data_dir, demo), run_id, entry_id, decision))


@group.command()
def steer(
    run_id: RunId,
    message: Annotated[str, typer.Argument(help="What every agent must know from now on.")],
    url: Server = _LOCAL_SERVER,
    token: Token = None,
    config: Config = None,
    data_dir: DataDir = None,
    demo: OfDemo = False,
) -> None:
    """Add a message to a run that is under way. Tool calls that were written without it are dropped."""
    from app.adapters.cli.runs.actions import steer_run

    run_until_stopped(steer_run(_server(url, token, config, data_dir, demo), run_id, message))


@group.command()
def retry(
    run_id: RunId,
    model: Annotated[str | None, typer.Option(help="In place of the run's model.")] = None,
    max_calls: MaxCalls = None,
    max_tokens: MaxTokens = None,
    max_cost: MaxCost = None,
    max_seconds: MaxSeconds = None,
    url: Server = _LOCAL_SERVER,
    token: Token = None,
    config: Config = None,
    data_dir: DataDir = None,
    demo: OfDemo = False,
) -> None:
    """Go on from what a failed or cancelled run had finished. Prints the new run's id. A budget replaces the old."""
    from app.adapters.cli.runs.actions import retry_run
    from app.runs.requests import RetryRequest
    from muster.validation import validated

    limits = {"max_calls": max_calls, "max_tokens": max_tokens, "max_cost": max_cost, "max_seconds": max_seconds}
    budget = limits if any(limit is not None for limit in limits.values()) else None
    request = validated(RetryRequest, {"model": model, "budget": budget}, typer.BadParameter)
    run_until_stopped(retry_run(_server(url, token, config, data_dir, demo), run_id, request))


def _json_in(written: bytes, flag: str) -> dict[str, Any]:
    try:
        if isinstance(value := json.loads(written), dict):
            return value
    except (ValueError, RecursionError) as error:
        raise typer.BadParameter(f"It is not JSON: {error}.", param_hint=flag) from None
    raise typer.BadParameter("It is no JSON object.", param_hint=flag)


def _server(
    url: str, token: str | None, config: Path | None, data_dir: Path | None, demo: bool
) -> "AbstractAsyncContextManager[RemoteGateway]":
    from app.adapters.cli.runs.remote import remote_gateway
    from app.settings import load_settings

    return remote_gateway(url, token, load_settings(config, data_dir, demo=demo).data_dir)


def _this_process(config: Path | None, data_dir: Path | None, demo: bool) -> "AbstractAsyncContextManager[Gateway]":
    from app.adapters.cli.runs.local import local_gateway
    from app.settings import load_settings

    return local_gateway(load_settings(config, data_dir, demo=demo))
