"""Sizes past which input is refused. Each is far above what real tools and users send."""

from typing import Any

MAX_TOOLS = 20_000
MAX_SCHEMA_BYTES = 512 * 1024
MAX_SCHEMA_EXPANSION = 100_000
"""Subschemas in one schema, each counted once for every reference or union that reaches it."""
MAX_EVALUATIONS = 1_000_000
"""Subschemas that Pydantic or `unevaluated*` may apply to a value, plus one per character of it."""
MAX_ERROR_REPORT_BYTES = 64 * 1024 * 1024
"""Estimated size of one value's schema errors, past which it is rejected without details."""
MAX_DEPTH = 100
MAX_RESULT_CHARACTERS = 64 * 1024 * 1024
MAX_YIELDED_ITEMS = 1_000_000
MAX_ROW_CHARACTERS = 16 * 1024 * 1024
VALIDATOR_TIMEOUT_SECONDS = 60.0


def is_nested_too_deeply(value: Any) -> bool:
    """Whether lists and objects in `value` nest past `MAX_DEPTH`. Needs no recursion."""
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list | tuple)
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
        if not level:
            return False
    return True
