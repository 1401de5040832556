import jsonschema

from structured_router import Toolset
from tests.schema.sample_schemas import build_object_schema, build_tool_definition


def test_references_and_all_of_are_enforced_by_grammar():
    node = {
        "type": "object",
        "properties": {"next": {"$ref": "#/$defs/node"}, "n": {"type": "integer"}},
    }
    schema = {
        "$defs": {"node": node},
        "allOf": [
            build_object_schema({"$ref": "#/$defs/node"}),
            {"properties": {"w": {"enum": ["x", "y"]}}},
        ],
    }
    grammar = jsonschema.Draft202012Validator(
        Toolset([build_tool_definition(schema)]).contract("t").grammar.format
    )
    assert grammar.is_valid({"v": {"next": {"next": {"n": 1}}}})
    assert not grammar.is_valid({"v": {"next": {"next": {"n": "1"}}}})
    assert not grammar.is_valid({"v": {}, "w": "z"})
