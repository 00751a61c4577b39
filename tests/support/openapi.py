"""Holds answers to the committed OpenAPI document. The shared client does so for every one that any test gets."""

import json
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

import jsonschema_rs
from jsonschema import Draft202012Validator

FILE = Path(__file__).parents[2] / "docs/openapi.json"
DOCUMENT = json.loads(FILE.read_bytes())
OPERATIONS = [
    (method.upper(), path, operation)
    for path, methods in DOCUMENT["paths"].items()
    for method, operation in methods.items()
]
_PATHS = {path: re.compile(re.sub(r"{\w+}", "[^/]+", path)) for path in DOCUMENT["paths"]}


@cache
def _validators(schema):
    whole = json.loads(schema) | {"components": DOCUMENT["components"]}
    return jsonschema_rs.Draft202012Validator(whole), Draft202012Validator(whole)


def check(value, schema):
    """`schema` is one, or the name of one."""
    schema = {"$ref": f"#/components/schemas/{schema}"} if isinstance(schema, str) else schema
    quick, slow = _validators(json.dumps(schema))
    with suppress(ValueError):  # The quick one cannot read a lone surrogate.
        if quick.is_valid(value):
            return
    slow.validate(value)


def check_tagged(value, union, tag):
    """The same for a tagged union, whose other members need not be tried."""
    check(value, {"$ref": DOCUMENT["components"]["schemas"][union]["discriminator"]["mapping"][tag]})


async def check_response(response):
    asked = (response.request.method, response.request.url.raw_path.decode().partition("?")[0])
    found = [each for method, path, each in OPERATIONS if method == asked[0] and _PATHS[path].fullmatch(asked[1])]
    if (
        found
        and response.status_code != 204
        and response.headers.get("content-type", "").startswith("application/json")
    ):
        status = "5XX" if response.is_server_error else str(response.status_code)
        documented = found[0]["responses"].get(str(response.status_code)) or found[0]["responses"].get(status)
        assert documented, f"{asked} answered {status}, which is not documented"
        check(json.loads(await response.aread()), documented["content"]["application/json"]["schema"])
