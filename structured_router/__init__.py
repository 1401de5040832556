"""Reliable tool calling for any Ollama model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from structured_router.async_router import AsyncRouter
    from structured_router.core.policy import Policy
    from structured_router.errors import (
        AbortTurn,
        InvalidCall,
        MissingValue,
        RepairFailed,
        RouterError,
        ToolError,
    )
    from structured_router.records.conversation import Answer, Conversation, Run, Step, Turn
    from structured_router.records.decisions import Candidate, Decision, Evidence, Usage
    from structured_router.records.elicitation import ServerQuestion
    from structured_router.records.events import (
        Decided,
        Event,
        Repair,
        Stopped,
        Text,
        ToolFinished,
        ToolProgress,
        ToolStarted,
    )
    from structured_router.records.model import (
        Message,
        Model,
        ModelInfo,
        Prompt,
        Reply,
        Scores,
        Token,
    )
    from structured_router.records.profile import Profile
    from structured_router.records.run_context import RunContext
    from structured_router.records.server_content import Resource, ServerPrompt
    from structured_router.records.server_specs import ServerSpec
    from structured_router.records.settings import Settings
    from structured_router.records.tools import Call, Tool, ToolResult
    from structured_router.router import Router
    from structured_router.runtime.readiness import Readiness
    from structured_router.schema.python import tool
    from structured_router.schema.toolset import Toolset
    from structured_router.storage.sqlite import SqliteStore
    from structured_router.storage.store import MemoryStore, Store

    __version__: str

__all__ = [
    "AbortTurn",
    "Answer",
    "AsyncRouter",
    "Call",
    "Candidate",
    "Conversation",
    "Decided",
    "Decision",
    "Event",
    "Evidence",
    "InvalidCall",
    "MemoryStore",
    "Message",
    "MissingValue",
    "Model",
    "ModelInfo",
    "Policy",
    "Profile",
    "Prompt",
    "Readiness",
    "Repair",
    "RepairFailed",
    "Reply",
    "Resource",
    "Router",
    "RouterError",
    "Run",
    "RunContext",
    "Scores",
    "ServerPrompt",
    "ServerQuestion",
    "ServerSpec",
    "Settings",
    "SqliteStore",
    "Step",
    "Stopped",
    "Store",
    "Text",
    "Token",
    "Tool",
    "ToolError",
    "ToolFinished",
    "ToolProgress",
    "ToolResult",
    "ToolStarted",
    "Toolset",
    "Turn",
    "Usage",
    "tool",
]

# Names load on first use, so that `--help` and the bundled servers start quickly.
_MODULES = {
    "async_router": ("AsyncRouter",),
    "core.policy": ("Policy",),
    "errors": (
        "AbortTurn",
        "InvalidCall",
        "MissingValue",
        "RepairFailed",
        "RouterError",
        "ToolError",
    ),
    "records.conversation": ("Answer", "Conversation", "Run", "Step", "Turn"),
    "records.decisions": ("Candidate", "Decision", "Evidence", "Usage"),
    "records.elicitation": ("ServerQuestion",),
    "records.events": (
        "Decided",
        "Event",
        "Repair",
        "Stopped",
        "Text",
        "ToolFinished",
        "ToolProgress",
        "ToolStarted",
    ),
    "records.model": ("Message", "Model", "ModelInfo", "Prompt", "Reply", "Scores", "Token"),
    "records.server_specs": ("ServerSpec",),
    "records.settings": ("Settings",),
    "records.tools": ("Call", "Tool", "ToolResult"),
    "records.run_context": ("RunContext",),
    "runtime.readiness": ("Readiness",),
    "records.profile": ("Profile",),
    "records.server_content": ("Resource", "ServerPrompt"),
    "router": ("Router",),
    "schema.python": ("tool",),
    "schema.toolset": ("Toolset",),
    "storage.sqlite": ("SqliteStore",),
    "storage.store": ("MemoryStore", "Store"),
}

# Hidden from type checkers, which would otherwise accept any misspelt import.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return import_module("importlib.metadata").version("structured-router")
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
