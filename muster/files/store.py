"""Where a run finds its conversation's files and puts new ones, and the form of that in memory."""

import asyncio
import io
import os
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path, PurePosixPath
from typing import IO

from muster.files.reading import FileError, FileInfo, FileLimits, clean_name, examine_file, text_parts

MAX_FILES = 200
"""In one conversation, artifacts included."""
_LIMITS = FileLimits()


@dataclass(frozen=True, slots=True)
class File:
    """A file for a team to read, one that a tool returns, or one that a run has produced."""

    name: str
    content: bytes = field(repr=False)


class FileStore(ABC):
    """Its methods raise `FileError`."""

    folder: Path | None = None
    """For temporary files. None means the system's."""

    def __init__(self, limits: FileLimits, listed: Iterable[FileInfo] = (), *, has_artifacts: bool = True) -> None:
        self.limits = limits
        self.listed = list(listed)
        """Oldest first."""
        self.has_artifacts = has_artifacts
        """Whether the user can fetch what is added."""

    def by_name(self) -> dict[str, FileInfo]:
        """An agent's file replaces its earlier one of that name. Any other gets a number in its name."""
        named: dict[str, FileInfo] = {}
        for file in self.listed:
            for name in numbered_names(file.name):
                holder = named.get(name)
                if not holder or (file.agent and (holder.agent, holder.name) == (file.agent, file.name)):
                    named[name] = file
                    break
        return named

    async def add(self, key: str, file: File, agent: str | None, *, is_text: bool = False) -> FileInfo:
        """Keep a file. The same `key` gives the same one. A user's file that is unreadable is refused."""
        new = FileInfo(str(uuid.uuid5(uuid.NAMESPACE_URL, key)), clean_name(file.name), "", len(file.content), agent)
        if known := next((each for each in self.listed if each.id == new.id), None):
            return known
        if new.size > self.limits.file_bytes:
            raise FileError(f"{new.name} has more than {self.limits.file_bytes} bytes (limits.file_bytes).")
        replaces = agent and any((each.agent, each.name) == (agent, new.name) for each in self.listed)
        if not replaces and len(self.by_name()) >= MAX_FILES:
            raise FileError(f"A conversation has at most {MAX_FILES} files.")
        content = io.BytesIO(file.content)
        async with examine_file(new, content, self.limits, is_text=is_text, folder=self.folder) as (new, text, error):
            if error and not agent:
                raise FileError(f"{new.name} cannot be read. {error}")
            await self._save(new, content, text)
        self.listed.append(new)
        return new

    @abstractmethod
    async def content(self, file: FileInfo) -> bytes: ...

    @abstractmethod
    async def text_part(self, file: FileInfo, number: int) -> str:
        """Return one of the parts that `part_ends` counts, from 0."""

    @abstractmethod
    async def _save(self, file: FileInfo, content: IO[bytes], text: IO[bytes]) -> None: ...


class MemoryFiles(FileStore):
    """Files that last as long as one run."""

    def __init__(self, limits: FileLimits = _LIMITS, *, has_artifacts: bool = False) -> None:
        super().__init__(limits, has_artifacts=has_artifacts)
        self._kept: dict[str, tuple[bytes, list[bytes]]] = {}

    async def take_in(self, given: Iterable[File | str | os.PathLike[str]]) -> None:
        """Add a user's files, each as it is or by its path."""
        for each in given:
            file = each if isinstance(each, File) else await asyncio.to_thread(self._read, Path(each))
            await self.add(str(uuid.uuid4()), file, None)

    async def content(self, file: FileInfo) -> bytes:
        return self._kept[file.id][0]

    async def text_part(self, file: FileInfo, number: int) -> str:
        return self._kept[file.id][1][number].decode()

    async def _save(self, file: FileInfo, content: IO[bytes], text: IO[bytes]) -> None:
        if sum(each.size for each in self.listed if each.agent) + file.size > 8 * self.limits.file_bytes:
            raise FileError("What a run produces has at most 8 times limits.file_bytes in all.")
        content.seek(0)
        self._kept[file.id] = content.read(), await asyncio.to_thread(list, text_parts(text))

    def _read(self, path: Path) -> File:
        try:
            with path.open("rb") as opened:
                return File(path.name, opened.read(self.limits.file_bytes + 1))
        except OSError as error:
            raise FileError(f"{path}: {error.strerror}.") from None


def numbered_names(name: str) -> Iterable[str]:
    """Give `a.txt`, `a (2).txt`, and so on."""
    yield name
    path = PurePosixPath(name)
    yield from (f"{path.stem} ({number}){path.suffix}" for number in count(2))
