"""Reads cases from JSON lines, CSV or YAML, as people save them."""

import codecs
import csv
import hashlib
import io
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, BeforeValidator, Field

from app.bodies import Text
from muster.config.file import Loader, describe
from muster.exceptions import ConfigError
from muster.files.store import MAX_FILES
from muster.run.events import Said
from muster.validation import name_key, read_json, split_commas, validated, without_repeats

Rows = Iterator[tuple[int, object]]
"""Each row with the line on which it starts."""

DEMO_CASES = Path(__file__).with_name("demo.yaml")

_NAMES = {
    "id": ("id", "name"),
    "question": ("question", "input", "inputs", "prompt", "message", "problem"),
    "expected": ("expected", "expected_output", "answer", "target"),
}
"""What each field may be called. Where a row has several of these names, the first counts."""
_PROBLEMS_SHOWN = 10
_COMMA_OF_TWO_MEANINGS = re.compile(r"-?\d{1,3},\d{3}")


@dataclass(frozen=True, slots=True)
class Case:
    id: str
    where: str
    """Its file and line, for messages."""
    question: str
    expected: tuple[str, ...]
    """The answers that count as right. Empty where the row gives none."""
    history: list[Said]
    files: dict[Path, str]
    """Each with the SHA-256 of its content."""
    row: dict[str, Any]
    """All its fields, for a user's scorer."""


class _BadLine(ValueError):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


def _as_text(value: Any) -> Any:
    return value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _as_texts(value: Any) -> Any:
    return [text for each in (value if isinstance(value, list) else [value]) if (text := _as_text(each))]


def _from_json(value: Any) -> Any:
    """A CSV cell holds a list as JSON."""
    return read_json(value) if isinstance(value, str) else value


class _Row(BaseModel):
    id: Annotated[str | None, BeforeValidator(_as_text)] = None
    question: Text
    expected: Annotated[list[str], BeforeValidator(_as_texts)] = []
    history: Annotated[list[Said], BeforeValidator(_from_json)] = []
    files: Annotated[list[Path], BeforeValidator(split_commas), Field(max_length=MAX_FILES)] = []


def read_cases(file: Path) -> list[Case]:
    """Return all the cases of a file. `ConfigError` names the line and the cause of each bad row."""
    if not (read_rows := _READERS.get(file.suffix.lower())):
        raise ConfigError(f"{file}: the name of a cases file must end in one of: {', '.join(_READERS)}.")
    cases: dict[str, Case] = {}
    problems, text = [], read_text(file)
    try:
        for number, (line, row) in enumerate(read_rows(text), 1):
            try:
                case = _case(row, number, file, line)
                if (first := cases.setdefault(case.id, case)) is not case:
                    raise ValueError(f"the id {case.id!r} is also that of {first.where}. Give each case its own.")
            except ValueError as error:
                problems.append(f"line {line}: {error}")
    except _BadLine as error:
        problems.append(str(error))
    except (yaml.YAMLError, RecursionError) as error:
        problems.append(describe(error))
    refuse([f"{file}: {problem}" for problem in problems])
    if not cases:
        raise ConfigError(f"{file}: there are no cases in it. Add a row with a question and its expected answer.")
    return list(cases.values())


def read_text(file: Path) -> str:
    """Read UTF-8, or UTF-16 with its mark as PowerShell writes it. Raises `ConfigError`."""
    try:
        content = file.read_bytes()
        encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
        return content.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise ConfigError(f"{file}: {error.strerror}. Check the path and its permissions.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{file}: line {line}: this is not UTF-8. Save it as UTF-8 (in Excel: CSV UTF-8).") from None


def refuse(problems: list[str]) -> None:
    """Raise `ConfigError` with the first few problems, if there are any."""
    if problems:
        more = [f"And {len(problems) - _PROBLEMS_SHOWN} more."] if problems[_PROBLEMS_SHOWN:] else []
        raise ConfigError("\n".join([*problems[:_PROBLEMS_SHOWN], *more]))


