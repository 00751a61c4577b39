"""Fills each `<!-- table: NAME -->` in the docs with its table."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from muster.agents.kinds import KINDS, AgentConfig
from reference import ROOT
from reference.flags import all_commands, default_of, spelling
from reference.keys import Key, all_keys
from reference.limits import limit_rows

_PLACE = re.compile(r"^<!-- table: (.+) -->\n(?:\n(?:\|.*\n)+)?", re.M)
_SHARED_FLAGS = ("--config", "--data-dir", "--demo")
_SECTIONS = ("", "models[]", "coordinator", "history", "auth", "auth.jwt", "logging", "webhooks[]")


def fresh_pages() -> dict[Path, str]:
    """Each page that has such a table, as it should be."""
    tables = dict(_tables())
    pages = {page: page.read_text(encoding="utf-8") for page in sorted((ROOT / "docs").glob("*.md"))}
    if unplaced := tables.keys() - {name for text in pages.values() for name in _PLACE.findall(text)}:
        raise LookupError(f"No page has a line <!-- table: {min(unplaced)} -->. Add one.")
    return {
        page: _PLACE.sub(lambda place: f"<!-- table: {place[1]} -->\n\n{tables[place[1]]}", text)
        for page, text in pages.items()
        if _PLACE.search(text)
    }


def _tables() -> Iterator[tuple[str, str]]:
    yield "limits", _table(("Limit, and what happens past it", "Default", "Setting"), limit_rows())
    keys = list(all_keys())
    for section in _SECTIONS:
        rows = [(f"`{key.name}`", key.default, key.meaning) for key in keys if key.section == section]
        yield section or "config", _table(("Key", "Default", "Meaning"), rows)
    options = [(f"`{key.name}`", _kinds(key), key.default, key.meaning) for key in keys if key.model is AgentConfig]
    yield "agents[]", _table(("Key", "Kinds", "Default", "Meaning"), options)
    yield from _command_tables()


def _kinds(key: Key) -> str:
    return ", ".join(f"`{name}`" for name, kind in KINDS.items() if key.name in kind.options.split()) or "All"


def _command_tables() -> Iterator[tuple[str, str]]:
    commands = {name: command for name, command in all_commands() if not hasattr(command, "commands")}
    overview = [
        (f"`{name}`", command.help, ", ".join(f"`{p.opts[0]}`" for p in command.params if p.opts[0] in _SHARED_FLAGS))
        for name, command in commands.items()
    ]
    yield "commands", _table(("Command", "What it does", "Shared flags"), overview)
    shared = [flag for flag in commands["muster doctor"].params if flag.opts[0] in _SHARED_FLAGS]
    yield "shared flags", _table(("Flag", "Meaning"), [(f"`{spelling(flag)}`", flag.help) for flag in shared])

    # The commands of a group have one table, which says who takes each flag.
    groups: dict[str, dict[tuple[str, ...], list[str]]] = {}
    for name, command in commands.items():
        for flag in (each for each in command.params if each.opts[0] not in _SHARED_FLAGS):
            variable = f" Variable: `{flag.envvar}`." if flag.envvar else ""
            row = (f"`{spelling(flag)}`", default_of(flag), flag.help + variable)
            groups.setdefault(" ".join(name.split()[:2]), {}).setdefault(row, []).extend(name.split()[2:])
    for name, rows in groups.items():
        if any(rows.values()):
            wider = [(flag, ", ".join(takers), *rest) for (flag, *rest), takers in rows.items()]
            yield name, _table(("Flag", "Of", "Default", "Meaning"), wider)
        else:
            yield name, _table(("Flag", "Default", "Meaning"), rows)


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "|" + "".join(f" {cell.removesuffix('.')} |" if cell else " |" for cell in cells) + "\n"

    return line(heads) + "|---" * len(heads) + "|\n" + "".join(map(line, rows))
