"""Fills each `<!-- table: NAME -->` in the docs with its table."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from muster.agents.kinds import KINDS, AgentConfig
from reference import ROOT
from reference.flags import all_commands
from reference.keys import Key, all_keys
from reference.limits import fixed_limits, settable_limits

_PLACE = re.compile(r"^<!-- table: (.+) -->\n(?:\n(?:\|.*\n)+)?", re.M)
_SECTIONS = (
    "",
    "models[]",
    "tool_servers[]",
    "webhooks[]",
    "coordinator",
    "history",
    "auth",
    "auth.jwt",
    "logging",
    "upstream",
)


def fresh_pages() -> dict[Path, str]:
    """Each page that has such a table, as it should be."""
    tables = dict(_tables())
    pages = {page: page.read_text(encoding="utf-8") for page in sorted((ROOT / "docs").rglob("*.md"))}
    if unplaced := tables.keys() - {name for text in pages.values() for name in _PLACE.findall(text)}:
        raise LookupError(f"No page has a line <!-- table: {min(unplaced)} -->. Add one.")
    return {
        page: _PLACE.sub(lambda place: f"<!-- table: {place[1]} -->\n\n{tables[place[1]]}", text)
        for page, text in pages.items()
        if _PLACE.search(text)
    }


def _tables() -> Iterator[tuple[str, str]]:
    yield "limits", _table(("Setting", "Default", "Limit, and what happens past it"), settable_limits())
    yield "fixed limits", _table(("Value", "Limit, and what happens past it"), fixed_limits())
    keys = list(all_keys())
    for section in _SECTIONS:
        rows = [(f"`{key.name}`", key.default, key.meaning) for key in keys if key.section == section]
        yield section or "config", _table(("Key", "Default", "Meaning"), rows)
    options = [(f"`{key.name}`", _kinds(key), key.default, key.meaning) for key in keys if key.model is AgentConfig]
    yield "agents[]", _table(("Key", "Kinds", "Default", "Meaning"), options)
    commands = [(f"`{name}`", command.help) for name, command in all_commands() if not hasattr(command, "commands")]
    yield "commands", _table(("Command", "What it does"), commands)


def _kinds(key: Key) -> str:
    return ", ".join(f"`{name}`" for name, kind in KINDS.items() if key.name in kind.options.split()) or "All"


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "|" + "".join(f" {cell.removesuffix('.')} |" if cell else " |" for cell in cells) + "\n"

    return line(heads) + "|---" * len(heads) + "|\n" + "".join(map(line, rows))
