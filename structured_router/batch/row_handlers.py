"""Processes one row: makes a single decision, or executes a complete turn."""

import asyncio
import hashlib
import json
from dataclasses import replace
from typing import Any

from structured_router.batch.journal import Journal, build_journal_id
from structured_router.batch.results import RowResult
from structured_router.batch.review import describe_failed_calls, review_answer, review_decision
from structured_router.batch.rows import Row
from structured_router.core.failures import find_failures
from structured_router.errors import RouterError, UsageError
from structured_router.records.conversation import Answer, Conversation
from structured_router.records.secrets import redact_credentials
from structured_router.records.tools import ToolResult
from structured_router.runtime.driver import Driver
from structured_router.runtime.turn_setup import prepare_turn
from structured_router.schema.contract import Contract
from structured_router.storage.store import Store


def read_row_tools(row: Row) -> list[Any] | None:
    tools = row.fields.get("tools")
    tools = None if tools == "" else tools
    if not isinstance(tools, list | None):
        raise UsageError(f"`tools` must be a list of tool definitions, got {type(tools).__name__}.")
    return tools


async def route_row(
    driver: Driver, row: Row, *, output_contract: Contract | None = None
) -> RowResult:
    """Make one decision for `row`, and execute no call."""
    tools = read_row_tools(row)
    conversation, goal = await prepare_turn(
        driver, row.request, tools=tools, output=output_contract
    )
    if tools is None and not (goal.toolset or output_contract):
        raise UsageError(
            "The row has no `tools`, and neither has the router. Add `tools` to the row, or pass "
            "--server, --config or --tools."
        )
    decision = await driver.make_decision(conversation, replace(goal, needs_answer=False))
    return RowResult(
        row=row,
        decision=decision,
        review_reasons=review_decision(decision, goal.toolset, driver),
        has_output=output_contract is not None,
        output=_parse_output(decision.response, output_contract),
    )


async def execute_row(
    driver: Driver,
    row: Row,
    *,
    output_contract: Contract | None,
    journal: Journal,
    store: Store | None,
) -> RowResult:
    """Run the turn of `row`, and save it to `store` if it pauses for approval.

    `journal` records each call before it starts, so that a resumed batch never repeats a call.
    """
    if row.fields.get("tools"):
        raise UsageError(
            "The row's `tools` are definitions, which cannot be executed. Remove `tools` from the "
            "row, or omit --execute."
        )
    driver = driver.with_store(journal)
    conversation, goal = await prepare_turn(driver, row.request, output=output_contract)
    conversation = await _restore_progress(driver, row, conversation)
    try:
        answer = await driver.run_turn(conversation, goal)
        paused_conversation_id = None
        if answer.pending and store:
            paused_conversation_id = await _save_paused_conversation(
                answer, driver.with_store(store)
            )
    except RouterError as exc:
        # Calls that ran before the exception may have had side effects, so the row reports them.
        exc.conversation = exc.conversation or await _load_conversation(driver, conversation.id)
        raise
    except Exception as exc:  # For example, a bug in the user's validator.
        error = RouterError(redact_credentials(f"{type(exc).__name__}: {exc}"))
        error.conversation = await _load_conversation(driver, conversation.id)
        raise error from exc
    turn, settings = answer.conversation.turn, driver.settings
    notice = describe_failed_calls(find_failures(turn), driver.toolbox.secrets)
    return RowResult(
        row=row,
        answer=answer,
        paused_conversation_id=paused_conversation_id,
        failure_reason=notice or _describe_step_limit(answer, settings.max_steps),
        review_reasons=[
            *filter(None, [notice]),
            *review_answer(answer, driver.effective_policy, settings.max_calls),
        ],
        has_output=output_contract is not None,
        output=_parse_output(turn.response, output_contract),
    )


async def _load_conversation(driver: Driver, id: str) -> Conversation | None:
    assert driver.store is not None
    return await asyncio.to_thread(driver.store.get, id)


async def _restore_progress(driver: Driver, row: Row, conversation: Conversation) -> Conversation:
    """Add the steps that an earlier run journaled. The request is the input's, unredacted."""
    conversation = conversation.model_copy(update={"id": build_journal_id(row)})
    if (journaled := await _load_conversation(driver, conversation.id)) is None:
        return conversation
    turn = conversation.turn.model_copy(update={"steps": journaled.turn.steps})
    # If the journal failed to save a result, the output row may have it.
    for call in row.previous_report.get("calls", ()):
        if (run := turn.pending) and run.state == "started" and run.id == call.get("id"):
            result = ToolResult(text=call["result"], outcome=call["outcome"])
            turn = turn.with_run(run.with_state("finished", result))
    return conversation.with_turn(turn)


def _describe_step_limit(answer: Answer, max_steps: int) -> str | None:
    if answer.status == "limit_reached":
        return f"The turn reached max_steps={max_steps}. Increase it, or split the request."
    return None


async def _save_paused_conversation(answer: Answer, driver: Driver) -> str:
    """Save the conversation to the driver's store, for `resume`, and return its id there."""
    assert answer.pending is not None
    # A resumed batch derives the same id, so that a call never has two copies to approve.
    id = hashlib.sha256(f"{answer.conversation.id} {answer.pending.id}".encode()).hexdigest()[:12]
    if await _load_conversation(driver, id) is None:
        await driver.save_conversation(answer.conversation.model_copy(update={"id": id}))
    return id


def _parse_output(response: str | None, output_contract: Contract | None) -> Any:
    return (response and json.loads(response)) if output_contract else None
