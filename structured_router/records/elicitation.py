"""A server's question to the user in the middle of a call, which MCP calls elicitation."""

from collections.abc import Awaitable, Callable

from structured_router.records.base import JsonObject, Record


class ServerQuestion(Record):
    server: str
    message: str
    form: JsonObject
    """The JSON Schema of the answer: an object of plain fields."""

    @property
    def defaults(self) -> JsonObject:
        fields = self.form.get("properties", {}).items()
        return {
            name: field["default"] for name, field in fields if field.get("default") is not None
        }


type Elicit = Callable[[ServerQuestion], Awaitable[JsonObject | None]]
"""Returns the values of the form's fields, or None to decline."""
