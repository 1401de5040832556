"""Tells a failure of the infrastructure, which a later run retries, from a failure of the row."""

import re

from structured_router.adapters.long_integers import RoundedIntegerError
from structured_router.errors import (
    ContextOverflow,
    ConversationError,
    ModelError,
    RepairFailed,
    ServerError,
)
from structured_router.records.base import JsonObject

# 401, 403, 407, 408 and 429 depend on the host's state, and the other 4xx statuses on the request.
_REJECTED_REQUEST = re.compile(r"failed with status 4(?!0[1378]|29)\d\d|invalid JSON schema")
# Format 1 has no `retry` field, so its rows are classified by the messages of that release.
_FORMAT_1_MODEL_ERROR = re.compile(
    r"Line \d+: Ollama at \S+ (failed with status|gave no reply in|sent an empty reply)"
)
_FORMAT_1_STORAGE_ERROR = re.compile(r"Line \d+: Cannot use .* the disk's space")
_FORMAT_1_SERVER_ERROR = re.compile(r"The server .+? (did not start|was not started): ")


def is_infrastructure_error(error: Exception) -> bool:
    if isinstance(error, ModelError):
        is_invalid_row = isinstance(error, RepairFailed | ContextOverflow | RoundedIntegerError)
        return not (is_invalid_row or _REJECTED_REQUEST.search(str(error)))
    return isinstance(error, ServerError | ConversationError)


def is_format_1_row(report: JsonObject) -> bool:
    return "review_reason" not in report


def is_server_start_failure(result_text: str) -> bool:
    """Whether a result in format 1, which has no `outcome`, says that its server did not start."""
    return bool(_FORMAT_1_SERVER_ERROR.match(result_text))


def is_retryable(report: JsonObject) -> bool:
    """Whether the output row with the fields `report` failed because of the infrastructure."""
    if not is_format_1_row(report):
        return bool(report.get("retry"))
    if not (error := report.get("error")):
        return False
    if _FORMAT_1_MODEL_ERROR.match(error):
        return not _REJECTED_REQUEST.search(error)
    if _FORMAT_1_STORAGE_ERROR.match(error):
        return True
    return bool(report.get("calls")) and not may_have_run_call(report)


def may_have_run_call(report: JsonObject) -> bool:
    """Whether a second execution of the row from its start could repeat a call."""
    calls = report.get("calls", ())
    if not is_format_1_row(report):
        return any(call.get("outcome") != "not_run" for call in calls)
    # Format 1 omits a call whose result the journal failed to save.
    return bool(_FORMAT_1_STORAGE_ERROR.match(report["error"])) or not all(
        call.get("is_error") and is_server_start_failure(call["result"]) for call in calls
    )
