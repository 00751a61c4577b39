"""Skills: instructions in a folder's `SKILL.md`, and the files beside it, which an agent reads as needed."""

import asyncio
import logging
import math
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import yaml

from muster.exceptions import ConfigError
from muster.messages import Tool, ToolCallPart
from muster.tools.toolbox import AvailableTool, ToolFailed

logger = logging.getLogger(__name__)

LOAD_SKILL = Tool(
    "load_skill",
    "Load the instructions of one of your skills.",
    {
        "type": "object",
        "properties": {"name": {"type": "string", "description": "The skill's name."}},
        "required": ["name"],
    },
)

_READ_FILE = Tool(
    "read_skill_file",
    "Read a file that comes with one of your skills.",
    {
        "type": "object",
        "properties": {
            "name": {"type": "string", "description": "The skill's name."},
            "path": {"type": "string", "description": "The file, as the skill lists it."},
            "page": {"type": "integer", "description": "Of a long file. Default: 1."},
        },
        "required": ["name", "path"],
    },
)
_MAIN_FILE = "skill.md"
_NEVER_ENTERED = {".git", ".venv", "__MACOSX", "__pycache__", "node_modules"}
_MAX_FILES = 2000
_FILES_LISTED = 100
_MAX_FILE_BYTES = 4 * 2**20

_LIBRARY = Path(__file__).parent.parent
BUNDLED_SKILLS = _LIBRARY / "skills" if (_LIBRARY / "skills").is_dir() else _LIBRARY.parent / "skills"
"""A wheel carries `skills/` inside the package. In a checkout it lies beside it."""

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|\Z)", re.S)


@dataclass(frozen=True, slots=True)
class Skill:
    name: str
    description: str
    body: str
    folder: Path | None = None
    files: tuple[str, ...] = ()
    """Paths in its folder, besides its `SKILL.md`."""

    @property
    def instructions(self) -> str:
        """What an agent gets that loads it."""
        if not self.files:
            return self.body or "(The skill is empty.)"
        more = len(self.files) - _FILES_LISTED
        listed = "\n".join([*self.files[:_FILES_LISTED], *([f"(and {more} more)"] if more > 0 else [])])
        return f"{self.body}\n\nThis skill's files, which `{_READ_FILE.name}` reads. That runs no script.\n{listed}"


def read_skills(*folders: Path, needed: Collection[str] = ()) -> dict[str, Skill]:
    """The skills at any depth under `folders`, by lower-case name. A later folder's replaces an earlier one's.

    A malformed skill is left out with a warning. If its folder's name is in `needed`, it raises `ConfigError`.
    """
    skills: dict[str, Skill] = {}
    for folder in folders:
        found: dict[str, Skill] = {}
        for file in sorted(each for each in _files_under(folder, follow_links=True) if each.name.lower() == _MAIN_FILE):
            try:
                skill = _read_skill(file)
            except ConfigError as error:
                if file.parent.name.lower() in needed:
                    raise
                logger.warning("%s This skill is left out.", error)
                continue
            if earlier := found.get(skill.name.lower()):
                logger.warning(
                    "%s replaces %s, as both are the skill %s. Rename one.", file.parent, earlier.folder, skill.name
                )
            found[skill.name.lower()] = skill
        skills |= found
    return skills


def _files_under(folder: Path, *, follow_links: bool) -> Iterator[Path]:
    visited = set()
    for path, subfolders, names in os.walk(folder, followlinks=follow_links):
        is_new = (real := os.path.realpath(path)) not in visited  # A link may lead back up.
        visited.add(real)
        subfolders[:] = sorted({*subfolders} - _NEVER_ENTERED) if is_new else []
        yield from (Path(path, name) for name in sorted(names) if is_new)


def _bundled_with(main: Path) -> tuple[str, ...]:
    """Hidden files are left out: a `.env` there holds the keys of the skill's scripts."""
    paths = (file.relative_to(main.parent) for file in _files_under(main.parent, follow_links=False) if file != main)
    shown = (path.as_posix() for path in paths if not any(step.startswith(".") for step in path.parts))
    return tuple(islice(shown, _MAX_FILES))


