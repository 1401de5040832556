"""Checks that several schema test modules share."""

import json

from structured_router import InvalidCall

SAFE_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties", "items", "prefixItems", "anyOf"),
    *("enum", "const", "$ref", "$defs", "$comment", "format", "minimum", "maximum"),
    *("minLength", "maxLength", "minItems", "maxItems"),
}


def assert_safe_format(node):
    assert isinstance(node, dict) and node and node.keys() <= SAFE_KEYWORDS
    assert all(
        node.get(key, 0) < 2000 for key in ("minLength", "maxLength", "minItems", "maxItems")
    )
    literals = [node.get("enum"), node.get("const"), list(node.get("properties", ()))]
    assert "\\" not in json.dumps(literals, ensure_ascii=False)
    subschemas = [*node.get("properties", {}).values(), *node.get("$defs", {}).values()]
    subschemas += [*node.get("anyOf", ()), *node.get("prefixItems", ())]
    subschemas += [
        node[key] for key in ("items", "additionalProperties") if isinstance(node.get(key), dict)
    ]
    for subschema in subschemas:
        assert_safe_format(subschema)


def is_accepted(toolset, arguments):
    try:
        call = toolset.validate("t", arguments)
    except InvalidCall:
        return False
    assert json.dumps(call.arguments) == json.dumps(arguments)
    return True
