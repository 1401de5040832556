"""Counts the work that a schema causes, so that exponential work is refused before it starts.

jsonschema_rs memoizes references when it decides validity. It does not when it collects errors or
applies an `unevaluated*` keyword, and Pydantic never does. Those costs depend on the value too.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from structured_router.errors import SchemaError
from structured_router.limits import (
    MAX_ERROR_REPORT_BYTES,
    MAX_EVALUATIONS,
    MAX_SCHEMA_EXPANSION,
)
from structured_router.records.base import JsonObject
from structured_router.schema.references import ReferenceIndex, resolve_pointer

# In-place keywords apply a subschema to the value itself, and the others to its children.
_IN_PLACE_KEYWORDS = frozenset(
    ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies")
)
_ITEM_KEYWORDS = frozenset(("items", "additionalItems", "contains", "unevaluatedItems"))
_PROPERTY_KEYWORDS = frozenset(("patternProperties", "propertyNames", "unevaluatedProperties"))
_CHILD_KEYWORDS = frozenset(
    (*_ITEM_KEYWORDS, *_PROPERTY_KEYWORDS, "prefixItems", "properties", "additionalProperties")
) | {"contentSchema"}
_MAPPING_KEYWORDS = ("properties", "patternProperties", "dependentSchemas", "dependencies")
# An `unevaluated*` keyword evaluates its in-place siblings and `contains` again.
_REEVALUATION_FACTOR = 3
_ERROR_OVERHEAD_BYTES = 200


class CostEstimator:
    """An evaluation is one application of one subschema to one value."""

    def __init__(self, root: JsonObject) -> None:
        self._root = root
        self._references = ReferenceIndex(root)

    def check_expansion(self) -> None:
        """Raise `SchemaError` if compiling the schema or deciding validity may be exponential."""
        total = 0
        for count in self._iterate_expansion():
            if (total := total + count) > MAX_SCHEMA_EXPANSION:
                raise SchemaError(
                    f"its schema expands to more than {MAX_SCHEMA_EXPANSION:,} subschemas when "
                    "its references and unions are resolved"
                )

    def check_validation_cost(self, value: Any, *, is_pydantic: bool) -> None:
        """Raise `ValueError` if validating `value` without memoization would take too long."""
        remaining_count = MAX_EVALUATIONS + len(repr(value))
        for _, count, _ in self._iterate_evaluations(value, is_pydantic=is_pydantic):
            if (remaining_count := remaining_count - count) < 0:
                raise ValueError(
                    "the value is too complex for its schema: validating it would take more "
                    f"than {MAX_EVALUATIONS:,} evaluations"
                )

    def can_collect_errors(self, value: Any) -> bool:
        """Whether the errors fit the limit. Each may hold a copy of its value and its keyword."""
        byte_count = 0
        for node, count, part in self._iterate_evaluations(value, is_pydantic=False):
            literals = [node.get(key) for key in ("enum", "const", "not", "pattern")]
            error_count = 1 + len(_as_list(node.get("required")))
            error_bytes = _ERROR_OVERHEAD_BYTES + len(repr(part)) + len(repr(literals))
            byte_count += count * error_count * error_bytes
            if byte_count > MAX_ERROR_REPORT_BYTES:
                return False
        return True

    def _iterate_expansion(self) -> Iterator[int]:
        """The validator compiles a subschema once per sequence of resources that reaches it."""
        pending: list[tuple[JsonObject, tuple[int, ...]]] = [(self._root, ())]
        visited = set()
        while pending:
            node, scope = pending.pop()
            resource_id = self._references.get_resource_id(node)
            scope += () if resource_id in scope else (resource_id,)
            if (id(node), scope) not in visited:
                visited.add((id(node), scope))
                yield from (count for _, count in self._expand_in_place(node))
                subschemas = _get_subschemas(node, _IN_PLACE_KEYWORDS | _CHILD_KEYWORDS)
                subschemas += self._references.get_targets(node)
                pending += [(subschema, scope) for subschema in subschemas]

    def _iterate_evaluations(
        self, root_value: Any, *, is_pydantic: bool
    ) -> Iterator[tuple[JsonObject, int, Any]]:
        """Yield each subschema, its evaluation count without memoization, and its value."""
        nodes = {id(self._root): self._root}
        pending = [(root_value, Counter({id(self._root): 1}))]
        while pending:
            value, entry_counts = pending.pop()
            child_counts: dict[Any, Counter[int]] = {}
            for node_id, entry_count in entry_counts.items():
                for node, count in self._expand_in_place(nodes[node_id], value, is_pydantic):
                    yield node, entry_count * count, value
                    for key, subschema in _iterate_child_schemas(node, value):
                        nodes[id(subschema)] = subschema
                        counts = child_counts.setdefault(key, Counter())
                        is_contains = subschema is node.get("contains")
                        factor = _get_reevaluation_factor(node) if is_contains else 1
                        counts[id(subschema)] += entry_count * count * factor
            pending += [(value[key], counts) for key, counts in child_counts.items()]

    def _expand_in_place(
        self, start: JsonObject, value: Any = None, is_pydantic: bool = False
    ) -> Iterator[tuple[JsonObject, int]]:
        pending: list[tuple[JsonObject, int, frozenset[int]]] = [(start, 1, frozenset())]
        while pending:
            node, count, active_ids = pending.pop()
            yield node, count
            count *= _get_reevaluation_factor(node)
            pending += [
                (target, count, active_ids | {id(target)})
                for target in self._references.get_targets(node)
                if id(target) not in active_ids
            ]
            subschemas = (
                self._select_union_member(node, value)
                if is_pydantic and "oneOf" in node
                else _get_subschemas(node, _IN_PLACE_KEYWORDS)
            )
            pending += [(subschema, count, active_ids) for subschema in subschemas]

    def _select_union_member(self, node: JsonObject, value: Any) -> list[JsonObject]:
        """Pydantic writes `oneOf` for a discriminated union, of which it evaluates one member."""
        match node.get("discriminator"), value:
            case {"propertyName": str(name), "mapping": dict(mapping)}, dict():
                member = mapping.get(str(value.get(name)))
                if isinstance(member, str):
                    member = resolve_pointer(self._root, member)
                return [member] if isinstance(member, dict) else []
        return []


def _get_reevaluation_factor(node: JsonObject) -> int:
    has_unevaluated = "unevaluatedProperties" in node or "unevaluatedItems" in node
    return _REEVALUATION_FACTOR if has_unevaluated else 1


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _get_subschemas(node: JsonObject, keywords: Iterable[str]) -> list[JsonObject]:
    subschemas: list[Any] = []
    for keyword in node.keys() & keywords:
        content = node[keyword]
        if keyword in _MAPPING_KEYWORDS and isinstance(content, dict):
            content = list(content.values())
        subschemas += content if isinstance(content, list) else [content]
    return [subschema for subschema in subschemas if isinstance(subschema, dict)]


def _iterate_child_schemas(node: JsonObject, value: Any) -> Iterator[tuple[Any, JsonObject]]:
    """Yield each key or index of `value` with each subschema that may apply to it."""
    if isinstance(value, dict):
        declared = node.get("properties")
        declared = declared if isinstance(declared, dict) else {}
        shared = _get_subschemas(node, _PROPERTY_KEYWORDS)
        for key in value:
            own = declared.get(key, node.get("additionalProperties"))
            yield from ((key, schema) for schema in (own, *shared) if isinstance(schema, dict))
    elif isinstance(value, list):
        prefix = _as_list(node.get("prefixItems")) or _as_list(node.get("items"))
        shared = [node[key] for key in _ITEM_KEYWORDS if isinstance(node.get(key), dict)]
        for index in range(len(value) if prefix or shared else 0):
            schemas = (*prefix[index : index + 1], *shared)
            yield from ((index, schema) for schema in schemas if isinstance(schema, dict))
