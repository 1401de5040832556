"""Finds the server entries of opencode, Goose and Continue, and gives them the common keys."""

from collections.abc import Iterator
from typing import Any

from structured_router.records.base import JsonObject

_GOOSE_SERVER_TYPES = ("stdio", "sse", "streamable_http", "streamable-http")
_GOOSE_KEYS = {
    "cmd": "command",
    "envs": "env",
    "env_keys": "env_vars",
    "uri": "url",
    "timeout": "tool_timeout_sec",
}


def find_client_tables(document: Any) -> Iterator[JsonObject]:
    """Yield the tables of servers that stand under no common key."""
    match document:
        case {"mcp": dict(table)}:  # VS Code and Gemini CLI have other settings there.
            entries = {
                name: x
                for name, x in table.items()
                if isinstance(x, dict) and x.get("type") in ("local", "remote")
            }
            if entries:
                yield {name: _convert_opencode_entry(x, document) for name, x in entries.items()}
    match document:
        case {"extensions": dict(table)} if all(isinstance(x, dict) for x in table.values()):
            entries = {name: x for name, x in table.items() if x.get("type") in _GOOSE_SERVER_TYPES}
            yield {name: _convert_goose_entry(entry) for name, entry in entries.items()}
    match document:
        case {"experimental": {"modelContextProtocolServers": list(servers)}}:
            yield {f"server{i}": x.get("transport") for i, x in enumerate(servers, start=1)}


def _convert_opencode_entry(entry: JsonObject, document: JsonObject) -> JsonObject:
    """Its `timeout` is for listing the tools, and the top-level `tools` switches some off."""
    entry = entry | {
        "excludePatterns": [x for x, is_on in document.get("tools", {}).items() if is_on is False]
    }
    milliseconds = entry.pop("timeout", None)
    return entry | ({"startup_timeout_sec": milliseconds / 1000} if milliseconds else {})


def _convert_goose_entry(entry: JsonObject) -> JsonObject:
    converted = {_GOOSE_KEYS.get(key, key): value for key, value in entry.items()}
    return converted | {"enabledTools": entry.get("available_tools") or None}
