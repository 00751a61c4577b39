import re

import pytest

from tests.support.openapi import DOCUMENT, OPERATIONS, check


async def test_the_committed_document_is_the_servers(ada):
    assert await ada.ok("GET", "/openapi.json") == DOCUMENT, "docs/openapi.json is stale. Run `make openapi`."


def test_operation_ids_and_schemas_have_short_names_of_their_own():
    ids = [operation["operationId"] for _, _, operation in OPERATIONS]
    assert len(set(ids)) == len(ids)
    assert [name for name in ids if not re.fullmatch(r"[a-z2_]{3,20}", name)] == []
    assert [name for name in DOCUMENT["components"]["schemas"] if "__" in name] == []


@pytest.mark.parametrize("operation", [each for _, _, each in OPERATIONS], ids=lambda each: each["operationId"])
def test_a_route_has_typed_bodies_its_errors_and_examples_that_fit(operation):
    responses = operation["responses"]
    assert "5XX" in responses
    assert ("x-role" in operation) == (operation.get("security") == [{"bearer": []}]) == ("403" in responses)
    given = [
        each
        for body in (operation.get("requestBody", {}), *responses.values())
        for each in body.get("content", {}).values()
    ]
    not_json = ("get_metrics", "upload_file", "download_file")
    for content in given:
        assert "#/components/schemas/" in str(content["schema"]) or operation["operationId"] in not_json
    examples = [each for each in (*given, *operation.get("parameters", ())) if "example" in each]
    assert examples
    for each in examples:
        check(each["example"], each["schema"])


def test_the_check_can_fail():
    with pytest.raises(Exception, match="'detail' is a required property"):
        check({"error": "x"}, "ErrorBody")
