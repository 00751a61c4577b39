"""Skills: instructions in a folder's `SKILL.md`, which an agent loads when it needs them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import orjson
import yaml

from muster.exceptions import ConfigError
from muster.messages import Tool, ToolCall

LOAD_SKILL = Tool(
    "load_skill",
    "Load the instructions of one of your skills.",
    {
        "type": "object",
        "properties": {"name": {"type": "string", "description": "The skill's name."}},
        "required": ["name"],
    },
)

_LIBRARY = Path(__file__).parent.parent
BUNDLED_SKILLS = _LIBRARY / "skills" if (_LIBRARY / "skills").is_dir() else _LIBRARY.parent / "skills"
"""A wheel carries `skills/` inside the package. In a checkout it lies beside it."""

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|\Z)", re.S)


@dataclass(frozen=True, slots=True)
class Skill:
    name: str
    description: str
    body: str


def read_skills(*folders: Path) -> dict[str, Skill]:
    """The skills at any depth under `folders`, by lower-case name. A later folder's replaces an earlier one's."""
    skills = (_read_skill(file) for folder in folders for file in sorted(folder.rglob("SKILL.md")))
    return {skill.name.lower(): skill for skill in skills}


def _read_skill(file: Path) -> Skill:
    try:
        text = file.read_text(encoding="utf-8-sig")
        match = _FRONT_MATTER.match(text)
        # Every value is text, also `no` and `1.10`.
        front = yaml.load(match[1], yaml.BaseLoader) if match else None
    except UnicodeError:
        raise ConfigError(f"{file}: this is not UTF-8 text. Save it as UTF-8.") from None
    except (yaml.YAMLError, RecursionError):
        raise ConfigError(f"{file}: the front matter is not YAML. Put quotes round a value with a colon.") from None
    name, description = (front.get(key) if isinstance(front, dict) else None for key in ("name", "description"))
    if not (match and name and description and isinstance(name, str) and isinstance(description, str)):
        raise ConfigError(f"{file}: begin the file with a `name` and a `description`, between two `---` lines.")
    return Skill(name.strip(), description.strip(), text[match.end() :].strip())


def introduce(skills: Sequence[Skill], *, loadable: bool) -> str:
    """The part of a system prompt about `skills`. A model with no tools cannot load one, so it gets them whole."""
    if not skills:
        return ""
    if not loadable:
        return "\n\n".join(f"# Skill: {skill.name}\n{skill.description}\n\n{skill.body}" for skill in skills)
    listing = "\n".join(f"- {skill.name}: {skill.description}" for skill in skills)
    return f"You have these skills. When one suits the task, call `{LOAD_SKILL.name}` first, and follow it.\n{listing}"


def requested_skill(call: ToolCall, skills: Iterable[Skill]) -> Skill | None:
    """The skill that a call asks for, through `load_skill` or, as models also do, by using its name as a tool."""
    name = call.name
    if name == LOAD_SKILL.name:
        try:
            name = str(orjson.loads(call.arguments)["name"])
        except (ValueError, TypeError, KeyError):
            return None
    return next((skill for skill in skills if skill.name.lower() == name.strip().lower()), None)
