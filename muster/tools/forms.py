"""Puts the form of an MCP elicitation to the user, as one question for each of its fields."""

from collections.abc import Mapping
from typing import Any

from muster.tools.schemas import coerce_arguments
from muster.tools.toolbox import Dialog

_YES_OR_NO = {"yes": True, "no": False}
_SKIP = "-"
_MAX_FIELDS = 20
_TRIES = 3
_KINDS: dict[str, tuple[type, ...]] = {"integer": (int,), "number": (int, float)}


async def fill_in(
    dialog: Dialog, key: str, message: str, schema: Mapping[str, Any], *, holding: bool
) -> dict[str, Any] | None:
    """Return the form's values, or None where the user declines, or keeps giving what does not fit."""
    fields = schema.get("properties") or {}
    if not fields:
        answer = await dialog.ask(key, message, list(_YES_OR_NO), holding=holding)
        return {} if _chosen(answer or "", _YES_OR_NO) is True else None
    if len(fields) > _MAX_FIELDS:
        return None
    values = {}
    for name, field in fields.items():
        is_optional, choices = name not in (schema.get("required") or ()), _choices(field)
        label = ": ".join(filter(None, (field.get("title") or name, field.get("description"))))
        question = f"{message}\n{label}" + f" (answer {_SKIP} to leave it out)" * is_optional
        for number in range(_TRIES):
            again = f"\nThat does not fit. Give {_wanted(field, choices)}." * bool(number)
            answer = await dialog.ask(f"{key}/{name}/{number}", question + again, list(choices), holding=holding)
            if answer is None:
                return None
            if is_optional and answer.strip() == _SKIP:
                break
            if (value := _value(answer, field, choices)) is not None:
                values[name] = value
                break
        else:
            return None
    return values


def _choices(field: Mapping[str, Any]) -> dict[str, Any]:
    """Map what the user is shown to the value that it stands for."""
    if field.get("type") == "boolean":
        return _YES_OR_NO
    field = field.get("items") or field
    titled = {str(each.get("title") or each["const"]): each["const"] for each in _titled(field)}
    return titled or {str(value): value for value in field.get("enum") or ()}


def _titled(field: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [each for each in field.get("oneOf") or field.get("anyOf") or () if "const" in each]


def _wanted(field: Mapping[str, Any], choices: Mapping[str, Any]) -> str:
    if choices:
        return f"{'some' if field.get('type') == 'array' else 'one'} of: {', '.join(choices)}"
    return "a whole number" if field.get("type") == "integer" else "a number"


def _value(answer: str, field: Mapping[str, Any], choices: Mapping[str, Any]) -> Any:
    kind = str(field.get("type"))
    if kind == "array":
        items = [_chosen(each, choices) if choices else each.strip() for each in answer.split(",")]
        return None if None in items else items
    if choices:
        return _chosen(answer, choices)
    value = coerce_arguments(answer.strip(), field)
    return value if type(value) in _KINDS.get(kind, (type(value),)) else None


def _chosen(answer: str, choices: Mapping[str, Any]) -> Any:
    said = answer.strip().rstrip(".!").casefold()
    said = {"y": "yes", "n": "no"}.get(said, said) if choices is _YES_OR_NO else said
    return next((value for shown, value in choices.items() if said in (shown.casefold(), str(value).casefold())), None)
