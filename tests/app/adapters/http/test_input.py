"""Every route, with its request as people really send it, and with what no database or encoder likes."""

import codecs
import json
from copy import deepcopy
from dataclasses import replace

import pytest

from tests.support.client import RUNS, Run
from tests.support.logins import user
from tests.support.openapi import DOCUMENT, OPERATIONS
from tests.support.routes import CONFIG, Belongings, answer_everything, route_table

WITH_BODY = [
    f"{method} {path}" for method, path, each in OPERATIONS if "application/json" in str(each.get("requestBody"))
]


@pytest.fixture
async def things(start, model):
    answer_everything(model)
    auth = {"tokens": [{"name": "root", "role": "admin", "token": "token-root"}], "users": [user("correct horse")]}
    gateway = await start(**CONFIG, auth=auth | {"passwordless_login": True}, limits={"failed_logins": 100})
    return await Belongings.of(gateway.client("root"))


async def send(things, route, change=lambda body: body, **options):
    """Then puts back what the request has used up. `change` gives the body as a value, or as bytes."""
    request, client = things.request(route), things.client
    body = change(request.body)
    answer = await request.sent_by(client, content=body if isinstance(body, bytes) else json.dumps(body), **options)
    if answer.is_success and route == f"POST {RUNS}":
        finished = await Run(client, answer.json()["run_id"]).until("run.finished")
        if isinstance(body, dict) and body.get("output_schema"):  # The scripted answer is no JSON.
            await client.ok("DELETE", f"{RUNS}/{finished['run_id']}")
        else:
            assert finished["status"] == "succeeded", (finished["detail"], body)
    elif answer.is_success and route.endswith(("/plan", "{pending_id}")):
        await things.run.until("run.finished")
        things.run = await things.waiting_run(client)
    elif answer.is_success and route == "POST /api/agents":
        await client.ok("DELETE", f"/api/agents/{answer.json()['name']}")
    return answer


def choices(schema):
    if "$ref" in schema:
        return choices(DOCUMENT["components"]["schemas"][schema["$ref"].rpartition("/")[2]])
    return [each for member in schema.get("anyOf", schema.get("oneOf", ())) for each in choices(member)] or [schema]


def fields(value, schema, path=()):
    """(path, schema's choices, is required) of each field that the objects in `value` may have."""
    for choice in choices(schema):
        if isinstance(value, list) and "items" in choice:
            yield from fields(value[0], choice["items"], (*path, 0))
        elif isinstance(value, dict) and "properties" in choice:
            for name, field in choice["properties"].items():
                yield (*path, name), choices(field), name in choice.get("required", ())
                yield from fields(value.get(name), field, (*path, name))
            return  # The examples are each of the first in their union.


def fields_of(things, route):
    request = things.request(route)
    return list(fields(request.body, request.operation["requestBody"]["content"]["application/json"]["schema"]))


def setting(values, *, keep=False):
    """A change that puts each value at its path or, with `keep`, only where there is none."""

    def change(body):
        body = deepcopy(body)
        for (*parents, name), value in values.items():
            place = body
            for step in parents:
                place = place[step]
            place[name] = place.get(name, value) if keep else value
        return body

    return change


async def test_a_body_as_people_send_it_gives_the_clean_result(things):
    def as_windows_saves_it(body):
        return codecs.BOM_UTF8 + (json.dumps(body, indent=2) + "\n").replace("\n", "\r\n").encode()

    for route in WITH_BODY:
        nulls = {path: None for path, _, required in fields_of(things, route) if not required}
        as_curl = {"content-type": "application/x-www-form-urlencoded", "authorization": "bearer  token-root"}
        for answer in (
            await send(things, route, as_windows_saves_it, headers=as_curl),
            await send(things, route, setting(nulls, keep=True)),
        ):
            assert answer.is_success, (route, answer.text)


async def test_a_quoted_number_is_that_number_and_a_huge_one_is_no_failure(things):
    tried = 0
    for route in WITH_BODY:
        for path, kinds, _ in fields_of(things, route):
            if any(kind.get("type") in ("integer", "number") for kind in kinds):
                number = 50 if "max_" in path[-1] or "timeout" in path[-1] else 1
                plain, quoted = [await send(things, route, setting({path: each})) for each in (number, str(number))]
                assert plain.status_code == quoted.status_code, (route, path, quoted.text)
                for huge in (2**63, "9" * 400):
                    answer = await send(things, route, setting({path: huge}))
                    assert answer.status_code < 500, (route, path, huge)
                tried += 1
    assert tried > 15


def holding(text, kinds):
    """Values with `text` wherever a field of these kinds takes any."""
    for kind in kinds:
        if kind.get("type") == "string" and not kind.keys() & {"enum", "const"}:
            yield text
        elif kind.get("items", {}).get("type") == "string":
            yield [text]
        elif kind.get("type") == "object" and "properties" not in kind:
            yield {text: text}


@pytest.mark.databases
async def test_nul_and_lone_surrogates_do_no_harm_anywhere(things, caplog):
    client = things.client
    for route in WITH_BODY:
        for path, kinds, _ in fields_of(things, route):
            for value in holding("a\0b", kinds):
                answer = await send(things, route, setting({path: value}))
                assert answer.status_code < 500 or answer.json()["error"] == "unknown model", (route, path)
                assert "event: error" not in answer.text, (route, path)
        answer = await send(things, route, setting({("any",): "\ud83d"}))
        status = 200 if "/a2a/" in route else 400  # JSON-RPC has the error in its body.
        assert (answer.status_code, "surrogate" in answer.text) == (status, True), route

    for request in map(things.request, route_table()):
        named = [(each["in"], each["name"]) for each in request.operation.get("parameters", ())]
        for text in (b"a\0b", "\ud83d".encode(errors="surrogatepass")):
            tries = [
                (replace(request, parameters=request.parameters | {name: text}), {}) for name in request.parameters
            ]
            tries += [(request, {"query": {name: text}}) for place, name in named if place == "query"]
            if b"\0" not in text:  # That is not HTTP.
                tries += [(request, {"headers": {name: text}}) for place, name in named if place == "header"]
            for each, options in tries:
                assert (await each.sent_by(client, **options)).status_code < 500, (each.template, options)

    for path in (RUNS, "/runs", "/sessions", "/agents", "/status", "/api/agents", "/api/usage"):
        await client.ok("GET", path)
    assert (await client.ok("GET", f"{RUNS}?status=failed"))["runs"] == []
    assert [record.message for record in caplog.records if record.levelname == "ERROR"] == []
