"""The flags of the coordinator's commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.adapters.cli.options import (
    Config,
    DataDir,
    Demo,
    FinalLimit,
    HistoryFile,
    Mocks,
    PromptLimit,
    TeamConfig,
    team_settings,
)
from app.adapters.stopping import run_until_stopped
from muster.exceptions import ConfigError, StrategyError

if TYPE_CHECKING:
    from app.settings import Settings

commands = typer.Typer()

_STRATEGIES = "auto, broadcast, sequential, debate, supervisor, consensus, relay, leader"
"""Spelt out, as their own list brings the whole engine with it. A test holds the two equal."""


def _strategy(name: str | None) -> str | None:
    from muster.strategies.choice import known_name

    try:
        return None if name is None else known_name(name)
    except StrategyError as error:
        raise typer.BadParameter(str(error)) from None


@commands.command()
def run(
    prompt: Annotated[str, typer.Option(metavar="TEXT", help="What the team is to work on.")],
    strategy: Annotated[
        str | None, typer.Option(callback=_strategy, help=f"{_STRATEGIES}. Default: the config's, else auto.")
    ] = None,
    rounds: Annotated[
        int | None, typer.Option(metavar="N", help="How many rounds. Default: the config's, else 3.")
    ] = None,
    judge: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who decides. Default: the agent named judge, else the first.")
    ] = None,
    order: Annotated[str | None, typer.Option(metavar="A,B", help="Who speaks, in turn. Default: all.")] = None,
    supervisor: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who plans. Default: the agent so named, else the first.")
    ] = None,
    leader: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who leads. Default: the agent so named, else the first.")
    ] = None,
    workers: Annotated[str | None, typer.Option(metavar="A,B", help="Who can be given a task. Default: all.")] = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="For each call. Default: the config's.")
    ] = None,
    context_window: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Earlier messages that a debater sees.")
    ] = None,
    context_max_chars: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Characters of each text that is passed on.")
    ] = None,
    cache: Annotated[bool, typer.Option("--cache", help="Pay once for equal model requests.")] = False,
    usage: Annotated[bool, typer.Option("--usage", help="Also print the tokens used.")] = False,
    trace: Annotated[bool, typer.Option("--trace", help="Also print the trace.")] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the result as JSON, or a spent budget's error.")
    ] = False,
    config: TeamConfig = None,
    demo: Demo = False,
    agents: Mocks = None,
) -> None:
    """Run one of the coordinator's strategies, and print each step and the answer."""
    from app.adapters.cli.coordinator.team import Output, run_team

    if not prompt.strip():
        raise typer.BadParameter("It is blank.", param_hint="--prompt")
    settings = _with_a_team(config, demo, agents)
    flagged = {"window": context_window, "max_chars": context_max_chars}
    changes = {key: value for key, value in flagged.items() if value is not None}
    options = {"rounds": rounds, "judge": judge, "order": order, "supervisor": supervisor, "workers": workers} | {
        "leader": leader,
        "timeout": timeout,
        "cache": cache or None,
        "context": dict(settings.coordinator.context) | changes if changes else None,
    }
    run_until_stopped(run_team(settings, prompt, strategy, options, Output(as_json, usage, trace)))


@commands.command("agents")
def list_agents(
    as_json: Annotated[bool, typer.Option("--json", help="Print one array.")] = False,
    config: TeamConfig = None,
    demo: Demo = False,
    agents: Mocks = None,
) -> None:
    """Describe the coordinator's agents, a JSON object on each line."""
    from app.adapters.cli.coordinator.team import show_agents

    show_agents(_with_a_team(config, demo, agents), as_json=as_json)


@commands.command()
def mcp(
    history: HistoryFile = None,
    history_prompt_limit: PromptLimit = None,
    history_final_limit: FinalLimit = None,
    config: Config = None,
    data_dir: DataDir = None,
    demo: Demo = False,
    agents: Mocks = None,
) -> None:
    """Serve the coordinator to an MCP host, on standard input and output."""
    from app.adapters.mcp.server import serve_mcp
    from app.settings.loading import with_history

    settings = team_settings(config, data_dir, demo, agents)
    settings = with_history(settings, file=history, prompt_limit=history_prompt_limit, final_limit=history_final_limit)
    run_until_stopped(serve_mcp(settings))


def _with_a_team(config: Path | None, demo: bool, mocks: str | None) -> "Settings":
    settings = team_settings(config, None, demo, mocks)
    if settings.is_packaged and not settings.team:
        raise ConfigError("No team was given. Pass --config FILE, --demo or --agents a,b.")
    return settings
