"""Requests that schemathesis makes from the OpenAPI document, valid and not, get only the answers that it lists."""

import asyncio
from copy import deepcopy

import hypothesis
import pytest
import requests
from hypothesis import strategies

from tests.support.client import Stream
from tests.support.openapi import DOCUMENT, OPERATIONS, check, check_tagged
from tests.support.routes import CONFIG, Belongings, answer_everything

REGISTER = "POST /register"
"""Comes last, and is never sent a run: a made-up agent may name a real provider."""
AIMED = ("agent_name", "agent_names", "assistant_id", "d_agent_thread_id", "model")
"""Fields that must name something that exists, for a request to get far."""
PROTOCOLS = {"/responses": "TeamResponseEvent", "/ag-ui/": "AgUiEvent", "/a2a/": "A2AResponse"}


def check_stream(route, text):
    for name, data in Stream(text.removesuffix("data: [DONE]\n\n")).frames:
        assert name != "error", data
        if route.endswith("/events"):
            check_tagged(data, "RunEvent", name)
        elif route.endswith("/completions"):
            check(data, "ChatChunk")
        elif shape := next((each for part, each in PROTOCOLS.items() if part in route), None):
            check(data, shape)
        else:
            check_tagged({"event": name or "message", "data": data}, "TurnFrame", name or "message")


def fuzz(url, things):
    # Here, as every process that collects the tests would otherwise pay for the import.
    import schemathesis
    from schemathesis.specs.openapi.checks import (
        content_type_conformance,
        response_schema_conformance,
        status_code_conformance,
    )

    document = deepcopy(DOCUMENT)
    for method, path, _ in OPERATIONS:  # A third of the requests would be spent on leaving the token out.
        document["paths"][path][method.lower()].pop("security", None)
    api = schemathesis.openapi.from_dict(document)
    routes = sorted(
        (f"{method} {path}" for method, path, _ in OPERATIONS), key=lambda it: (it == REGISTER, "DELETE" in it)
    )

    def fuzz_route(route, session):
        working = things.request(route)
        operation = api[working.template][working.method]
        takes_input = working.operation.keys() & {"parameters", "requestBody"}
        modes = list(schemathesis.GenerationMode) if takes_input else [schemathesis.GenerationMode.POSITIVE]
        examples = hypothesis.settings().max_examples // 50 if takes_input else 1

        @hypothesis.settings(max_examples=examples, suppress_health_check=list(hypothesis.HealthCheck))
        @hypothesis.given(strategies.one_of(map(operation.as_strategy, modes)), strategies.booleans())
        def holds(case, aimless):
            body = case.body if isinstance(case.body, dict) else {}
            hypothesis.assume(route != REGISTER or body.get("type") != "run")
            if not aimless:
                case.path_parameters = dict(working.parameters)
                body |= {name: working.body[name] for name in AIMED if name in (working.body or ())}
            if "wait" in (case.query or ()):
                body.pop("approve_plans", None)  # Nobody would decide.
            answer = case.call(
                url, session, {"authorization": f"Bearer token-{'root' if admin else 'ops'}"}, timeout=30
            )
            assert answer.status_code != 500, answer.text
            checks = [status_code_conformance, content_type_conformance]
            if "text/event-stream" in answer.headers.get("content-type", [""])[0]:
                check_stream(route, answer.content.decode())
            else:
                checks.append(response_schema_conformance)
            case.validate_response(answer, checks)

        admin = working.operation.get("x-role") == "admin"
        holds()

    with requests.Session() as session:
        session.trust_env = False
        for route in routes:
            fuzz_route(route, session)


@pytest.mark.fuzz
async def test_no_request_gets_a_500_or_an_answer_that_is_not_documented(configure, spawn, model):
    answer_everything(model)
    configure(**CONFIG)
    gateway = await spawn()  # In this process it would share `random` with Hypothesis.
    things = await Belongings.of(gateway.client("ops"))
    await things.run.cancel()  # Its stream would otherwise stay open.
    await asyncio.to_thread(fuzz, gateway.url, things)
    assert "Traceback" not in gateway.process.log
