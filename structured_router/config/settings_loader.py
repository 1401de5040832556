"""Loads the CLI's settings. Flags override environment variables, which override the file."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from structured_router.core.policy import Policy
from structured_router.defaults import HOME_VARIABLE
from structured_router.errors import UsageError
from structured_router.records.base import Record
from structured_router.records.settings import Settings, get_home_directory
from structured_router.schema.contract import describe_error

type _Layer = Mapping[str, Any]

_VARIABLE_PREFIX = "STRUCTURED_ROUTER_"
_TOOL_SOURCES = ("servers", "config", "tools")
# `require` is omitted, because its purpose is to fail when no tool matches.
_RULE_LISTS = ("only", "exclude", "allow", "ask", "deny")
_COMMA_SEPARATED_LISTS = (*_RULE_LISTS, "require", "without")
# A comma inside a glob's character class is not a separator.
_LIST_ITEM = re.compile(r"(?:\[[^\[\]]*\]|[^,])+")
# A higher layer extends these lists, so that a flag cannot remove a configured restriction.
_CUMULATIVE_LISTS = ("deny", "ask", "exclude")
_RESTRICTING_LISTS = (*_CUMULATIVE_LISTS, "only")


class Sources(Record):
    """The model and the origins of the tools."""

    model: str | None = None
    escalate_to: str | None = None
    profile: str | None = None
    servers: tuple[str, ...] = ()
    config: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()


class LoadedSettings(Record):
    sources: Sources
    settings: Settings
    policy: Policy


_SECTIONS: dict[str, type[Record]] = {"sources": Sources, "settings": Settings, "policy": Policy}


def load_settings(flags: Mapping[str, Any]) -> LoadedSettings:
    """Merge `settings.toml`, the environment and `flags`. Raises `UsageError`.

    In `flags`, None, an empty string or an empty list means that the flag is absent.
    """
    toml_path = get_home_directory() / "settings.toml"
    file_values, environment_values = _read_configured_layers(toml_path)
    ollama_values = {"host": os.environ.get("OLLAMA_HOST")}
    values = _merge_layers([file_values, ollama_values, environment_values, flags])
    values["optional_patterns"] = _find_standing_patterns(values, _merge_layers([flags]))
    sections = {
        section_name: {name: values[name] for name in section.model_fields if name in values}
        for section_name, section in _SECTIONS.items()
    }
    try:
        return LoadedSettings.model_validate(sections)
    except ValidationError as exc:
        # The section name that starts the error's location is not part of the setting's name.
        detail = describe_error(exc).partition(".")[2]
        raise UsageError(
            f"Invalid setting {detail}. "
            f"Check the flags, the {_VARIABLE_PREFIX}* variables and {toml_path}."
        ) from exc


def _read_configured_layers(toml_path: Path) -> tuple[_Layer, _Layer]:
    variable_names = {name.upper() for name in os.environ} - {HOME_VARIABLE}
    has_variables = any(name.startswith(_VARIABLE_PREFIX) for name in variable_names)
    if not (has_variables or toml_path.exists()):
        return {}, {}
    # Importing pydantic-settings takes tens of milliseconds, so it is skipped if there is no input.
    from structured_router.config.settings_sources import read_setting_layers

    setting_names = [name for section in _SECTIONS.values() for name in section.model_fields]
    setting_names.remove("optional_patterns")
    return read_setting_layers(setting_names, toml_path=toml_path, variable_prefix=_VARIABLE_PREFIX)


def _merge_layers(layers: Iterable[_Layer]) -> dict[str, Any]:
    """Merge `layers`, which are in ascending order of precedence."""
    merged: dict[str, Any] = {}
    for layer in layers:
        values = {
            name: _normalize_value(name, value)
            for name, value in layer.items()
            if value not in (None, "", [], ())
        }
        if not values.keys().isdisjoint(_TOOL_SOURCES):
            merged = {name: value for name, value in merged.items() if name not in _TOOL_SOURCES}
        for name in values.keys() & _CUMULATIVE_LISTS:
            values[name] = [*merged.get(name, ()), *values[name]]
        merged |= values
    return merged


def _find_standing_patterns(values: _Layer, flag_values: _Layer) -> list[str]:
    """Return the patterns that come only from the file or a variable, which may match no tool."""
    flag_patterns = [
        pattern for name in (*_RULE_LISTS, "require") for pattern in flag_values.get(name, ())
    ]
    return [
        pattern
        for name in _RULE_LISTS
        for pattern in values.get(name, ())
        if isinstance(pattern, str) and pattern not in flag_patterns
    ]


def _normalize_value(name: str, value: Any) -> Any:
    """Convert `value` to a flat list if the setting `name` is a list. Raises `UsageError`."""
    if name not in (*_TOOL_SOURCES, *_COMMA_SEPARATED_LISTS):
        return value
    items = value if isinstance(value, list | tuple) else [value]
    # A tool source is not split, because a command line or a path may contain a comma.
    if name in _TOOL_SOURCES:
        return items
    parts = [part for item in items for part in _split_item(item)]
    if not parts and name in _RESTRICTING_LISTS:
        raise UsageError(f"`{name}` has no pattern, got {value!r}. Name a tool, or omit `{name}`.")
    return parts


def _split_item(item: Any) -> list[Any]:
    if not isinstance(item, str):
        return [item]
    # As a glob, a JSON array would be one character class, and would silently match no tool.
    with suppress(ValueError, RecursionError):
        if re.match(r'\s*\[\s*"', item):
            return [part for element in json.loads(item) for part in _split_item(element)]
    return [part.strip() for part in _LIST_ITEM.findall(item) if part.strip()]
