import pytest

from structured_router import RouterError, Toolset
from structured_router.errors import SchemaError
from tests.schema.assertions import is_accepted
from tests.schema.sample_schemas import build_object_schema, build_tool_definition


def build_nested_schema(depth):
    schema = {}
    for _ in range(depth):
        schema = {"items": schema}
    return schema


@pytest.mark.parametrize(
    ("schema", "expected_message"),
    [
        (build_object_schema({"$ref": "http://127.0.0.1:0/schema.json"}), "never fetched"),
        (build_object_schema({"$ref": "#/missing"}), "does not exist"),
        (build_object_schema({"type": "mapping"}), "not valid JSON Schema"),
        (build_object_schema(build_nested_schema(5000)), "levels deep"),
        (build_object_schema({"description": "x" * 600_000}), "the maximum is"),
    ],
    ids=["remote", "dangling", "invalid", "deep", "large"],
)
def test_invalid_schema_skips_only_its_tool(schema, expected_message):
    toolset = Toolset([build_tool_definition(schema), build_tool_definition({}, "valid")])
    assert toolset.validate("valid", {}).arguments == {}
    with pytest.raises(SchemaError, match=expected_message):
        toolset.validate("t", {})


def test_openai_definition_is_accepted_and_invalid_definitions_raise():
    function = {"name": "t", "parameters": build_object_schema({"type": "integer"})}
    assert is_accepted(Toolset([{"type": "function", "function": function}]), {"v": 1})
    with pytest.raises(RouterError, match="Did you mean add"):
        Toolset([build_tool_definition({}, "add")]).validate("ad", {})
    for definitions in (
        [{"description": "x"}],
        ["add"],
        [build_tool_definition({}), build_tool_definition({"type": "object"})],
        [lambda x: x],
    ):
        with pytest.raises(SchemaError):
            Toolset(definitions)
