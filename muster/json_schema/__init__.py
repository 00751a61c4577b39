"""JSON Schemas from outside: checking that one can be used, and checking a value against it."""

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from muster.exceptions import DSMAError
from muster.isolation import Script
from muster.validation import as_json, read_json

_MAX_SCHEMA_BYTES = 64 * 1024
_MAX_VALIDATION_SECONDS = 10
_VALIDATE = Script(Path(__file__).with_name("validate.py"), at_once=4)


class Unverifiable(DSMAError):
    """Checking a value against a schema did not end."""


def checked_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Return `schema`. Raises `ValueError` unless it is valid, and whole in itself."""
    from muster.json_schema.validate import schema_problem  # Its library takes a while to import.

    if len(text := as_json(schema)) > _MAX_SCHEMA_BYTES:
        raise ValueError(f"A schema has at most {_MAX_SCHEMA_BYTES} bytes")
    if fault := schema_problem(plain := read_json(text)):
        raise ValueError(fault)
    return dict(plain)


async def violations(value: object, schema: Mapping[str, Any]) -> list[str]:
    """Return a sentence for each of the first few ways in which `value` breaks `schema`. Raises `Unverifiable`.

    This runs in another process, as a pattern or a few references can make it take for ever.
    """
    try:
        done = await _VALIDATE.run(
            _MAX_VALIDATION_SECONDS,
            seconds=_MAX_VALIDATION_SECONDS,
            input=as_json([schema, value]),
            stdout=subprocess.PIPE,
        )
    except TimeoutError:
        done = None
    if not done or done.returncode:
        raise Unverifiable(
            f"The schema could not be applied within {_MAX_VALIDATION_SECONDS} s. Simplify its patterns and references."
        )
    return list(json.loads(done.stdout))
