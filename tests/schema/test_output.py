import json
from datetime import datetime

import pytest
from pydantic import BaseModel

from structured_router import Router, Toolset
from structured_router.testing import ScriptedModel, raw
from tests.schema.assertions import is_accepted
from tests.schema.sample_schemas import build_object_schema, build_tool_definition


def request_output(output, *values):
    with Router(ScriptedModel([raw(json.dumps({"v": value})) for value in values])) as router:
        return router.ask("Extract the value", output=output).output


@pytest.mark.parametrize("draft", [{}, {"$schema": "http://json-schema.org/draft-04/schema#"}])
@pytest.mark.parametrize(
    ("format_name", "invalid_value", "valid_value"),
    [
        ("date", "2026-02-31", "2026-02-28"),
        ("date-time", "2026-02-28T25:00:00Z", "2026-02-28T23:00:00Z"),
        ("time", "10:61:00Z", "10:30:00Z"),
        ("duration", "3 days", "P3D"),
        ("email", "ada", "ada@example.com"),
        ("uuid", "1234", "123e4567-e89b-12d3-a456-426614174000"),
        ("uri", "example", "https://example.com"),
    ],
)
def test_format_is_checked_only_for_outputs(draft, format_name, invalid_value, valid_value):
    schema = draft | build_object_schema({"type": "string", "format": format_name})
    assert request_output(schema, invalid_value, valid_value) == {"v": valid_value}
    assert is_accepted(Toolset([build_tool_definition(schema)]), {"v": invalid_value})


def test_unknown_format_is_an_annotation():
    assert request_output(build_object_schema({"format": "sku"}), "A1") == {"v": "A1"}


def test_pydantic_output_accepts_naive_datetime():
    class Event(BaseModel):
        v: datetime

    output = request_output(Event, "2026-02-31T10:00:00", "2026-02-28T10:00:00")
    assert output.v.isoformat() == "2026-02-28T10:00:00"
