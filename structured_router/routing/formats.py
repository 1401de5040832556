"""Adjusts a grammar so that it cannot change a value that the user gave."""

from functools import partial

from structured_router.records.base import JsonObject

# Under `maximum: 100`, a model that copies 400 is made to write 40.
_VALUE_LIMITS = ("minimum", "maximum", "minLength", "maxLength")
_LIST_LIMITS = ("minItems", "maxItems")


def remove_limits(node: JsonObject, *, keeps_counts: bool = False) -> JsonObject:
    """Return the lowered schema `node` without its limits, which validation still checks."""
    relax = partial(remove_limits, keeps_counts=keeps_counts)
    limits = _VALUE_LIMITS if keeps_counts else _VALUE_LIMITS + _LIST_LIMITS
    relaxed: JsonObject = {}
    for keyword, value in node.items():
        if keyword in ("properties", "$defs"):
            relaxed[keyword] = {name: relax(child) for name, child in value.items()}
        elif keyword in ("anyOf", "prefixItems"):
            relaxed[keyword] = [*map(relax, value)]
        elif keyword in ("items", "additionalProperties") and isinstance(value, dict):
            relaxed[keyword] = relax(value)
        elif keyword not in limits:
            relaxed[keyword] = value
    return relaxed


def allow_null(root: JsonObject) -> JsonObject:
    """Return `root`, in which each top-level property may also be null."""
    properties = root.get("properties", {})
    nullable = {name: {"anyOf": [node, {"type": "null"}]} for name, node in properties.items()}
    return root | {"properties": nullable} if nullable else root
