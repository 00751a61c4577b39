"""Holds answers to the committed OpenAPI document. The shared client does so for every one that any test gets."""

import json
import re
from functools import cache
from pathlib import Path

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
def _validator(schema):
    return Draft202012Validator(json.loads(schema) | {"components": DOCUMENT["components"]})


def check(value, schema):
    """`schema` is one, or the name of one."""
    _validator(json.dumps({"$ref": f"#/components/schemas/{schema}"} if isinstance(schema, str) else schema)).validate(
        value
    )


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
