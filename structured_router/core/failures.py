"""Reports calls from the call log, so that no answer and no error can misstate them."""

from collections.abc import Iterable

from structured_router.records.base import to_json
from structured_router.records.conversation import Conversation, Run, Turn
from structured_router.text import truncate_text

_MAX_REASON_CHARACTERS = 200
_MAX_ARGUMENT_CHARACTERS = 120
_PREDICATES = {
    "succeeded": "succeeded",
    "failed": "failed",
    "not_run": "was not made",
    "unknown": "has an unknown outcome",
}


def find_failures(turn: Turn) -> list[Run]:
    """Return every run of `turn` that did not succeed. A later success does not undo one."""
    return [run for run in turn.runs if run.failed]


def format_failure_notice(failures: Iterable[Run]) -> str:
    """Return one line for each failure, to open an answer with."""
    return "".join(dict.fromkeys(map(format_outcome, failures)))


def remove_failure_notice(turn: Turn) -> Turn:
    """A model that sees the notice as its own past words repeats it for a call that succeeded."""
    response = turn.response
    if not response or not (failures := find_failures(turn)):
        return turn
    for line in format_failure_notice(failures).splitlines():
        response = response.removeprefix(line).lstrip()
    *earlier_steps, step = turn.steps
    step = step.model_copy(
        update={"decision": step.decision.model_copy(update={"response": response})}
    )
    return turn.model_copy(update={"steps": (*earlier_steps, step)})


def format_call_log(conversation: Conversation) -> str:
    """State which calls of the current turn were started, without their values, for an error."""
    outcomes = [
        f"{run.call.name} ({run.result.outcome if run.result else 'unknown'})"
        for run in conversation.turn.runs
        if run.state == "started" or (run.result and run.result.outcome != "not_run")
    ]
    if not outcomes:
        return ""
    return f"These calls of conversation {conversation.id} ran: {', '.join(outcomes)}."


def format_outcome(run: Run) -> str:
    """Return one line that states how `run` ended."""
    assert run.result is not None
    # An exception's message is for the programmer, and the answer is for the end user.
    reason = run.result.error_type or run.result.text[:_MAX_REASON_CHARACTERS]
    line = f"The call to {run.call.name} {_PREDICATES[run.result.outcome]}"
    is_summary = run.failed or "\n" not in reason.strip()
    line += f": {' '.join(reason.split()).rstrip('.')}." if is_summary and reason else "."
    if given := {name: value for name, value in run.call.arguments.items() if value is not None}:
        arguments = truncate_text(to_json(given), _MAX_ARGUMENT_CHARACTERS)
        line += f" Its arguments were {arguments}."
    return f"{line}\n"
