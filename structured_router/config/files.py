"""Reads JSON, TOML, YAML and tool definition files. Errors name the file and the cause."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

import pyjson5

from structured_router.errors import SchemaError, UsageError
from structured_router.limits import MAX_DEPTH
from structured_router.records.tools import Tool

type FilePath = str | os.PathLike[str]


def read_text(path: FilePath) -> str:
    try:
        return Path(path).expanduser().read_text(encoding="utf-8-sig")
    except OSError as exc:
        raise UsageError(f"Cannot read {path}: {exc.strerror}. Check the path.") from exc
    except UnicodeDecodeError as exc:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from exc


def read_document(path: FilePath) -> Any:
    """Parse TOML or YAML by the suffix, and any other file as JSON5. Raises `UsageError`."""
    text = read_text(path)
    if Path(path).suffix.lower() == ".toml":
        try:
            return tomllib.loads(text)
        except tomllib.TOMLDecodeError as exc:
            raise UsageError(f"{path} is not valid TOML: {exc}.") from exc
    if Path(path).suffix.lower() in (".yaml", ".yml"):
        from structured_router.config.yaml_documents import parse_yaml

        try:
            return parse_yaml(text)
        except ValueError as exc:
            raise UsageError(f"{path} is not valid YAML{exc}.") from exc
    if not text.strip():
        raise UsageError(f"{path} is empty. Expected a JSON document.")
    try:
        return pyjson5.decode(text, maxdepth=2 * MAX_DEPTH)
    except pyjson5.Json5Exception as exc:
        offset_match = re.search(r"near (\d+)", str(exc.message))
        location = (
            f" at line {text.count(chr(10), 0, int(offset_match[1]) - 1) + 1}"
            if offset_match
            else ""
        )
        detail = re.sub(r" near \d+", "", str(exc.message))
        raise UsageError(f"{path} is not valid JSON{location}: {detail}.") from exc


def read_tools(path: FilePath) -> list[Tool]:
    """Read a JSON list of tool definitions, or `{"tools": [...]}`."""
    document = read_document(path)
    definitions = document.get("tools") if isinstance(document, dict) else document
    if not isinstance(definitions, list):
        raise UsageError(f'{path} must contain a list of tools, or {{"tools": [...]}}.')
    try:
        return [
            Tool.from_definition(definition, server=Path(path).stem) for definition in definitions
        ]
    except SchemaError as exc:
        raise UsageError(f"{path}: {exc}") from exc
