"""Where a run finds and puts its files, the form of that in memory, and paging and searching their text.

Text is read a part at a time, and an offset is a number of lines to skip.
"""

import asyncio
import io
import math
import os
import re
import unicodedata
import uuid
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from muster.files.reading import FileError, FileInfo, FileLimits, clean_name, examine_file, text_parts

MAX_FILES = 200
"""In one conversation, artifacts included."""
_LIMITS = FileLimits()


_HITS = 20
_HIT_CHARS = 400
_MAX_WORDS = 12
_LEAST_SHARE = 0.25
"""Of the best line's score, which another needs to be shown."""
_WORD = re.compile(r"(?=([\u3040-\u9fff]{2})).|([^\W\u3040-\u9fff]+)")
_PAGE = re.compile(r"\[Page \d+\]")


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


class Hit(NamedTuple):
    name: str
    offset: int
    page: str
    header: str
    text: str


async def lines_from(store: FileStore, file: FileInfo, offset: int, room: int) -> list[str]:
    """Return the lines from `offset` on that fit into `room` bytes, and at least one where there is one."""
    lines: list[str] = []
    async for start, part in _parts(store, file, bisect_right(file.part_ends, offset)):
        for line in part.split("\n")[max(offset - start, 0) : -1]:
            if (room := room - len(line.encode()) - 1) < 0 and lines:
                return lines
            lines.append(line)
    return lines


async def offset_of(store: FileStore, file: FileInfo, mark: str) -> int | None:
    """Return the offset of the first line that begins with a mark, such as `[Page 3]`."""
    async for start, part in _parts(store, file):
        if (at := f"\n{part}".find(f"\n{mark}")) >= 0:
            return start + part.count("\n", 0, at)
    return None


async def search(store: FileStore, files: Mapping[str, FileInfo], query: str) -> tuple[list[Hit], int]:
    """Return the lines that match best, and how many match nearly as well. A rare word counts for more."""
    found = _Search(query)
    for name, file in files.items():
        async for start, part in _parts(store, file):
            await asyncio.to_thread(found.add, name, file, start, part)
    return found.best()


def words_of(text: str) -> list[str]:
    """Chinese has no spaces, so each pair of neighbouring characters stands for a word."""
    return [pair or word for pair, word in _WORD.findall(_folded(text))]


class _Search:
    """Groups lines by the terms that they hold, as a term's weight is known only at the end."""

    def __init__(self, query: str) -> None:
        phrase = " ".join(_folded(query).split()).strip('"')
        self._terms = list(dict.fromkeys([phrase, *words_of(phrase)[:_MAX_WORDS]]))
        self._hits = defaultdict[tuple[str, ...], list[Hit]](list)
        self._counts = Counter[tuple[str, ...]]()
        self._lines = 0
        self._page = ""

    def add(self, name: str, file: FileInfo, start: int, part: str) -> None:
        folded, page = _folded(part), self._page if start else ""
        self._lines += part.count("\n")
        self._page = (_PAGE.findall(part) or [page])[-1]
        present = [term for term in self._terms if term in folded]
        lines = zip(part.split("\n"), folded.split("\n"), strict=True) if present else ()
        for offset, (line, plain) in enumerate(lines, start):
            page = line if _PAGE.fullmatch(line) else page
            if held := tuple(term for term in present if term in plain):
                self._counts[held] += 1
                if self._counts[held] <= _HITS:
                    shown = _around(line, plain.find(max(held, key=len)))
                    self._hits[held].append(
                        Hit(name, offset, "" if page == line else page, file.header_for(line), shown)
                    )

    def best(self) -> tuple[list[Hit], int]:
        lines_with = Counter[str]()
        for held, lines in self._counts.items():
            lines_with.update(dict.fromkeys(held, lines))
        scores = {held: sum(math.log(1 + self._lines / lines_with[term]) for term in held) for held in self._counts}
        least = max(scores.values(), default=0) * _LEAST_SHARE
        good = sorted((held for held in scores if scores[held] >= least), key=scores.__getitem__, reverse=True)
        return [hit for held in good for hit in self._hits[held]][:_HITS], sum(self._counts[held] for held in good)


def _around(line: str, at: int) -> str:
    cut = max(at - _HIT_CHARS // 2, 0) if len(line) > _HIT_CHARS else 0
    return "…" * bool(cut) + line[cut : cut + _HIT_CHARS] + "…" * (len(line) > cut + _HIT_CHARS)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


async def _parts(store: FileStore, file: FileInfo, first: int = 0) -> AsyncIterator[tuple[int, str]]:
    """Give each part with the offset at which it starts."""
    for number in range(first, len(file.part_ends)):
        yield file.part_ends[number - 1] if number else 0, await store.text_part(file, number)
