"""The config's keys, as its models declare them."""

import ast
import inspect
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from app.settings.checks import section_in
from app.settings.schema import Config


@dataclass(frozen=True)
class Key:
    section: str
    """Such as `auth.jwt` or `models[]`. Empty at the top."""
    name: str
    field: FieldInfo
    model: type[BaseModel]

    @property
    def path(self) -> str:
        return f"{self.section}.{self.name}".removeprefix(".")

    @property
    def meaning(self) -> str:
        return self._docstring.partition("Default: ")[0].strip()

    @property
    def _docstring(self) -> str:
        for owner in self.model.__mro__:
            if self.name in inspect.get_annotations(owner) and (text := _docstrings(owner).get(self.name)):
                return " ".join(text.split())
        raise LookupError(f"{self.path} has no docstring. Add one under {self.model.__name__}.{self.name}.")

    @property
    def default(self) -> str:
        """In its docstring's words, where that ends in `Default: ...`."""
        if in_words := self._docstring.partition("Default: ")[2]:
            return in_words[0].upper() + in_words[1:]
        default = self.field.default
        if self.field.is_required():
            return "Required"
        if self.field.default_factory or default in (None, "", [], {}) or isinstance(default, BaseModel):
            return ""
        if isinstance(default, int | float) and not isinstance(default, bool):
            return number(default)
        return f"`{json.dumps(default)}`".replace('"', "")


def all_keys(model: type[BaseModel] = Config, section: str = "") -> Iterator[Key]:
    for name, field in model.model_fields.items():
        yield (key := Key(section, name, field, model))
        if inner := section_in(field.annotation):
            is_list = list in map(get_origin, (field.annotation, *get_args(field.annotation)))
            yield from all_keys(inner, key.path + "[]" * is_list)


def number(value: float) -> str:
    return f"{int(value) if value == int(value) else value:,}"


@cache
def _docstrings(model: type) -> dict[str, str]:
    """Pydantic can read these too, but every start of Muster would pay for it."""
    [definition] = ast.parse(inspect.getsource(model)).body
    found = {}
    for pair in pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = text
    return found
