from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from structured_router import InvalidCall, Router, Toolset
from structured_router.errors import SchemaError
from structured_router.testing import ScriptedModel, call
from tests.schema.sample_schemas import build_tool_definition

ROOT = {"$ref": "#"}
PROPERTY = {"$ref": "#/properties/v"}
WIDE_PROPERTIES = {f"p{index}": PROPERTY for index in range(24)}


def build_reference_chain(build_definition):
    definitions = {
        f"d{index}": build_definition({"$ref": f"#/$defs/d{index + 1}"}) for index in range(30)
    }
    return {"$ref": "#/$defs/d0", "$defs": {**definitions, "d30": {"type": "integer"}}}


def build_resource_chain():
    definitions = {
        f"{prefix}{index}": {
            "$id": f"{prefix}{index}",
            "properties": {name: {"$ref": f"{name}{min(index + 1, 29)}"} for name in "ab"},
        }
        for index in range(30)
        for prefix in "ab"
    }
    return {"$id": "https://example.test/root", "$ref": "a0", "$defs": definitions}


def build_parent_schema(child, **keywords):
    return {"type": "object", "properties": {"child": child}, **keywords}


def build_parent_union(child):
    return {"anyOf": [build_parent_schema(child), build_parent_schema(child, minProperties=1)]}


def build_nested_value(leaf, **fields):
    for _ in range(30):
        leaf = {"child": leaf, **fields}
    return leaf


@pytest.mark.parametrize(
    "schema",
    [
        build_reference_chain(lambda child: {"anyOf": [child, child]}),
        build_reference_chain(lambda child: {"oneOf": [child], "allOf": [child]}),
        build_reference_chain(lambda child: {"if": child, "then": child}),
        build_reference_chain(lambda child: {"allOf": [child], "unevaluatedProperties": False}),
        build_resource_chain(),
    ],
    ids=["anyOf", "oneOf-allOf", "if", "unevaluated", "ids"],
)
def test_exponential_schema_skips_only_its_tool(schema):
    toolset = Toolset([build_tool_definition(schema), build_tool_definition({}, "valid")])
    assert toolset.names == ("valid",)
    with pytest.raises(SchemaError, match="expands to more than 100,000 subschemas"):
        toolset.validate("t", {})


@pytest.mark.parametrize(
    "schema",
    [
        build_reference_chain(build_parent_union),
        build_reference_chain(lambda child: {"allOf": [build_parent_schema(child)] * 2}),
        build_parent_union(ROOT),
        {"$dynamicAnchor": "node", **build_parent_union({"$dynamicRef": "#node"})},
        build_parent_schema(ROOT, patternProperties={"^c": ROOT}),
    ],
    ids=["anyOf", "allOf", "recursive", "dynamic", "patternProperties"],
)
def test_value_with_exponential_errors_is_rejected_without_details(schema):
    with pytest.raises(InvalidCall, match="does not match the schema"):
        Toolset([build_tool_definition(schema)]).validate("t", build_nested_value("invalid"))


def test_exponential_reevaluation_is_refused():
    schema = build_reference_chain(
        lambda child: {"if": build_parent_schema(child), "unevaluatedProperties": False}
    )
    with pytest.raises(InvalidCall, match="1,000,000 evaluations"):
        Toolset([build_tool_definition(schema)]).validate("t", build_nested_value(1))


@pytest.mark.parametrize(
    "schema",
    [
        build_parent_union(ROOT),
        build_parent_schema(ROOT, anyOf=[{"required": ["child"]}, {"maxProperties": 0}]),
        {"properties": {"v": {"anyOf": [{"properties": WIDE_PROPERTIES}] * 6}}},
        {"properties": {"v": {"prefixItems": [PROPERTY] * 100}}},
    ],
    ids=["union", "required", "wide-union", "tuple"],
)
def test_valid_value_of_recursive_schema_is_routed(schema):
    arguments = build_nested_value({})
    with Router(ScriptedModel([call("t", **arguments)]), strategy="union") as router:
        decision = router.route("Call t", tools=[build_tool_definition(schema)])
    assert decision.calls[0].arguments == arguments


class Negation(BaseModel):
    operator: Literal["negate"]
    child: Negation | Absolute | int


class Absolute(BaseModel):
    operator: Literal["absolute"]
    child: Negation | Absolute | int


def evaluate(operator: str, child: Negation | Absolute):
    return child


@pytest.mark.parametrize("source", [Negation, evaluate])
def test_exponential_pydantic_union_is_refused(source):
    toolset = Toolset([source])
    shallow_value = {"operator": "negate", "child": {"operator": "absolute", "child": 1}}
    assert toolset.validate(source.__name__, shallow_value).arguments == shallow_value
    with pytest.raises(InvalidCall, match="1,000,000 evaluations"):
        toolset.validate(source.__name__, build_nested_value(1, operator="negate"))


class Branch(BaseModel):
    kind: Literal["branch"]
    child: Annotated[Branch | Link, Field(discriminator="kind")] | None


class Link(Branch):
    kind: Literal["link"]


def test_discriminated_pydantic_union_accepts_deep_value():
    arguments = build_nested_value(None, kind="branch")
    assert Toolset([Branch]).validate("Branch", arguments).instance.model_dump() == arguments
