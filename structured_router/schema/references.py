"""Resolves a schema's references for cost estimates, without validating the schema."""

from collections import defaultdict
from typing import Any
from urllib.parse import unquote

from structured_router.records.base import JsonObject

_REFERENCE_KEYWORDS = ("$ref", "$dynamicRef", "$recursiveRef")


def resolve_pointer(document: Any, pointer: str) -> Any:
    """Return the node at a percent-encoded JSON pointer, or None."""
    try:
        for token in unquote(pointer).split("/")[1:]:
            key = token.replace("~1", "/").replace("~0", "~")
            document = document[int(key) if isinstance(document, list) else key]
    except LookupError, TypeError, ValueError:
        return None
    return document


class ReferenceIndex:
    """Finds every possible target of a reference, so that an estimate is an upper bound.

    A resource is the root or a subschema with an id. Its URI is matched by the last path segment.
    """

    def __init__(self, root: JsonObject) -> None:
        self._enclosing_resources: dict[int, tuple[JsonObject, ...]] = {}
        self._resources: dict[str, list[JsonObject]] = defaultdict(list)
        self._anchors: dict[str, list[JsonObject]] = defaultdict(list)
        self._targets: dict[int, list[JsonObject]] = {}
        pending: list[tuple[Any, tuple[JsonObject, ...]]] = [(root, (root,))]
        while pending:
            node, resources = pending.pop()
            if isinstance(node, dict):
                resources = self._add_node(node, resources)
            children = node.values() if isinstance(node, dict) else node
            pending += [(child, resources) for child in children if isinstance(child, dict | list)]

    def _add_node(
        self, node: JsonObject, resources: tuple[JsonObject, ...]
    ) -> tuple[JsonObject, ...]:
        for keyword in ("$anchor", "$dynamicAnchor"):
            if isinstance(anchor := node.get(keyword), str):
                self._anchors[anchor].append(node)
        for keyword in ("$id", "id"):
            if isinstance(identifier := node.get(keyword), str):
                uri, _, anchor = identifier.partition("#")
                if anchor:
                    self._anchors[unquote(anchor)].append(node)
                if uri:
                    self._resources[_get_last_segment(uri)].append(node)
                    resources += () if node is resources[-1] else (node,)
        self._enclosing_resources[id(node)] = resources
        return resources

    def get_resource_id(self, node: JsonObject) -> int:
        return id(self._enclosing_resources[id(node)][-1])

    def get_targets(self, node: JsonObject) -> list[JsonObject]:
        if id(node) not in self._targets:
            self._targets[id(node)] = [
                target
                for keyword in _REFERENCE_KEYWORDS
                if isinstance(reference := node.get(keyword), str)
                for target in self._resolve_reference(node, reference)
                if isinstance(target, dict)
            ]
        return self._targets[id(node)]

    def _resolve_reference(self, node: JsonObject, reference: str) -> list[Any]:
        uri, _, fragment = reference.partition("#")
        if fragment and not unquote(fragment).startswith("/"):
            return self._anchors.get(unquote(fragment), [])
        resources = (
            self._resources.get(_get_last_segment(uri), [])
            if uri
            else self._enclosing_resources[id(node)]
        )
        return [resolve_pointer(resource, fragment) for resource in resources]


def _get_last_segment(uri: str) -> str:
    return unquote(uri).partition("?")[0].rpartition("/")[2].rpartition(":")[2].strip(".").lower()
