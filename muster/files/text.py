"""Pages and searches the text of files, a part at a time. An offset is a number of lines to skip."""

import asyncio
import re
import unicodedata
from bisect import bisect_right
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import NamedTuple

from muster.files.reading import FileInfo
from muster.files.store import FileStore

_HITS = 20
_HIT_CHARS = 400
_MAX_WORDS = 12
_PAGE = re.compile(r"\[Page \d+\]")


class Hit(NamedTuple):
    score: int
    name: str
    offset: int
    page: str
    text: str


async def lines_from(store: FileStore, file: FileInfo, offset: int, chars: int) -> list[str]:
    """Return the lines from `offset` on that fit into `chars`, and at least one where there is one."""
    lines: list[str] = []
    async for start, part in _parts(store, file, bisect_right(file.part_ends, offset)):
        for line in part.split("\n")[max(offset - start, 0) : -1]:
            if (chars := chars - len(line) - 1) < 0 and lines:
                return lines
            lines.append(line)
    return lines


async def offset_of_page(store: FileStore, file: FileInfo, page: int) -> int | None:
    async for start, part in _parts(store, file):
        if (at := f"\n{part}".find(f"\n[Page {page}]\n")) >= 0:
            return start + part.count("\n", 0, at)
    return None


async def search(store: FileStore, files: Mapping[str, FileInfo], query: str) -> tuple[list[Hit], int]:
    """Return the first of the lines that match best, and how many match as well as those.

    A line that holds the whole query matches best, and then one that holds more of its words.
    """
    phrase = " ".join(_folded(query).split()).strip('"')
    words = list(dict.fromkeys(re.findall(r"\w+", phrase)))[:_MAX_WORDS] or [phrase]
    best: list[Hit] = []
    total = 0
    for name, file in files.items():
        page = ""
        async for start, part in _parts(store, file):
            least = best[0].score if best else 1
            hits = await asyncio.to_thread(list, _hits(name, start, part, page, phrase, words, least))
            page = (_PAGE.findall(part) or [page])[-1]
            if hits and (top := max(hit.score for hit in hits)) > (best[0].score if best else 0):
                best, total, least = [], 0, top
            hits = [hit for hit in hits if hit.score == least]
            best, total = [*best, *hits][:_HITS], total + len(hits)
    return best, total


def _hits(name: str, start: int, part: str, page: str, phrase: str, words: list[str], least: int) -> Iterator[Hit]:
    folded = _folded(part)
    if sum(word in folded for word in words) + (phrase in folded) < least:
        return
    for offset, (line, plain) in enumerate(zip(part.split("\n"), folded.split("\n"), strict=True), start):
        page = line if _PAGE.fullmatch(line) else page
        if (score := sum(word in plain for word in words) + (phrase in plain)) >= least:
            at = plain.find(phrase if phrase in plain else next(word for word in words if word in plain))
            cut = max(at - _HIT_CHARS // 2, 0) if len(line) > _HIT_CHARS else 0
            shown = "…" * bool(cut) + line[cut : cut + _HIT_CHARS] + "…" * (len(line) > cut + _HIT_CHARS)
            yield Hit(score, name, offset, "" if page == line else page, shown)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


async def _parts(store: FileStore, file: FileInfo, first: int = 0) -> AsyncIterator[tuple[int, str]]:
    """Give each part with the offset at which it starts."""
    for number in range(first, len(file.part_ends)):
        yield file.part_ends[number - 1] if number else 0, await store.text_part(file, number)
