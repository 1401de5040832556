"""Reads the MCP config files of other clients, in their native formats."""

import glob
import io
import math
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

from dotenv import dotenv_values
from pydantic import ValidationError

from structured_router.config.client_formats import find_client_tables
from structured_router.config.files import FilePath, read_document, read_text
from structured_router.config.variables import VariableExpander
from structured_router.core.patterns import matches_name
from structured_router.errors import UsageError
from structured_router.records.base import JsonObject
from structured_router.records.server_specs import ServerSpec, split_command
from structured_router.schema.contract import describe_error

_SERVER_TABLE_KEYS = ("mcpServers", "servers", "mcp_servers", "context_servers")
_ALLOWLIST_KEYS = ("includeTools", "allowedTools", "enabled_tools", "enabledTools", "tools")
_DENYLIST_KEYS = ("excludeTools", "excludedTools", "disabled_tools", "disabledTools")
_DISABLED_SERVER_KEYS = ("disabledMcpServers", "disabledMcpjsonServers")
_HEADER_FLAGS = ("--header", "--headers", "-H")
_HEADER_ARGUMENT = re.compile(rf"({'|'.join(_HEADER_FLAGS)})[ =][\w-]+:(?!//)")

# File names, directory names and entry keys that identify the unit of `timeout`.
# Cline, Roo Code and Kilo Code use seconds.
_SECONDS_PATH_NAMES = ("cline_mcp_settings.json", "mcp_settings.json", ".roo", ".kilocode")
_SECONDS_KEYS = ("alwaysAllow", "autoApprove")
# Claude Code, Copilot CLI and Gemini CLI use milliseconds.
_MILLISECONDS_PATH_NAMES = (".mcp.json", ".claude.json", ".copilot", ".github", ".gemini")
_MILLISECONDS_KEYS = ("httpUrl", "trust", "includeTools", "excludeTools")
_MAX_AMBIGUOUS_TIMEOUT_SECONDS = 24 * 60 * 60

type _TimeoutUnit = Literal["seconds", "milliseconds", "unknown"]


def read_mcp_config(path: FilePath) -> list[ServerSpec]:
    """Return the enabled servers. An invalid entry yields a spec with a `config_error`.

    Raises `UsageError` if the file itself is invalid.
    """
    document = read_document(path)
    scopes = list(_iterate_scopes(document))
    tables = [scope[key] for scope in scopes for key in _SERVER_TABLE_KEYS if key in scope]
    try:
        if not (tables := [*tables, *find_client_tables(document)]):
            raise UsageError(
                f"{path} defines no MCP servers. "
                f"Add one of the keys {', '.join(_SERVER_TABLE_KEYS)}."
            )
        entries = {name: entry for table in tables for name, entry in _iterate_entries(table)}
        input_defaults = {
            item["id"]: str(item["default"])
            for item in document.get("inputs", ())
            if "default" in item
        }
        enabled_names = [name for name in entries if _is_enabled(name, entries[name], scopes)]
    except (AttributeError, KeyError, TypeError) as exc:
        raise UsageError(f"{path} must map each server's name to an object of settings.") from exc
    config_path = Path(path).expanduser().absolute()
    timeout_unit = _detect_timeout_unit(config_path, entries.values())
    return [
        _build_server_spec(
            name, entries[name], VariableExpander(config_path, input_defaults), timeout_unit
        )
        for name in enabled_names
    ]


def _detect_timeout_unit(path: Path, entries: Iterable[Any]) -> _TimeoutUnit:
    path_names = {path.name, path.parent.name}
    keys = {key for entry in entries if isinstance(entry, dict) for key in entry}
    if path_names.intersection(_SECONDS_PATH_NAMES):
        return "seconds"
    if keys.intersection(_SECONDS_KEYS):
        return "unknown"  # These keys are often copied into other clients' files.
    if path_names.intersection(_MILLISECONDS_PATH_NAMES) or keys.intersection(_MILLISECONDS_KEYS):
        return "milliseconds"
    return "unknown"


