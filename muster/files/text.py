"""Pages and searches the text of files, a part at a time. An offset is a number of lines to skip."""

import asyncio
import math
import re
import unicodedata
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Mapping
from typing import NamedTuple

from muster.files.reading import FileInfo
from muster.files.store import FileStore

_HITS = 20
_HIT_CHARS = 400
_MAX_WORDS = 12
_LEAST_SHARE = 0.25
"""Of the best line's score, which another needs to be shown."""
_WORD = re.compile(r"(?=([\u3040-\u9fff]{2})).|([^\W\u3040-\u9fff]+)")
_PAGE = re.compile(r"\[Page \d+\]")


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
        for held, count in self._counts.items():
            lines_with.update(dict.fromkeys(held, count))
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
