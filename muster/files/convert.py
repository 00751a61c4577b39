"""A script that reads a file from standard input, and writes its text. Its last line on standard error is a report.

Its arguments are the name's suffix, and its limits: seconds, bytes of memory, and bytes of text.
"""

import csv
import html
import io
import json
import os
import re
import sys
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, BinaryIO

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
_STAMP_CHARS = 80
"""A page that is a picture may have this much text, such as its number or a scanner's name."""
_HEADERS_KEPT, _HEADER_CHARS = 20, 3000
_NUMBER = re.compile(r"[-+]?\d[\d.,\s]*")
_NO_VALUE = re.compile(rb'<c [^<>]*t="e"|<c (?![^<>]*t="str")[^<>]*><f\b[^<]*(?:</f>)?(?:<v\s*/>|<v></v>|</c>)')
"""A cell that holds an error, or a formula that was never calculated."""

_ENCRYPTED = "It is encrypted. Save a copy without its password, and send that."
_DAMAGED = "It is damaged, or is not what its name says. Open it, and save it again."
_EMPTY = "It is empty, or holds only pictures: it has no text."
_TOO_LARGE = "It unpacks to more than can be read. Send a smaller part of it."

report: dict[str, Any] = {}


class Unreadable(Exception):
    """The file cannot be converted. The message is shown to the user."""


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
        return _sheets(file.read()) if suffix in _SHEETS else _office(file.read(), suffix)
    if suffix in (".pdf", *_OFFICE, *_IMAGE_SUFFIXES):
        raise Unreadable(_DAMAGED)
    if suffix in (".html", ".htm", ".xhtml"):
        return _html(file.read())
    is_binary = b"\0" in head or not _decodes(head)
    if is_binary and suffix not in (".csv", ".tsv", *_TEXTS):
        return None
    text = io.TextIOWrapper(file, encoding="utf-8-sig", newline="" if suffix in (".csv", ".tsv") else None)
    return _table(text, suffix) if suffix in (".csv", ".tsv") else (line.rstrip("\n") for line in text)


def _decodes(head: bytes) -> bool:
    """Return whether the start of a file is UTF-8, ignoring its last character, which may be cut off."""
    return "\ufffd" not in head.decode(errors="replace")[:-1]


def _pdf(content: bytes) -> Iterator[str]:
    import pypdfium2

    try:
        pages = pypdfium2.PdfDocument(content)
        pages.init_forms()
        report["extent"] = _counted(len(pages), "page")
        scanned, has_text = [], False
        for number in range(1, len(pages) + 1):
            page = pages[number - 1]
            if pages.formenv:  # What has been filled in becomes the page's own text.
                page.flatten()
                page.close()
                page = pages[number - 1]
            text = _text_of(page)
            has_text |= bool(text)
            if _is_picture(page, text):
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


def _text_of(page: Any) -> str:
    """Return a page's text.

    PDFium may reverse the lines of a rotated page, so it is turned until its text is upright.
    """
    import pypdfium2.raw

    if page.get_rotation():
        angle = pypdfium2.raw.FPDFText_GetCharAngle(text_page := page.get_textpage(), 0)
        text_page.close()
        page.set_rotation(0 if angle < 0.1 else page.get_rotation())
    return str(page.get_textpage().get_text_bounded().strip())


def _is_picture(page: Any, text: str) -> bool:
    import pypdfium2

    if len(text) > _STAMP_CHARS:
        return False
    objects = list(islice(page.get_objects(max_depth=2), 100))
    bounds = (each.get_bounds() for each in objects if isinstance(each, pypdfium2.PdfImage))
    covered = sum((right - left) * (top - bottom) for left, bottom, right, top in bounds)
    return covered * 2 > page.get_width() * page.get_height() if text else bool(objects)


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
    return chain(lines, dict.fromkeys(_margins(content)))


def _margins(content: bytes) -> Iterator[str]:
    """Yield a Word file's headers, footers and comments, which anydoc leaves out."""
    for found, xml in _zipped(content, r"word/(header|footer|comment)s?\d*\.xml"):
        for paragraph in xml.decode(errors="replace").split("</w:p>"):
            if text := html.unescape("".join(re.findall(r"<w:t(?: [^<>]*)?>([^<]*)", paragraph))).strip():
                yield f"[{found[1].capitalize()}] {text}"


def _zipped(content: bytes, names: str) -> Iterator[tuple[re.Match[str], bytes]]:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(content)) as archive:
        for found in filter(None, (re.fullmatch(names, name) for name in archive.namelist())):
            yield found, archive.read(found[0])