def _iterate_scopes(document: Any) -> Iterator[JsonObject]:
    """Yield the root, the `mcp` section (VS Code, Gemini) and the current project (Claude Code)."""
    if isinstance(document, dict):
        projects = document.get("projects")
        current_project = projects.get(str(Path.cwd())) if isinstance(projects, dict) else None
        candidates = (document, document.get("mcp"), current_project)
        yield from (scope for scope in candidates if isinstance(scope, dict))


def _iterate_entries(table: Any) -> Iterator[tuple[str, Any]]:
    yield from (
        ((entry.get("name") or entry["uses"], entry) for entry in table)
        if isinstance(table, list)
        else table.items()
    )


def _is_enabled(name: str, entry: Any, scopes: list[JsonObject]) -> bool:
    for scope in scopes:
        if any(name in scope.get(key, ()) for key in (*_DISABLED_SERVER_KEYS, "excluded")):
            return False
        if scope.get("allowed") and not matches_name(scope["allowed"], name):
            return False
    entry_settings = entry if isinstance(entry, dict) else {}
    disabled, enabled = (str(entry_settings.get(key)).lower() for key in ("disabled", "enabled"))
    return disabled != "true" and enabled != "false"


def _build_server_spec(
    name: str, entry: Any, expander: VariableExpander, timeout_unit: _TimeoutUnit
) -> ServerSpec:
    try:
        if not isinstance(entry, dict):
            raise ValueError(f"its entry must be an object, got {type(entry).__name__}")
        is_remote = any(entry.get(key) for key in ("url", "httpUrl", "serverUrl"))
        fields = (
            _parse_http_fields(entry, expander)
            if is_remote
            else _parse_stdio_fields(entry, expander)
        )
        return ServerSpec(
            name=name,
            **fields,
            **_parse_filters(entry),
            timeout=_parse_call_timeout(entry, timeout_unit),
            startup_timeout=_get_duration(entry, "startup_timeout_sec"),
            secret_values=tuple(expander.secrets),
        )
    except ValidationError as exc:
        return ServerSpec(name=name, config_error=describe_error(exc))
    except (ValueError, UsageError) as exc:
        return ServerSpec(name=name, config_error=str(exc).rstrip("."))
    except AttributeError, TypeError:
        return ServerSpec(name=name, config_error="one of its settings has the wrong type")


def _get_list(entry: JsonObject, key: str) -> list[Any]:
    value = entry.get(key) or []
    if not isinstance(value, list):
        raise ValueError(f"`{key}` must be a list, got {type(value).__name__}")
    return value


def _expand_home_prefix(argument: str) -> str:
    # Path.expanduser would normalize the argument, for example by removing a trailing slash.
    return os.path.expanduser(argument) if argument[:2] in ("~", "~/") else argument  # noqa: PTH111


def _resolve_path(value: object, expander: VariableExpander) -> Path:
    return expander.workspace_directory / Path(expander.expand_variables(value)).expanduser()


def _parse_stdio_fields(entry: JsonObject, expander: VariableExpander) -> JsonObject:
    command = entry.get("command")
    if not command:
        raise ValueError("it has neither a `command` nor a `url`")
    cwd = _resolve_path(entry["cwd"], expander) if entry.get("cwd") else None
    env = _parse_environment(entry, expander)
    argv = _expand_arguments(command if isinstance(command, list) else [command], expander, env)
    # Cursor accepts a whole command line here, but an executable's path may also contain spaces.
    if len(argv) == 1 and not shutil.which(argv[0]) and not Path(cwd or ".", argv[0]).exists():
        argv = split_command(argv[0])
    argv += _expand_arguments(_get_list(entry, "args"), expander, env)
    return {"command": [_expand_home_prefix(argument) for argument in argv], "env": env, "cwd": cwd}


def _expand_arguments(
    arguments: list[Any], expander: VariableExpander, env: dict[str, str]
) -> list[str]:
    return [
        expander.expand_header_argument(argument, env)
        if _HEADER_ARGUMENT.match(
            f"{previous} {argument}" if previous in _HEADER_FLAGS else str(argument)
        )
        else expander.expand_variables(argument)
        for previous, argument in pairwise(["", *arguments])
    ]


