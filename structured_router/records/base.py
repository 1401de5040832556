"""The base of all state: frozen data that survives a JSON round trip."""

import json
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, ConfigDict

JsonObject = dict[str, Any]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def to_json(value: Any) -> str:
    """Return one line of JSON, with non-ASCII characters unescaped."""
    return json.dumps(value, ensure_ascii=False)


def map_strings(value: Any, transform: Callable[[str], str], *, include_keys: bool = False) -> Any:
    """Return JSON `value` with `transform` applied to each string; to keys if `include_keys`."""

    def map_value(item: Any) -> Any:
        match item:
            case str():
                return transform(item)
            case dict():
                return {
                    map_value(key) if include_keys else key: map_value(child)
                    for key, child in item.items()
                }
            case list() | tuple():
                return [map_value(child) for child in item]
        return item

    return map_value(value)