def _case(row: object, number: int, file: Path, line: int) -> Case:
    if isinstance(row, ValueError):
        raise row
    if not isinstance(row, dict):
        raise ValueError("a case must have named fields, such as question and expected.")
    fields = {name_key(str(key)): value for key, value in row.items()}
    if len(fields) < len(row):
        raise ValueError("two fields have the same name. Rename one.")
    given = {key: value for key, value in fields.items() if (value.strip() if isinstance(value, str) else value) != ""}
    known = {field: given.get(next((name for name in names if name in fields), "")) for field, names in _NAMES.items()}
    if known["question"] is None:
        raise ValueError(f"there is no question. Put it in a field called one of: {', '.join(_NAMES['question'])}.")
    checked = validated(_Row, given | known, ValueError)
    files = {file.parent / path: _digest(file.parent / path) for path in checked.files}
    name, question = checked.id or str(number), checked.question.strip()
    whole = fields | {"id": name, "question": question, "expected": known["expected"]}
    return Case(name, f"{file}: line {line}", question, tuple(checked.expected), checked.history, files, whole)


def _digest(path: Path) -> str:
    try:
        with path.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()
    except OSError as error:
        raise ValueError(f"files: {path}: {error.strerror}. A path starts at the folder of the cases file.") from None


def _json_rows(text: str) -> Rows:
    # `splitlines` would also split at characters that a JSON string may hold.
    for line, written in enumerate(text.split("\n"), 1):
        if written := written.lstrip("\ufeff").strip():
            try:
                read_json(written)
                yield line, json.loads(written, object_pairs_hook=without_repeats)
            except ValueError as error:
                cause = f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
                yield line, ValueError(f"this is not JSON: {cause}. Write each case as one object on one line.")


def _csv_rows(text: str) -> Rows:
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    lines = io.StringIO(text).readlines()
    if lines and lines[0].lower().startswith("sep="):  # Excel's way to name the delimiter.
        lines[0] = "\n"
    heading = next((line for line in lines if line.strip()), "")
    reader = csv.reader(lines, delimiter=max(",;\t", key=heading.count), skipinitialspace=True, strict=True)
    header: list[str] = []
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                if header:
                    yield line, _csv_row(header, cells, reader.dialect.delimiter)
                else:
                    header = _csv_header(cells, line)
            line = reader.line_num + 1
    except csv.Error as error:
        raise _BadLine(line, f'{error}. Close each quote, and write a quote inside a cell as "".') from None


def _csv_header(cells: list[str], line: int) -> list[str]:
    names = list(map(name_key, cells))
    if not {*names} & {*_NAMES["question"]}:
        raise _BadLine(line, f"the header has no question. Call a column one of: {', '.join(_NAMES['question'])}.")
    if twice := next((name for name in names if name and names.count(name) > 1), None):
        raise _BadLine(line, f"two columns are called {twice!r}. Rename one.")
    return names


def _csv_row(header: list[str], cells: list[str], delimiter: str) -> object:
    if any(map(str.strip, cells[len(header) :])):
        return ValueError(
            f"there are {len(cells)} cells, and the header has {len(header)}. Quote a cell that holds the delimiter."
        )
    row = {name: cell for name, cell in zip(header, cells, strict=False) if name}
    # Excel writes semicolons where the comma is the decimal mark.
    for cell in (row.get(name, "").strip() for name in _NAMES["expected"] if delimiter == ";"):
        if _COMMA_OF_TWO_MEANINGS.fullmatch(cell):
            return ValueError(f"{cell} may be {cell.replace(',', '')} or {cell.replace(',', '.')}. Write one of those.")
    return row


def _yaml_rows(text: str) -> Rows:
    loader = Loader(text)
    root = loader.get_single_node()
    if isinstance(root, yaml.MappingNode):
        root = next((value for key, value in root.value if name_key(str(key.value)) == "cases"), root)
    if root is None:
        return
    if not isinstance(root, yaml.SequenceNode):
        raise _BadLine(root.start_mark.line + 1, "this is not a list. Start each case with `- question:`.")
    for node in root.value:
        if isinstance(node, yaml.MappingNode):
            loader.flatten_mapping(node)
            yield node.start_mark.line + 1, {str(key.value): _as_written(loader, value) for key, value in node.value}
        else:
            yield node.start_mark.line + 1, None


def _as_written(loader: Loader, node: yaml.Node) -> object:
    """YAML would read the answer `no` as false, and `1.10` as 1.1."""
    if isinstance(node, yaml.SequenceNode):
        return list(map(partial(_as_written, loader), node.value))
    if isinstance(node, yaml.ScalarNode):
        return None if node.tag.endswith(":null") else node.value
    return loader.construct_object(node, deep=True)


_READERS: dict[str, Callable[[str], Rows]] = {
    ".jsonl": _json_rows,
    ".ndjson": _json_rows,
    ".csv": _csv_rows,
    ".tsv": _csv_rows,
    ".yaml": _yaml_rows,
    ".yml": _yaml_rows,
}
