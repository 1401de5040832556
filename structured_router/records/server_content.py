"""The resources and prompts that MCP servers offer beside their tools."""

from structured_router.records.base import Record


class Resource(Record):
    server: str
    uri: str
    """A template has `{placeholders}` to fill in."""
    name: str
    description: str = ""
    mime_type: str | None = None
    is_template: bool = False


class PromptArgument(Record):
    name: str
    description: str = ""
    required: bool = False


class ServerPrompt(Record):
    server: str
    name: str
    description: str = ""
    arguments: tuple[PromptArgument, ...] = ()
