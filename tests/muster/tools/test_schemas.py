from muster.tools.toolbox import coerce_arguments, portable_schema


def test_a_string_that_the_schema_lists_stays_a_string():
    schema = {"properties": {"level": {"anyOf": [{"enum": ["None", "1"]}, {"type": ["integer", "null"]}]}}}
    assert [coerce_arguments({"level": each}, schema)["level"] for each in ("None", "1", "2")] == ["None", "1", 2]


def test_what_is_required_behind_a_reference_stays_required():
    order = {"properties": {"id": {}}, "required": ["id"]}
    schema = portable_schema({"$ref": "#/$defs/order", "anyOf": [{"required": ["note"]}], "$defs": {"order": order}})
    assert (schema["type"], schema["properties"], schema["required"]) == ("object", {"id": {}}, ["id"])