def _parse_environment(entry: JsonObject, expander: VariableExpander) -> dict[str, str]:
    env = {name: os.environ[name] for name in _get_list(entry, "env_vars") if name in os.environ}
    if entry.get("envFile"):
        text = read_text(_resolve_path(entry["envFile"], expander))
        file_values = dotenv_values(stream=io.StringIO(text))
        env |= {name: value for name, value in file_values.items() if value is not None}
    configured_env = entry.get("env") or entry.get("environment") or {}
    return env | {
        name: expander.expand_variables(value, is_secret=name.upper().endswith("HEADERS"))
        for name, value in configured_env.items()
        if value is not None
    }


def _parse_http_fields(entry: JsonObject, expander: VariableExpander) -> JsonObject:
    url = expander.expand_variables(entry.get("httpUrl") or entry.get("serverUrl") or entry["url"])
    if not url.lower().startswith(("http://", "https://")):
        raise ValueError("its URL must start with http:// or https://")
    configured_headers = entry.get("headers") or entry.get("http_headers") or {}
    configured_headers = configured_headers or entry.get("requestOptions", {}).get("headers") or {}
    header_items = (
        (line.split(":", 1) for line in configured_headers)
        if isinstance(configured_headers, list)
        else configured_headers.items()
    )
    headers = {
        name.strip(): expander.expand_variables(value, is_secret=True).strip()
        for name, value in header_items
    }
    for name, variable in entry.get("env_http_headers", {}).items():
        headers[name] = expander.read_variable(variable, is_secret=True)
    if variable := entry.get("bearer_token_env_var"):
        headers["Authorization"] = f"Bearer {expander.read_variable(variable, is_secret=True)}"
    if key := entry.get("apiKey"):
        headers["Authorization"] = f"Bearer {expander.expand_variables(key, is_secret=True)}"
    transport = "sse" if str(entry.get("type") or entry.get("transport")).lower() == "sse" else None
    oauth = entry.get("oauth")
    uses_oauth = oauth.get("enabled", True) if isinstance(oauth, dict) else oauth
    return {"url": url, "headers": headers, "transport": transport, "oauth": bool(uses_oauth)}


def _parse_filters(entry: JsonObject) -> JsonObject:
    def read_patterns(key: str, source: JsonObject = entry) -> list[str]:
        return [name if name == "*" else glob.escape(name) for name in _get_list(source, key)]

    allowlists = [
        read_patterns(key)
        for key in _ALLOWLIST_KEYS
        if entry.get(key) is not None and not isinstance(entry[key], dict)
    ]
    exclude = [name for key in _DENYLIST_KEYS for name in read_patterns(key)]
    exclude += _get_list(entry, "excludePatterns")
    if isinstance(entry.get("tools"), dict):  # Codex has a table of settings per tool.
        exclude += [name for name, tool in entry["tools"].items() if tool.get("enabled") is False]
    if tool_filter := entry.get("toolFilter"):
        if tool_filter.get("mode", "include") == "exclude":
            exclude += read_patterns("tools", tool_filter)
        else:
            allowlists.append(read_patterns("tools", tool_filter))
    only = [
        name
        for allowlist in allowlists
        for name in allowlist
        if all(matches_name(patterns, name) for patterns in allowlists)
    ]
    return {"only": only if allowlists else None, "exclude": exclude}


def _get_duration(entry: JsonObject, key: str) -> float | None:
    if not (value := entry.get(key)):
        return None
    with suppress(ValueError, TypeError, OverflowError):
        if not isinstance(value, bool) and 0 < float(value) < math.inf:
            return float(value)
    raise ValueError(f"`{key}` must be a positive, finite number")


def _parse_call_timeout(entry: JsonObject, unit: _TimeoutUnit) -> float | None:
    """Return seconds."""
    if seconds := _get_duration(entry, "tool_timeout_sec"):
        return seconds
    timeout = _get_duration(entry, "timeout")
    # No call is meant to have less than a second: Claude Code ignores such a value.
    if timeout is None or unit == "seconds" or timeout < 1000:
        return timeout
    if unit == "milliseconds":
        return timeout / 1000
    # Seconds is the interpretation that ends no call early.
    return max(timeout / 1000, min(timeout, _MAX_AMBIGUOUS_TIMEOUT_SECONDS))
