"""A script that reads a file from standard input, and writes its text. Its last line on standard error is a report.

Its arguments are the name's suffix, and its limits: seconds, bytes of memory, and bytes of text.
"""

import csv
import io
import json
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import BinaryIO

_IMAGES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
_CONTAINERS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"{\\rtf")
_SHEETS = (".xls", ".xlsx", ".xlsm", ".xlsb", ".ods")
_OFFICE = (*_SHEETS, ".doc", ".docx", ".ppt", ".pptx", ".odt", ".odp", ".rtf", ".epub")
_TEXTS = (".txt", ".md", ".json", ".xml", ".yaml", ".yml", ".log")
_ROWS_SAMPLED = 200
_PAGES_NAMED = 10

_ENCRYPTED = "It is encrypted. Save a copy without its password, and send that."
_DAMAGED = "It is damaged, or is not what its name says. Open it, and save it again."
_EMPTY = "It is empty: it has no text."
_TOO_LARGE = "It unpacks to more than can be read. Send a smaller part of it."

report: dict[str, object] = {}


class Unreadable(Exception):
    """Its message is for the user."""


def lines_of(file: BinaryIO, suffix: str) -> Iterable[str] | None:
    """Return a file's lines, or None where it is of a kind that has no text."""
    head = file.read(1024)
    file.seek(0)
    if not head:
        raise Unreadable(_EMPTY)
    if image := next((kind for kind, sign in _IMAGES.items() if re.match(sign, head, re.S)), None):
        report["media_type"] = image
        return None
    if head.startswith(b"%PDF-") or (suffix == ".pdf" and b"%PDF-" in head):
        report["media_type"] = "application/pdf"
        return _pdf(file.read())
    if head.startswith(_CONTAINERS):
        return _office(file.read(), suffix)
    if suffix in (".pdf", *_OFFICE, *_IMAGE_SUFFIXES):
        raise Unreadable(_DAMAGED)
    if suffix in (".html", ".htm", ".xhtml"):
        return _html(file.read())
    is_binary = b"\0" in head or not _decodes(head)
    if is_binary and suffix not in (".csv", ".tsv", *_TEXTS):
        return None
    text = io.TextIOWrapper(file, encoding="utf-8-sig", newline="" if suffix in (".csv", ".tsv") else None)
    return _table(text) if suffix in (".csv", ".tsv") else (line.rstrip("\n") for line in text)


def _decodes(head: bytes) -> bool:
    """Its last character may be cut."""
    return "\ufffd" not in head.decode(errors="replace")[:-1]


def _pdf(content: bytes) -> Iterator[str]:
    import pypdfium2

    try:
        pages = pypdfium2.PdfDocument(content)
        report["extent"] = _counted(len(pages), "page")
        scanned, has_text = [], False
        for number, page in enumerate(pages, 1):
            text = page.get_textpage().get_text_bounded().strip()
            has_text |= bool(text)
            if not text and any(True for _ in page.get_objects(max_depth=1)):
                scanned.append(number)
            yield f"[Page {number}]"
            yield from text.replace("\x02", "-").splitlines()  # That marks a hyphen at a line's end.
            page.close()
    except pypdfium2.PdfiumError as error:
        raise Unreadable(_ENCRYPTED if re.search("password|security", str(error), re.I) else _DAMAGED) from None
    if not has_text:
        raise Unreadable("It is scanned: its pages are pictures, with no text. Run OCR on it." if scanned else _EMPTY)
    if scanned:
        named = ", ".join(map(str, scanned[:_PAGES_NAMED])) + (", ..." if scanned[_PAGES_NAMED:] else "")
        report["warning"] = f"These pages are scanned or are pictures, and have no text to read: {named}."


def _office(content: bytes, suffix: str) -> Iterable[str] | None:
    import anydoc

    try:
        lines = anydoc.to_markdown_bytes(content).splitlines()
    except anydoc.EncryptedError:
        raise Unreadable(_ENCRYPTED) from None
    except anydoc.ResourceLimitError:
        raise Unreadable(_TOO_LARGE) from None
    except anydoc.ConvertError as error:
        if isinstance(error, anydoc.UnsupportedError) and suffix not in _OFFICE:
            return None  # An archive, say.
        raise Unreadable(_DAMAGED) from None
    return _with_row_numbers(lines) if suffix in _SHEETS else lines


