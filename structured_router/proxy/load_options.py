"""The model options that make Ollama reload a model when they differ between two requests."""

import json

from structured_router.records.base import JsonObject
from structured_router.records.settings import Settings

_LOAD_OPTION_NAMES = (
    *("num_ctx", "num_batch", "num_gpu", "main_gpu", "use_mmap", "num_thread"),
    "draft_num_predict",
)


def select_load_options(options: JsonObject) -> JsonObject:
    """Each is an integer or a boolean. A value of another type is left for Ollama to reject."""
    return {
        name: options[name] for name in _LOAD_OPTION_NAMES if isinstance(options.get(name), int)
    }


def get_default_load_options(settings: Settings) -> JsonObject:
    """Return the load options of a routed request whose client sets none."""
    return select_load_options({"num_ctx": settings.context} | settings.options)


def add_load_options(body: bytes, fields: JsonObject, load_options: JsonObject) -> bytes:
    """Return `body`, which decodes to `fields`, with each of `load_options` that it lacks."""
    options = fields.get("options") or {}
    if not isinstance(options, dict):
        return body
    missing = {name: value for name, value in load_options.items() if options.get(name) is None}
    if not missing:
        return body
    return json.dumps(fields | {"options": options | missing}, ensure_ascii=False).encode()
