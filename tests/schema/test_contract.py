import random

import jsonschema
import pytest

from structured_router import Toolset
from tests.schema.assertions import assert_safe_format, is_accepted
from tests.schema.sample_schemas import (
    build_object_schema,
    build_tool_definition,
    generate_random_schema,
    generate_random_value,
)


@pytest.mark.parametrize("seed", range(8))
def test_random_schemas_match_reference_validator_and_lower_safely(seed):
    rng = random.Random(seed)
    for _ in range(30):
        schema = build_object_schema(generate_random_schema(rng))
        toolset, reference_validator = (
            Toolset([build_tool_definition(schema)]),
            jsonschema.Draft202012Validator(schema),
        )
        assert_safe_format(toolset.format)
        assert_safe_format(toolset.contract("t").grammar.format)
        for _ in range(20):
            arguments = {"v": generate_random_value(rng)}
            assert is_accepted(toolset, arguments) == reference_validator.is_valid(arguments), (
                schema,
                arguments,
            )


def test_validation_adds_no_default_and_preserves_null():
    schema = {
        "properties": {"a": {"default": 5}, "b": {"type": ["string", "null"], "default": "x"}}
    }
    assert Toolset([build_tool_definition(schema)]).validate("t", {"b": None}).arguments == {
        "b": None
    }


def test_older_draft_is_detected_without_schema_keyword():
    toolset = Toolset(
        [
            build_tool_definition(
                build_object_schema({"items": [{"type": "integer"}, {"type": "string"}]})
            )
        ]
    )
    assert is_accepted(toolset, {"v": [1, "a"]})
    assert not is_accepted(toolset, {"v": ["a", 1]})


@pytest.mark.parametrize("pattern", ["^(a+)+$", r"^(?=(a+)+$)\1"])
def test_pattern_backtracking_is_bounded(pattern):
    assert not is_accepted(
        Toolset([build_tool_definition(build_object_schema({"pattern": pattern}))]),
        {"v": "a" * 200 + "b"},
    )


@pytest.mark.parametrize(
    "arguments", [[], "x", None, {"v": float("nan")}, {"v": {1}}, {"v": "\ud800"}]
)
def test_arguments_must_be_a_json_object(arguments):
    assert not is_accepted(Toolset([build_tool_definition({})]), arguments)
