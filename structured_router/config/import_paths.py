"""Imports a Python object that the command line names as `module:name` or `file.py:name`."""

import pkgutil
import re
import sys
from pathlib import Path
from typing import Any

from structured_router.errors import UsageError

_IMPORT_PATH = re.compile(r"(.+\.py|[\w.]+):([\w.]+)")


def is_import_path(text: str) -> bool:
    return bool(_IMPORT_PATH.fullmatch(text)) and not Path(text).exists()


def import_object(import_path: str) -> Any:
    """A module is also looked for in the working directory. Raises `UsageError`."""
    module_name, _, name = import_path.rpartition(":")
    directory = Path.cwd()
    if module_name.endswith(".py"):
        path = Path(module_name).expanduser().absolute()
        directory, module_name = path.parent, path.stem
    # Last, so that a file there cannot replace a library that is imported later.
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
    try:
        return pkgutil.resolve_name(f"{module_name}:{name}")
    except Exception as exc:
        raise UsageError(
            f"Cannot import {import_path}: {type(exc).__name__}: {exc}. Write it as module:Name or "
            "file.py:Name, and install that module's dependencies beside structured-router."
        ) from exc
