import jsonschema
import pytest
from pydantic import BaseModel

from structured_router import Toolset
from tests.schema.sample_schemas import build_tool_definition


def test_reserved_property_names_are_preserved():
    arguments = {"_id": 1, "from": 2, "model_config": 3, "a-b": 4, "a_b": 5, "copy": 6}
    schema = {"properties": {name: {"type": "integer"} for name in arguments}}
    toolset = Toolset([build_tool_definition(schema)])
    parsed = toolset.get_call_model("t").model_validate({"name": "t", "parameters": arguments})
    assert isinstance(parsed.parameters, BaseModel)
    assert parsed.parameters.model_dump() == arguments
    assert list(toolset.contract("t").grammar.format["properties"]) == list(arguments)


@pytest.mark.parametrize(
    ("schema", "allows_extra_keys"), [({"properties": {}}, False), ({"type": "object"}, True)]
)
def test_empty_properties_forbid_keys_and_bare_object_allows_them(schema, allows_extra_keys):
    grammar = jsonschema.Draft202012Validator(
        Toolset([build_tool_definition(schema)]).contract("t").grammar.format
    )
    assert grammar.is_valid({})
    assert grammar.is_valid({"x": [1]}) == allows_extra_keys