def _with_row_numbers(lines: Iterable[str]) -> Iterator[str]:
    """Each sheet is a Markdown table. Its rows are numbered from the one below its header."""
    number = None
    for line in lines:
        if not line.startswith("|"):
            number = None
            yield line
        elif line.startswith("| ---") and number is None:
            number = 0
        elif line.strip("| "):
            number = None if number is None else number + 1
            yield f"[Row {number}] {line}" if number else line


def _html(content: bytes) -> Iterable[str]:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    page = BeautifulSoup(content, "html.parser")
    for inline in page.find_all("img", src=re.compile("^data:")):
        inline["src"] = ""
    converter = MarkdownConverter(heading_style="atx", escape_underscores=False, escape_asterisks=False)
    return str(converter.convert_soup(page)).strip().splitlines()


def _table(text: io.TextIOWrapper) -> Iterator[str]:
    """Give the header, and then each row with its number. A title comes last, so that row N is at offset N."""
    csv.field_size_limit(2**30)
    sample = list(islice(filter(str.strip, text), _ROWS_SAMPLED))
    text.seek(0)
    if declared := re.fullmatch(r'"?sep=(.)"?\s*', sample[0] if sample else ""):  # Excel's own way to say so.
        text.readline()
    separator = declared[1] if declared else max(",;\t|", key=lambda each: _shape(sample, each))
    width = _shape(sample, separator)[1]

    reader = csv.reader(text, delimiter=separator, strict=True, skipinitialspace=True)
    rows, ended_at = filter(None, map(_cells, reader)), 0
    try:
        first = list(islice(rows, _ROWS_SAMPLED))
        # A title fills only the first few columns.
        width = min(width, max(map(len, first), default=0))
        header_at = next((at for at, row in enumerate(first) if len(row) * 2 > width), 0)
        for number, row in enumerate(chain(first[header_at:], rows)):
            ended_at, report["extent"] = reader.line_num, _counted(number, "row")
            line = ",".join(_quoted(cell) for cell in row)
            report.setdefault("header", line[:1000])
            yield f"[Row {number}] {line}" if number else line
    except csv.Error:
        near = f"after line {ended_at}" if ended_at else f"at or before line {reader.line_num}"
        raise Unreadable(f"It has a stray or unclosed quote {near}. Save it again as CSV.") from None
    yield from (f"[Above the header] {' '.join(row)}" for row in first[:header_at])


def _shape(sample: list[str], separator: str) -> tuple[int, int]:
    """Return how many rows have the usual number of cells, and that number. The right separator gives the most."""
    widths = Counter(len(row) for row in csv.reader(sample, delimiter=separator, skipinitialspace=True))
    usual = max(((count, width) for width, count in widths.items() if width > 1), default=(0, 1))
    return usual if usual[0] * 3 >= widths[1] else (0, 1)


def _cells(row: list[str]) -> list[str]:
    cells = [" ".join(cell.strip().splitlines()) for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _quoted(cell: str) -> str:
    return '"{}"'.format(cell.replace('"', '""')) if "," in cell or '"' in cell else cell


def _counted(number: int, unit: str) -> str:
    return f"{number} {unit}{'' if number == 1 else 's'}"


def convert(suffix: str, room: int) -> None:
    if (lines := lines_of(sys.stdin.buffer, suffix)) is None:
        return
    has_text = False
    with open(sys.stdout.fileno(), "wb", closefd=False) as out:
        for line in lines:
            if "\0" in line and suffix in (".csv", ".tsv", *_TEXTS):
                raise UnicodeError
            has_text = has_text or bool(line.strip())
            if (room := room - out.write(f"{line}\n".encode(errors="replace"))) < 0:
                raise Unreadable(_TOO_LARGE)
    if not has_text:
        raise Unreadable(_EMPTY)


def main() -> None:
    suffix, (seconds, memory, room) = sys.argv[1], map(int, sys.argv[2:])
    if sys.platform != "win32":
        import resource

        os.nice(10)
        with suppress(ValueError):  # Not every system has these limits.
            # The first also ends this process where its parent has been killed.
            resource.setrlimit(resource.RLIMIT_CPU, (seconds * 2,) * 2)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_DATA, (memory,) * 2)
    try:
        convert(suffix, room)
    except Unreadable as cause:
        report["error"] = str(cause)
    except UnicodeError:
        report["error"] = 'It is not UTF-8 text. Save it as UTF-8, which Excel calls "CSV UTF-8".'
    except RecursionError:
        report["error"] = "It is nested too deeply to be read."
    print(f"\n{json.dumps(report)}", file=sys.stderr)


if __name__ == "__main__":
    main()
