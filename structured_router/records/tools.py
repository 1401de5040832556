"""Tools, calls and results."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from structured_router.errors import SchemaError
from structured_router.limits import is_nested_too_deeply
from structured_router.records.base import JsonObject, Record, to_json
from structured_router.records.schema_spellings import normalize_schema

type ToolOrigin = Literal["function", "server", "client", "definition"]
"""What runs a tool: a Python callable, an MCP server, a client of the proxy, or nothing."""
type CallOutcome = Literal["succeeded", "failed", "not_run", "unknown"]

_SCHEMA_KEYS = ("inputSchema", "input_schema", "parameters")


class Tool(Record):
    name: str
    description: str = ""
    input_schema: JsonObject
    server: str | None = None
    origin: ToolOrigin = "definition"
    original_name: str | None = None
    """The name on its server, where a name collision gave `name` a prefix."""
    read_only: bool = False
    writes: bool = False
    """Explicitly marked as not read-only, which makes a Python function wait for approval.

    Any tool that is not `read_only` counts as a write, whatever this field is.
    """
    destructive: bool = True
    """Meaningful only for a tool that is not read-only."""
    idempotent: bool = False
    open_world: bool = True

    def __hash__(self) -> int:
        return hash((self.name, self.description))

    @property
    def aliases(self) -> tuple[str, ...]:
        """Every name that a policy, a filter or a validator may use for it.

        They include the prefixed name, so that a pattern does not depend on a name collision.
        """
        if self.server is None:
            return (self.name,)
        name = self.original_name or self.name
        return tuple(dict.fromkeys((self.name, name, f"{self.server}/{name}", self.prefixed_name)))

    @property
    def prefixed_name(self) -> str:
        """Its name where another server has a tool of the same name."""
        prefix = re.sub(r"[^\w-]", "_", self.server or "")
        return f"{prefix}_{self.original_name or self.name}"

    @property
    def action_words(self) -> str:
        """Its name and the start of its description: its author's words for what it does."""
        return f"{self.name} {self.description.partition(' ')[0]}"

    @classmethod
    def from_definition(
        cls, definition: Any, *, server: str | None = None, origin: ToolOrigin = "definition"
    ) -> Self:
        """Read a tool in MCP or OpenAI function form, or raise `SchemaError`."""
        if isinstance(definition, Mapping):
            definition = definition.get("function", definition)
        name = definition.get("name") if isinstance(definition, Mapping) else None
        if not isinstance(name, str) or not name:
            raise SchemaError(
                'A tool definition must be an object such as {"name": "add", "inputSchema": {}}, '
                f"got {str(definition)[:80]}."
            )
        schemas = (definition[key] for key in _SCHEMA_KEYS if definition.get(key) is not None)
        schema = next(schemas, {"type": "object", "properties": {}})
        if isinstance(schema, str | list):  # Serialized twice, or an empty array of PHP.
            with suppress(ValueError, RecursionError):
                schema = json.loads(schema or "{}") if isinstance(schema, str) else schema or {}
        if not isinstance(schema, Mapping):
            raise SchemaError(
                f"The input schema of {name} must be a JSON object, got {type(schema).__name__}."
            )
        hints = definition.get("annotations")
        hints = hints if isinstance(hints, Mapping) else {}
        return cls(
            name=name,
            description=str(definition.get("description") or definition.get("title") or ""),
            input_schema=dict(schema)
            if is_nested_too_deeply(schema)
            else normalize_schema(dict(schema)),
            server=server,
            origin=origin,
            read_only=hints.get("readOnlyHint") is True,
            writes=hints.get("readOnlyHint") is False,
            destructive=hints.get("destructiveHint") is not False,
            open_world=hints.get("openWorldHint") is not False,
            idempotent=hints.get("idempotentHint") is True,
        )


class Call(Record):
    """A tool's name and its arguments, exactly as they were chosen."""

    name: str
    arguments: JsonObject
    instance: Any = Field(default=None, exclude=True, repr=False)
    """The arguments as an instance of the Pydantic model, where one serves as the tool."""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Call):
            return NotImplemented
        return (self.name, self.arguments) == (other.name, other.arguments)

    def __str__(self) -> str:
        return f"{self.name} {to_json(self.arguments)}"


class ToolResult(Record):
    """What a tool returned, whole. `text` names the parts that are not text."""

    text: str
    is_error: bool = False
    """Whether `outcome` is anything but `succeeded`."""
    outcome: CallOutcome = "succeeded"
    """`unknown` means that the call may have taken effect, as after a timeout."""
    error_type: str | None = None
    """The class of the exception that a Python tool raised."""
    call_id: str | None = None
    """The `Run.id` that this result belongs to."""
    structured: Any = None
    attachments: tuple[JsonObject, ...] = ()
    """Images, audio and binary resources, as MCP content blocks."""

    @model_validator(mode="before")
    @classmethod
    def _derive_outcome(cls, fields: Any) -> Any:
        """Either of `outcome` and `is_error` determines the other."""
        if not isinstance(fields, dict):
            return fields
        outcome = fields.get("outcome") or ("failed" if fields.get("is_error") else "succeeded")
        return fields | {"outcome": outcome, "is_error": outcome != "succeeded"}
