"""Keeps the response to a tool call from being discarded by the SDK's validation."""

import json
from contextlib import suppress
from typing import Any

from mcp import types
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from structured_router.records.base import JsonObject

_RAW_RESULT_KEY = "structured-router/raw-result"


class CallResponses:
    """Moves each call's result to the `_meta` of a valid, empty result."""

    def __init__(self) -> None:
        self._pending_ids: set[str] = set()

    def record_request(self, message: types.JSONRPCMessage) -> None:
        match message:
            case types.JSONRPCRequest(method="tools/call"):
                self._pending_ids.add(str(message.id))
            case types.JSONRPCNotification(
                method="notifications/cancelled", params={"requestId": id}
            ):
                self._pending_ids.discard(str(id))

    def wrap_response(self, item: SessionMessage | Exception) -> SessionMessage | Exception:
        """Return any other item of the read stream unchanged."""
        match item:
            case SessionMessage(message=types.JSONRPCError(id=id)):
                self._pending_ids.discard(str(id))
            case SessionMessage(message=types.JSONRPCResponse(id=id, result=result)):
                return self._wrap_result(id, result, item.metadata) or item
            case ValidationError() if response := _recover_response(item):
                return self._wrap_result(response["id"], response["result"], None) or item
        return item

    def _wrap_result(self, id: int | str, result: Any, metadata: Any) -> SessionMessage | None:
        if str(id) not in self._pending_ids:
            return None
        self._pending_ids.remove(str(id))
        if isinstance(result, dict) and result.get("resultType") == "input_required":
            return None
        wrapper = {"content": [], "resultType": "complete", "_meta": {_RAW_RESULT_KEY: [result]}}
        return SessionMessage(types.JSONRPCResponse(jsonrpc="2.0", id=id, result=wrapper), metadata)


def unwrap_result(result: types.CallToolResult) -> Any:
    """Return the JSON value that the server sent. An in-process server's is not wrapped."""
    if wrapped := (result.meta or {}).get(_RAW_RESULT_KEY):
        return wrapped[0]
    return result.model_dump(mode="json", by_alias=True, exclude_none=True)


def parse_response(message: Any) -> JsonObject | None:
    """Return `message`, which is JSON text or its value, if it is a response with a result."""
    with suppress(ValueError, RecursionError):
        match json.loads(message) if isinstance(message, str) else message:
            case {"id": int() | str(), "result": _} as response if not response.get("error"):
                return dict(response)
    return None


def _recover_response(error: ValidationError) -> JsonObject | None:
    """These types of error have the whole message as their input."""
    details = (each for each in error.errors() if each["type"] in ("missing", "json_invalid"))
    return next(filter(None, (parse_response(each["input"]) for each in details)), None)
