"""The flags that several commands take, and the settings that they give."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from app.settings import Settings

Config = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The config. Default: MUSTER_CONFIG, else ./config.yaml, else the packaged one."),
]
TeamConfig = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The config. Default: MUSTER_CONFIG, else ./config.yaml.")
]
DataDir = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The data folder. Default: MUSTER_DATA_DIR, else the platform's.")
]
Demo = Annotated[bool, typer.Option("--demo", help="Use a scripted model that needs no key, and keep its data apart.")]
Mocks = Annotated[
    str | None, typer.Option(metavar="A,B", help="Without --config or --demo: give the coordinator these mocks.")
]
HistoryFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Add a JSON line for each finished run.")]
PromptLimit = Annotated[int | None, typer.Option(min=0, metavar="N", help="Characters of each prompt in the history.")]
FinalLimit = Annotated[int | None, typer.Option(min=0, metavar="N", help="Characters of each answer in the history.")]


def team_settings(
    config: Path | None, data_dir: Path | None, demo: bool, mocks: str | None, *, serves: bool = False
) -> "Settings":
    """`--config` beats `--demo`, which beats `--agents`. With those two, only a server needs `./config.yaml`."""
    from app.settings import load_settings, loading

    settings = load_settings(config, data_dir, demo=demo, look_here=serves or not (demo or mocks))
    return loading.with_mocks(settings, mocks) if mocks and not (config or demo) else settings
