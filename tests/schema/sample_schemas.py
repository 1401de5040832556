"""Edge-case and random schemas, for the compiler's tests and the live tests."""

PROPERTY_NAMES = [
    "a",
    "b",
    "_id",
    "from",
    "model_config",
    "a-b",
    "a_b",
    "json",
    "field_0",
    "$ref",
    "",
    "é",
    'q"',
    "b\\",
    "root",
    "]",
]
SCALAR_VALUES = [
    None,
    True,
    False,
    0,
    1,
    1.0,
    -3,
    2.5,
    10**12,
    "",
    "a",
    "12345",
    'say "hi"',
    "x\\y",
    "日本",
]


def build_tool_definition(schema, name="t"):
    return {"name": name, "inputSchema": schema}


def build_object_schema(value_schema, **root_keywords):
    return {"type": "object", "properties": {"v": value_schema}, "required": ["v"], **root_keywords}


EDGE_CASE_SCHEMAS = {
    "pattern": build_object_schema({"type": "string", "pattern": r"^\d{5}$"}),
    "unanchored": build_object_schema({"type": "string", "pattern": "(?:a)"}),
    "long_string": build_object_schema({"type": "string", "minLength": 3000, "maxLength": 10000}),
    "long_array": build_object_schema({"type": "array", "items": {}, "maxItems": 5000}),
    "title_only": build_object_schema({"title": "Anything"}),
    "true": build_object_schema(True),
    "false": {"properties": {"v": False}},
    "quotes": build_object_schema({"enum": ['say "hi"', "x\\y", "a\nb"]}),
    "special_names": {
        "properties": {name: {"type": "integer"} for name in PROPERTY_NAMES},
        "additionalProperties": True,
    },
    "empty_range": build_object_schema({"type": "integer", "minimum": 5, "maximum": 1}),
    "large_range": build_object_schema({"type": "integer", "minimum": -(2**63), "maximum": 1e30}),
    "root_reference": {"properties": {"child": {"$ref": "#"}}},
    "left_recursive": build_object_schema(
        {"$ref": "#/$defs/a"},
        **{"$defs": {"a": {"anyOf": [{"$ref": "#/$defs/a"}, {"type": "null"}]}}},
    ),
    "many_properties": {"properties": {f"p{index}": {"type": "string"} for index in range(240)}},
    "large_enum": build_object_schema({"enum": [f"member {index}" for index in range(5000)]}),
    "exponential_references": build_object_schema(
        {"$ref": "#/$defs/d0"},
        **{
            "$defs": {
                f"d{index}": {
                    "properties": {key: {"$ref": f"#/$defs/d{index + 1}"} for key in "ab"}
                }
                for index in range(40)
            }
            | {"d40": {"type": "string"}}
        },
    ),
}


def generate_random_schema(rng, depth=3):
    def generate_subschema():
        return generate_random_schema(rng, depth - 1)

    def sample_values(values, max_count):
        return rng.sample(values, rng.randint(1, max_count))

    leaf_generators = [
        lambda: rng.choice([True, False, {}, {"title": "x"}]),
        lambda: {
            "type": rng.choice(
                ["string", "integer", "number", "boolean", "null", "object", "array"]
            )
        },
        lambda: {"type": sample_values(["string", "integer", "null", "array"], 3)},
        lambda: {"enum": [rng.choice(SCALAR_VALUES), [1], {"a": 1}][: rng.randint(1, 3)]},
        lambda: {"const": rng.choice(SCALAR_VALUES)},
        lambda: {
            "type": "integer",
            rng.choice(["minimum", "exclusiveMaximum"]): rng.choice([0, 1.5, -7, 2**40]),
        },
        lambda: {
            "type": "string",
            rng.choice(["minLength", "maxLength"]): rng.choice([0, 2, 9000]),
        },
        lambda: {"pattern": rng.choice([r"^\d+$", "a"])},
    ]
    branch_generators = [
        lambda: {
            "type": "array",
            "items": generate_subschema(),
            "maxItems": rng.choice([0, 2, 3000]),
        },
        lambda: {"prefixItems": [generate_subschema(), generate_subschema()]},
        lambda: {
            rng.choice(["anyOf", "oneOf", "allOf"]): [generate_subschema(), generate_subschema()]
        },
        lambda: {"not": generate_subschema()},
        lambda: {"type": "object", "additionalProperties": generate_subschema()},
        lambda: {"properties": {"a": {"$ref": "#"}}},
        lambda: {
            "type": "object",
            "properties": {name: generate_subschema() for name in sample_values(PROPERTY_NAMES, 3)},
            "required": sample_values(PROPERTY_NAMES, 1)[: rng.randint(0, 1)],
            **rng.choice([{}, {"additionalProperties": False}, {"additionalProperties": True}]),
        },
    ]
    return rng.choice(leaf_generators if depth == 0 else leaf_generators + 2 * branch_generators)()


def generate_random_value(rng, depth=2):
    type_selector = rng.random() if depth else 0
    if type_selector < 0.5:
        return rng.choice(SCALAR_VALUES)
    if type_selector < 0.7:
        return [generate_random_value(rng, depth - 1) for _ in range(rng.randint(0, 3))]
    return {
        name: generate_random_value(rng, depth - 1)
        for name in rng.sample(PROPERTY_NAMES, rng.randint(0, 3))
    }
