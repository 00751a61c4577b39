"""As a script: reads `[schema, value]`, and writes what is wrong with the value. Its argument is its time limit."""

import json
import sys
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

_SHOWN = 5
_CHARS_SHOWN = 300
_MEMORY_BYTES = 2**30


def schema_problem(schema: dict[str, Any]) -> str | None:
    """Say why a schema cannot be used."""
    try:
        if not isinstance(schema.get("$schema", ""), str):
            return "This is no valid JSON Schema: $schema must be text"
        validator_for(schema, Draft202012Validator).check_schema(schema)
        root = Resource.from_contents(schema, DRAFT202012)
        return _broken_reference(root, Registry().resolver_with_root(root))
    except SchemaError as error:
        return f"This is no valid JSON Schema: at {error.json_path}, {error.message[:_CHARS_SHOWN]}"
    except (RecursionError, OverflowError, ValueError):
        return "This schema is nested too deeply, or has a pattern or an address that cannot be read"


def _broken_reference(part: Resource[Any], resolver: Any) -> str | None:
    for key in ("$ref", "$dynamicRef") if isinstance(part.contents, dict) else ():
        try:
            if key in part.contents:
                resolver.lookup(str(part.contents[key]))
        except (Unresolvable, TypeError):
            return f"{key} {str(part.contents[key])[:100]!r} is not in this schema. Put what it names under $defs"
    faults = (_broken_reference(each, resolver.in_subresource(each)) for each in part.subresources())
    return next(filter(None, faults), None)


def main() -> None:
    if sys.platform == "linux":
        import resource

        # The first also ends this process where its parent has been killed.
        resource.setrlimit(resource.RLIMIT_CPU, (int(sys.argv[1]),) * 2)
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES,) * 2)
    schema, value = json.load(sys.stdin)
    # With a registry of our own, nothing is fetched.
    validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    errors = islice(validator.iter_errors(value), _SHOWN)
    # A message quotes the value first, and ends in the rule.
    json.dump([f"At {error.json_path[:100]}: {error.message[-_CHARS_SHOWN:]}." for error in errors], sys.stdout)


if __name__ == "__main__":
    main()
