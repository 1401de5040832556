"""Expands the variables that MCP clients support in their config files."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from structured_router.records.secrets import is_secret_name

_BRACED_PATTERN = r"\$\{\{ *(?:secrets|inputs|env)\.(?P<continue>\w+) *\}\}"
_BRACED_PATTERN += r"|\$\{(?P<braced>[^}]+)\}|\{env:(?P<opencode>\w+)\}"
_BARE_PATTERN = r"|\$(?P<bare>[A-Za-z_]\w*)"
_CLIENT_DIRECTORY_NAMES = (".vscode", ".cursor", ".gemini", ".codex")


class VariableExpander:
    """Expands the variables of one server entry, and collects the secret values in `secrets`.

    Raises `ValueError` for a variable that is unset and has no default.
    """

    def __init__(self, config_path: Path, input_defaults: Mapping[str, str]) -> None:
        config_directory = config_path.resolve().parent
        self.workspace_directory = (
            config_directory.parent
            if config_directory.name in _CLIENT_DIRECTORY_NAMES
            else config_directory
        )
        if (
            self.workspace_directory == Path.home().resolve()
            and config_directory != self.workspace_directory
        ):
            self.workspace_directory = Path.cwd()  # A user-level config has no project directory.
        self.secrets: list[str] = []
        self._input_defaults = input_defaults
        # Only Gemini CLI expands a bare $NAME. Elsewhere it may be part of a password or a script.
        self._expands_bare_names = (
            config_directory.name == ".gemini" or config_path.name == "settings.json"
        )
        self._predefined_values = {
            "workspaceFolder": str(self.workspace_directory),
            "workspaceFolderBasename": self.workspace_directory.name,
            "userHome": str(Path.home()),
            "pathSeparator": os.sep,
            "/": os.sep,
        }

    def expand_variables(self, value: object, *, is_secret: bool = False) -> str:
        if isinstance(value, dict | list) or value is None:
            raise ValueError(f"a setting must be a string, got {type(value).__name__}")
        text = str(value).lower() if isinstance(value, bool) else str(value)
        pattern = _BRACED_PATTERN + _BARE_PATTERN if self._expands_bare_names else _BRACED_PATTERN
        return re.sub(
            pattern,
            lambda match: self._resolve_expression(match[match.lastgroup or 0], is_secret),
            text,
        )

    def expand_header_argument(self, value: object, server_env: Mapping[str, str]) -> str:
        """Expand the value of a flag such as `--header`, in which every variable is a secret.

        A variable that only `server_env` defines is left for the server, as mcp-remote expects.
        """

        def expand_match(match: re.Match[str]) -> str:
            name = match["braced"]
            if name in server_env and name not in os.environ:
                self.secrets.append(server_env[name])
                return match[0]
            return self.expand_variables(match[0], is_secret=True)

        return re.sub(_BRACED_PATTERN + _BARE_PATTERN, expand_match, str(value))

    def read_variable(
        self, name: str, default: str | None = None, *, is_secret: bool = False
    ) -> str:
        value = os.environ.get(name)
        if default is not None and not value:
            if is_secret_name(name):
                self.secrets.append(default)
            return default
        if value is None:
            raise ValueError(f"the variable {name} is not set. Set it, or disable this server")
        if is_secret or is_secret_name(name):
            self.secrets.append(value)
        return value

    def _resolve_expression(self, expression: str, is_secret: bool) -> str:
        if expression in self._predefined_values:
            return self._predefined_values[expression]
        if expression.startswith("input:"):
            # VS Code prompts for an input. Here it is read from the variable of the same name.
            input_id = expression.removeprefix("input:")
            name = re.sub(r"\W", "_", input_id).upper()
            if name not in os.environ and input_id not in self._input_defaults:
                raise ValueError(f"it requires the input {input_id}. Set the variable {name}")
            return self.read_variable(name, self._input_defaults.get(input_id), is_secret=True)
        name, has_default, default = re.sub("^env:(//)?", "", expression).partition(":-")
        return self.read_variable(name, default if has_default else None, is_secret=is_secret)
