"""Completes the OpenAPI document: each route's role, errors, stream and example."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from fastapi import FastAPI
from fastapi.routing import iter_route_contexts
from pydantic import GetJsonSchemaHandler, TypeAdapter
from pydantic_core import CoreSchema

from app.adapters.http.routing import roles_needed
from muster.security import Role

Responses = dict[int | str, dict[str, Any]]

_JSON, _SSE = "application/json", "text/event-stream"
_STREAM = "2XX"
"""FastAPI makes a schema only for a status's one JSON body. So a stream's is declared here, and then moved."""
_MEANINGS = {
    400: "The request is malformed, or names something that does not exist.",
    401: "The token or the password is missing or wrong.",
    403: "The caller may not do this.",
    404: "There is no such thing, or it is another caller's.",
    409: "It cannot be done in the present state.",
    413: "The body is too large.",
    422: "The budget ran out before an answer.",
    429: "A limit is reached. `Retry-After` says how many seconds to wait.",
}


def default_error_responses(body: type) -> Responses:
    """For a whole router. Declaring 4XX also keeps FastAPI from documenting a 422 that we never send."""
    failed = "The server failed (500), its upstream or a model did (502), or it cannot take work now (503)."
    return {"4XX": {"model": body}, "5XX": {"model": body, "description": failed}}


def error_responses(*statuses: int) -> Responses:
    """Those of one route, beyond what follows from its having a role, parameters or a body."""
    return {status: {"description": _MEANINGS[status]} for status in statuses}


def streams(frame: Any, description: str) -> Responses:
    return {_STREAM: {"model": frame, "description": description}}


@dataclass(frozen=True)
class DocumentedAs:
    """Gives a field the schema of `shape`, and leaves its value unchecked: an upstream's data is passed on as it is."""

    shape: Any

    def __get_pydantic_json_schema__(self, _own: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return handler(TypeAdapter(self.shape).core_schema)


class DocumentedApp(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Takes about a second the first time."""
        if not self.openapi_schema:
            document = super().openapi()
            examples = yaml.safe_load(Path(__file__).with_name("examples.yaml").read_bytes())
            roles = {route.name: roles_needed(route.dependant) for route in iter_route_contexts(self.routes)}
            for operation in (each for methods in document["paths"].values() for each in methods.values()):
                name = operation["operationId"]
                _add_role(operation, roles[name])
                _add_stream(operation["responses"])
                _add_errors(operation)
                _add_example(operation, examples[name])
            self.openapi_schema = document
        return self.openapi_schema


def _add_role(operation: dict[str, Any], roles: list[Role]) -> None:
    for role in roles:
        operation["x-role"] = role.value
        operation["description"] = f"{operation.get('description', '')}\n\nRole: `{role}`.".strip()


def _add_stream(responses: dict[str, Any]) -> None:
    if stream := responses.pop(_STREAM, None):
        responses["200"]["description"] = stream["description"]
        responses["200"].setdefault("content", {})[_SSE] = stream["content"][_JSON]


def _add_errors(operation: dict[str, Any]) -> None:
    responses = operation["responses"]
    # FastAPI gives errors the media type of the route's own answer.
    content = responses["5XX"]["content"] = {_JSON: next(iter(responses.pop("4XX")["content"].values()))}
    implied = {"parameters": [400], "requestBody": [400, 413], "security": [401, 403, 429]}
    for status in (each for key, statuses in implied.items() if key in operation for each in statuses):
        responses.setdefault(str(status), {"description": _MEANINGS[status]})
    for status, response in responses.items():
        if status.startswith("4"):
            response.setdefault("content", content)
    operation["responses"] = dict(sorted(responses.items()))


def _add_example(operation: dict[str, Any], example: Mapping[str, Any]) -> None:
    for parameter in operation.get("parameters", ()):
        if parameter["in"] == "path":
            parameter["example"] = example["path"][parameter["name"]]
    if "requestBody" in operation:
        for content in operation["requestBody"]["content"].values():
            content["example"] = example["request"]
    status = str(example.get("status", 200))
    for media_type, content in operation["responses"][status].get("content", {}).items():
        content["example"] = example["frame" if media_type == _SSE else "response"]
