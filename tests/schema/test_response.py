import pytest
from pydantic import ValidationError

from structured_router import Toolset
from tests.schema.sample_schemas import build_tool_definition


def test_name_discriminates_tools_with_identical_schemas():
    schema = {"type": "object", "properties": {"id": {"type": "string"}}}
    toolset = Toolset(
        [
            build_tool_definition(schema, "getSnapshot"),
            build_tool_definition(schema, "delete.snapshot-2"),
        ]
    )
    reply = {"calls": [{"name": "delete.snapshot-2", "parameters": {"id": "7"}}]}
    assert toolset.response_model.model_validate(reply).root.calls[0].name == "delete.snapshot-2"
    assert toolset.response_model.model_validate({"response": "Hi"}).root.response == "Hi"
    with pytest.raises(ValidationError):
        toolset.response_model.model_validate(
            {"calls": [{"name": "getSnapshot", "parameters": {"id": 7}}]}
        )
    call_definitions = [
        definition
        for definition in toolset.format["$defs"].values()
        if "name" in definition["properties"]
    ]
    assert [definition["required"] for definition in call_definitions] == [
        ["name", "parameters"]
    ] * 2