def _sheets(content: bytes) -> Iterator[str]:
    """Yield a workbook's rows, with hidden cells. Cells are raw values, as their display may round or drop a sign."""
    from python_calamine import CalamineError, CalamineWorkbook, PasswordError

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names, extents = book.sheet_names, []
        for name in names:
            sheet = book.get_sheet_by_name(name)
            grid = sheet.to_python(skip_empty_area=False)
            for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
                for row in grid[top + 1 : bottom + 1]:
                    row[left : left + 1] = grid[top][left : left + 1]
            # Excel itself keeps 15 digits.
            rows = ([f"{cell:.15g}" if isinstance(cell, float) else str(cell) for cell in row] for row in grid)
            if lines := list(_numbered(rows, label := " ".join(name.split()) if names[1:] else "")):
                yield from [f"[Sheet {label}]", *lines] if label else lines
                extents.append(f"{report['extent']} in {label}" if label else report["extent"])
    except PasswordError:
        raise Unreadable(_ENCRYPTED) from None
    except CalamineError:
        is_encrypted = "EncryptedPackage".encode("utf-16-le") in content
        raise Unreadable(_ENCRYPTED if is_encrypted else _DAMAGED) from None
    report["extent"] = ", ".join([*extents[:_HEADERS_KEPT], *["and more sheets"] * bool(extents[_HEADERS_KEPT:])])
    if any(_NO_VALUE.search(xml) for _, xml in _zipped(content, r"xl/worksheets/[^/]+\.xml")):
        report["warning"] = "Some formulas have no value, and read as blank: they failed, or were never calculated."


def _html(content: bytes) -> Iterable[str]:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    page = BeautifulSoup(content, "lxml")
    for inline in page.find_all("img", src=re.compile("^data:")):
        inline["src"] = ""
    for row in page.find_all("tr"):  # Markdown has no cell that spans rows, so each row gets a copy.
        for place, cell in enumerate(row.find_all(("td", "th"), recursive=False)):
            span, below = str(cell.get("rowspan", "")), row.find_next_sibling("tr")
            if span.isdecimal() and int(span[:9]) > 1 and below:
                copy, after = cell.__copy__(), below.find_all(("td", "th"), recursive=False)[place:]
                copy["rowspan"] = str(int(span[:9]) - 1)
                (after[0].insert_before if after else below.append)(copy)
    plain: dict[str, Any] = {
        "escape_underscores": False,
        "escape_asterisks": False,
        "sup_symbol": "<sup>",
        "sub_symbol": "<sub>",
    }
    return str(MarkdownConverter(heading_style="atx", **plain).convert_soup(page)).strip().splitlines()


def _table(text: io.TextIOWrapper, suffix: str) -> Iterator[str]:
    csv.field_size_limit(2**30)
    sample = list(islice(filter(str.strip, text), _ROWS_SAMPLED))
    text.seek(0)
    # Excel declares the separator this way.
    if declared := re.fullmatch(r'"?sep=(.)"?\s*', sample[0] if sample else ""):
        text.readline()
    # Cells often contain commas, and seldom the others. So the comma loses a tie with a tab or a semicolon.
    separator = declared[1] if declared else max("\t;,|", key=lambda each: _shape(sample, each))
    is_one_column = sample and separator not in sample[0] and all(map(_NUMBER.fullmatch, sample[1:]))
    if not declared and (is_one_column or (suffix == ".tsv" and any("\t" in line for line in sample))):
        separator = "\t"

    reader, ended_at = csv.reader(text, delimiter=separator, strict=True, skipinitialspace=True), 0
    try:
        for line in _numbered(reader, ""):
            ended_at = reader.line_num
            yield line
    except csv.Error:
        near = f"after line {ended_at}" if ended_at else f"at or before line {reader.line_num}"
        raise Unreadable(f"It has a stray or unclosed quote {near}. Save it again as CSV.") from None


def _numbered(table: Iterable[list[str]], sheet: str) -> Iterator[str]:
    """Yield the header, and then each row with its number. A title comes last, so that row N is at offset N."""
    rows = filter(None, map(_cells, table))
    first = list(islice(rows, _ROWS_SAMPLED))
    header_at, headers = _header_in(first), report.setdefault("headers", {})
    for number, row in enumerate(chain(first[header_at:], rows)):
        line, report["extent"] = ",".join(map(_quoted, row)), _counted(number, "row")
        if not number and len(headers) < _HEADERS_KEPT:
            headers[sheet] = line[:_HEADER_CHARS] + "…" * (len(line) > _HEADER_CHARS)
        yield line if not number else f"[{sheet}, row {number}] {line}" if sheet else f"[Row {number}] {line}"
    yield from (f"[Above the header] {' '.join(filter(None, row))}" for row in first[:header_at])


def _header_in(rows: list[list[str]]) -> int:
    """Return the place of the first row that has the table's width, or of a row of names that is above that."""
    widths = Counter(map(len, rows))
    width = max((each for each, count in widths.items() if count * 3 >= max(widths.values())), default=0)
    for at, row in enumerate(rows):
        are_names = len(row) > 1 and not any(_NUMBER.fullmatch(cell) or cell.endswith(":") for cell in row)
        is_above_data = any(map(_NUMBER.fullmatch, rows[at + 1])) if rows[at + 1 :] else False
        if len(row) >= width or (are_names and is_above_data):
            return at
    return 0


def _shape(sample: list[str], separator: str) -> int:
    """Return how many rows have the usual number of cells. The right separator gives the most."""
    widths = Counter(len(row) for row in csv.reader(sample, delimiter=separator, skipinitialspace=True))
    usual = max((count for width, count in widths.items() if width > 1), default=0)
    return usual if usual * 3 >= widths[1] else 0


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
