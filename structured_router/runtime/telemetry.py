"""Spans and log records of turns. They hold names and counts, and no text of a request.

The spans use OpenTelemetry's API alone, so they cost nothing until an SDK is set up.
"""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from structured_router.defaults import APP_NAME, TURN_LOGGER_NAME
from structured_router.errors import ModelError, RepairFailed
from structured_router.records.conversation import Conversation
from structured_router.records.decisions import Decision, Usage
from structured_router.records.run_context import get_run_context
from structured_router.records.secrets import redact_secrets
from structured_router.records.tools import ToolResult

_tracer = trace.get_tracer(APP_NAME)
_logger = logging.getLogger(TURN_LOGGER_NAME)
# The caller gets each of these as a value or an exception, so they need no default output.
_logger.addHandler(logging.NullHandler())


@contextmanager
def _start_span(
    name: str, operation: str, attributes: dict[str, str | None], kind: SpanKind = SpanKind.INTERNAL
) -> Iterator[Span]:
    attributes = attributes | {
        "operation.name": operation,
        "conversation.id": get_run_context().conversation_id,
    }
    # An error's message can quote argument values, so only its type is recorded.
    with _tracer.start_as_current_span(
        name,
        kind=kind,
        attributes={f"gen_ai.{key}": value for key, value in attributes.items() if value},
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield span
        except Exception as exc:
            _record_error(
                span,
                type(
                    exc.__cause__ if operation == "execute_tool" and exc.__cause__ else exc
                ).__name__,
            )
            raise


def start_turn_span(conversation: Conversation) -> AbstractContextManager[Span]:
    attributes = {
        "agent.name": APP_NAME,
        "provider.name": "ollama",
        "request.model": conversation.model,
    }
    return _start_span(f"invoke_agent {APP_NAME}", "invoke_agent", attributes)


@contextmanager
def start_decision_span(
    conversation: Conversation, model_name: str, strategy: str, secrets: set[str]
) -> Iterator[Span]:
    attributes: dict[str, str | None] = {"provider.name": "ollama", "request.model": model_name}
    with _start_span("decide", "chat", attributes, SpanKind.CLIENT) as span:
        span.set_attribute("structured_router.strategy", strategy)
        try:
            yield span
        except ModelError as error:
            detail = (
                f"{len(error.attempts)} invalid replies"
                if isinstance(error, RepairFailed)
                else error
            )
            _logger.error(
                "The model %s failed in conversation %s with %s: %s",
                model_name,
                conversation.id,
                type(error).__name__,
                redact_secrets(str(detail), secrets),
            )
            raise


def start_call_span(name: str, call_id: str, arguments: str | None) -> AbstractContextManager[Span]:
    attributes = {"tool.name": name, "tool.call.id": call_id, "tool.call.arguments": arguments}
    return _start_span(f"execute_tool {name}", "execute_tool", attributes)


def _record_error(span: Span, error_type: str) -> None:
    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR)


def record_usage(span: Span, usage: Usage) -> None:
    span.set_attribute("gen_ai.usage.input_tokens", usage.prompt_tokens)
    span.set_attribute("gen_ai.usage.output_tokens", usage.output_tokens)


def record_decision(span: Span, decision: Decision, conversation: Conversation) -> None:
    record_usage(span, decision.usage)
    span.set_attribute("structured_router.calls", [call.name for call in decision.calls])
    if decision.confidence is not None:
        span.set_attribute("structured_router.confidence", decision.confidence)
    if repair_count := decision.usage.repairs:
        span.set_attribute("structured_router.repairs", repair_count)
        _logger.warning(
            "A decision of %s in conversation %s needed %d repair(s).",
            decision.model,
            conversation.id,
            repair_count,
        )


def record_result(span: Span, name: str, call_id: str, result: ToolResult) -> None:
    if result.is_error:
        _record_error(span, "tool_error")
        _logger.warning(
            "The call %s to %s in conversation %s ended as %s.",
            call_id,
            name,
            get_run_context().conversation_id,
            result.outcome,
        )