def _read_skill(file: Path) -> Skill:
    try:
        text = file.read_text(encoding="utf-8-sig")
        match = _FRONT_MATTER.match(text)
        # Every value is text, also `no` and `1.10`.
        front = yaml.load(match[1], yaml.BaseLoader) if match else None
    except OSError as error:
        raise ConfigError(f"{file}: {error.strerror}. Check the path and its permissions.") from None
    except UnicodeError:
        raise ConfigError(f"{file}: this is not UTF-8 text. Save it as UTF-8.") from None
    except (yaml.YAMLError, RecursionError):
        raise ConfigError(f"{file}: the front matter is not YAML. Put quotes round a value with a colon.") from None
    name, description = (front.get(key) if isinstance(front, dict) else None for key in ("name", "description"))
    if not (match and name and description and isinstance(name, str) and isinstance(description, str)):
        raise ConfigError(f"{file}: begin the file with a `name` and a `description`, between two `---` lines.")
    return Skill(name.strip(), description.strip(), text[match.end() :].strip(), file.parent, _bundled_with(file))


def introduce(skills: Sequence[Skill], *, loadable: bool) -> str:
    """The part of a system prompt about `skills`. A model with no tools cannot load one, so it gets them whole."""
    if not skills:
        return ""
    if not loadable:
        return "\n\n".join(f"# Skill: {skill.name}\n{skill.description}\n\n{skill.body}" for skill in skills)
    listing = "\n".join(f"- {skill.name}: {skill.description}" for skill in skills)
    return f"You have these skills. When one suits the task, call `{LOAD_SKILL.name}` first, and follow it.\n{listing}"


def requested_skill(call: ToolCallPart, skills: Iterable[Skill]) -> Skill | None:
    """The skill that a call asks for, through `load_skill` or, as models also do, by using its name as a tool."""
    name = call.name
    if name == LOAD_SKILL.name:
        try:
            name = str(call.read_arguments()["name"])
        except (ValueError, TypeError, KeyError):
            return None
    return next((skill for skill in skills if skill.name.lower() == name.strip().lower()), None)


@dataclass(frozen=True, slots=True)
class SkillFiles:
    """The tool that reads the files of an agent's skills, and no others."""

    skills: Sequence[Skill]
    result_chars: int

    async def available_tools(self, timeout: float) -> Sequence[AvailableTool]:
        return [
            AvailableTool(_READ_FILE, lambda arguments, *_: asyncio.to_thread(self._read, arguments), repeatable=True)
        ]

    def _read(self, arguments: dict[str, Any]) -> str:
        name, written = (str(arguments.get(key) or "").strip() for key in ("name", "path"))
        if not (skill := next((each for each in self.skills if each.name.lower() == name.lower()), None)):
            raise ToolFailed(f"You have no such skill. Yours: {', '.join(each.name for each in self.skills)}.")
        text, size = _text_of(skill, written), max(self.result_chars - 100, 1)
        page, pages = arguments.get("page") or 1, math.ceil(len(text) / size) or 1
        if not (isinstance(page, int) and 1 <= page <= pages):
            raise ToolFailed(f"That file has pages 1 to {pages}.")
        return text[(page - 1) * size : page * size] + (f"\n[Page {page} of {pages}.]" if pages > 1 else "")


def _text_of(skill: Skill, written: str) -> str:
    """Only a listed file is read. A skill may name it by its path on another host, or in another letter case."""
    asked = "/" + written.replace("\\", "/").lower()
    alike = [path for path in skill.files if asked.endswith(f"/{path.lower()}") and "/../" not in asked]
    if not (alike and skill.folder):
        raise ToolFailed(f"The skill {skill.name} has no such file. Load the skill for the list of its files.")
    folder = skill.folder.resolve()
    file = (folder / (written if written in alike else max(alike, key=len))).resolve()
    if not (file.is_relative_to(folder) and file.is_file() and file.relative_to(folder).as_posix() in skill.files):
        raise ToolFailed("That is a link to something which is not one of the skill's files.")
    try:
        if file.stat().st_size > _MAX_FILE_BYTES:
            raise ToolFailed(f"That file has more than {_MAX_FILE_BYTES} bytes.")
        return file.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise ToolFailed("That file is not UTF-8 text, and only such text can be read.") from None
    except OSError as error:
        raise ToolFailed(f"That file cannot be read: {error.strerror}.") from None
