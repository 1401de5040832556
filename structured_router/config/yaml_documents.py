"""Parses YAML without the conversions that would change a token, a version or a date."""

from typing import Any

import yaml


class _Loader(yaml.SafeLoader):
    """`0123`, `1.10`, `no` and `2026-01-02` stay text."""


def _construct_scalar(loader: _Loader, node: yaml.ScalarNode) -> Any:
    value = yaml.SafeLoader.yaml_constructors[node.tag](loader, node)
    is_exact = isinstance(value, int | float) and str(value).lower() == node.value.lower()
    return value if is_exact else node.value


for _type_name in ("int", "float", "bool", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_type_name}", _construct_scalar)


def parse_yaml(text: str) -> Any:
    """Raises `ValueError`, whose message quotes none of `text`."""
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as exc:
        line = f" at line {exc.problem_mark.line + 1}" if exc.problem_mark else ""
        raise ValueError(f"{line}: {exc.problem}") from None
    except (yaml.YAMLError, RecursionError, ValueError) as exc:
        raise ValueError(f": {type(exc).__name__}") from None
