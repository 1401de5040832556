"""Runs Python functions as tools."""

import inspect
import logging
import sys
import traceback
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any

import anyio

from structured_router.adapters.return_values import serialize_return_value
from structured_router.errors import AbortTurn, ToolError, UsageError
from structured_router.limits import MAX_YIELDED_ITEMS
from structured_router.records.base import JsonObject
from structured_router.records.secrets import redact_credentials, redact_secrets
from structured_router.records.tools import CallOutcome, ToolResult
from structured_router.schema.python import PythonTool, is_pydantic_model

logger = logging.getLogger(__name__)


class TurnAborted(Exception):
    """Carries the result to record for the tool whose exception is its `__cause__`."""

    def __init__(self, result: ToolResult) -> None:
        self.result = result


async def run_python_tool(
    tool: PythonTool,
    arguments: JsonObject,
    timeout_seconds: float,
    secrets: set[str] | None = None,
    abort_on: tuple[type[Exception], ...] = (),
) -> ToolResult:
    """Call the function. A timeout, and any exception but `abort_on`, is an error result.

    A Pydantic model has no code to run, so its result is the validated instance. An exception's
    traceback is logged, without `secrets` and without text that has the form of a credential.
    """
    report_exception = partial(_report_exception, tool.tool.name, secrets or set())
    try:
        values = tool.bind_arguments(arguments)
    except Exception as exc:
        return report_exception(exc, "not_run")
    if is_pydantic_model(tool.source):
        return serialize_return_value(values)
    try:
        call_function = tool.prepare_call(values)
    except UsageError as exc:
        raise TurnAborted(ToolResult(text=str(exc), outcome="not_run")) from exc
    items: list[Any] = []
    aborting_types: tuple[type[Exception], ...] = (AbortTurn, *abort_on)
    with anyio.move_on_after(timeout_seconds):
        try:
            return serialize_return_value(await _collect_result(call_function, items))
        except aborting_types as exc:
            name = type(exc).__name__
            text = f"{name}, which ended the turn."
            raise TurnAborted(ToolResult(text=text, outcome="failed", error_type=name)) from exc
        except (Exception, SystemExit) as exc:
            may_have_written = not tool.tool.read_only and (items or _is_transport_error(exc))
            return report_exception(exc, "unknown" if may_have_written else "failed")
    text = (
        f"{tool.tool.name} did not finish in {timeout_seconds:g} s, and may still be running. "
        "If it needs more time, increase the setting timeout."
    )
    return ToolResult(text=text, outcome="unknown")


async def _collect_result(call_function: Callable[[], Any], items: list[Any]) -> Any:
    """Return what the function returns, or `items`, which gets all that it yields."""

    def add_item(item: Any) -> None:
        if len(items) == MAX_YIELDED_ITEMS:
            raise ToolError(f"The tool yielded more than {MAX_YIELDED_ITEMS:,} items.")
        items.append(item)

    def call_in_thread() -> Any:
        if not isinstance(value := call_function(), Iterator):
            return value
        for item in value:
            add_item(item)
        return items

    # A thread cannot be cancelled, so after a timeout the function continues to run.
    value = await anyio.to_thread.run_sync(call_in_thread, abandon_on_cancel=True)
    if inspect.isawaitable(value):
        value = await value
    if not isinstance(value, AsyncIterator):
        return value
    async for item in value:
        add_item(item)
        await anyio.lowlevel.checkpoint()
    return items


def _report_exception(
    tool_name: str, secrets: set[str], error: BaseException, outcome: CallOutcome
) -> ToolResult:
    """Log the traceback, and return the result that the model reads."""
    if _is_tool_error(error):
        return ToolResult(text=redact_secrets(str(error), secrets), outcome=outcome)

    def redact_text(text: str) -> str:
        return redact_credentials(redact_secrets(text, secrets))

    # With `exc_info`, handlers would receive the exception's unredacted message.
    formatted_traceback = redact_text("".join(traceback.format_exception(error)).rstrip())
    logger.error("The tool %s raised an exception.\n%s", tool_name, formatted_traceback)
    error_type = type(error).__name__
    # These types usually describe an argument, which the model can correct.
    message = redact_text(str(error)) if isinstance(error, ValueError | LookupError) else ""
    text = f"{error_type}: {message}" if message else error_type
    return ToolResult(text=text, outcome=outcome, error_type=error_type)


def _is_tool_error(error: BaseException) -> bool:
    """Whether the tool raised `error` deliberately, with a message for the end user."""
    # The SDK is slow to import, and a tool that raises its exception has already imported it.
    sdk_errors = sys.modules.get("mcp.server.mcpserver.exceptions")
    if sdk_errors and isinstance(error, sdk_errors.ToolError):
        return not isinstance(error, sdk_errors.UnexpectedToolError)
    return isinstance(error, ToolError)


def _is_transport_error(error: BaseException) -> bool:
    """Whether `error` is or wraps a timeout or a connection error, as HTTP clients' errors do."""
    pending: list[BaseException | None] = [error]
    visited_ids = set()
    while pending:
        current = pending.pop()
        if isinstance(current, TimeoutError | ConnectionError):
            return True
        if current is not None and id(current) not in visited_ids:
            visited_ids.add(id(current))
            pending += [current.__cause__, current.__context__]
            pending += current.exceptions if isinstance(current, BaseExceptionGroup) else ()
    return False
