"""Sends a command's files, and saves a run's artifacts."""

import asyncio
from contextlib import aclosing, suppress
from pathlib import Path
from typing import IO

from app.adapters.cli.runs.gateway import Gateway
from muster.exceptions import DSMAError
from muster.files.reading import clean_name
from muster.files.store import numbered_names
from muster.run.views import Artifact


async def upload(gateway: Gateway, path: Path) -> str:
    """Return the file's id."""
    try:
        with await asyncio.to_thread(path.open, "rb") as content:
            return await gateway.upload(clean_name(path.name), content)
    except OSError as error:
        raise DSMAError(f"{path}: {error.strerror or 'it is no ordinary file'}.") from None


async def save(gateway: Gateway, artifact: Artifact, folder: Path) -> Path:
    """Return where it is. No file is overwritten, and none is hidden: a model has chosen the name."""
    try:
        path, file = await asyncio.to_thread(_create, folder, clean_name(artifact.name).lstrip(". -").replace(":", "_"))
        try:
            with file:
                async with aclosing(gateway.download(artifact.id)) as chunks:
                    async for chunk in chunks:
                        await asyncio.to_thread(file.write, chunk)
        except BaseException:
            await asyncio.to_thread(path.unlink)
            raise
    except OSError as error:
        raise DSMAError(f"{folder}: {error.strerror}.") from None
    return path


def _create(folder: Path, name: str) -> tuple[Path, IO[bytes]]:
    folder.mkdir(parents=True, exist_ok=True)
    names = iter(numbered_names(name or "file"))
    while True:
        with suppress(FileExistsError):
            return (path := folder / next(names)), path.open("xb")
