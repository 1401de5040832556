"""Identifies a request's client and content, and reads whether it declares itself a retry."""

import hashlib
import json
from dataclasses import dataclass

from starlette.requests import Request

from structured_router.records.base import JsonObject

# An allowlist, because other headers, such as `traceparent`, change with each retry.
_CLIENT_HEADERS = (
    *("authorization", "api-key", "x-api-key", "openai-organization", "openai-project"),
    *("user-agent", "x-forwarded-for", "x-forwarded-user", "x-openwebui-user-id"),
)
_CLIENT_FIELDS = ("user", "safety_identifier", "metadata")
_TRANSPORT_FIELDS = ("messages", "input", "stream", "stream_options")
_MAX_RETRY_COUNT_DIGITS = 9


@dataclass(frozen=True)
class RequestIdentity:
    client_id: str
    key: str
    """Equal for all attempts of a request, even if a retry changes the model or its options."""
    options_digest: str
    """Covers the other fields that determine the reply."""
    has_idempotency_key: bool
    retry_count: int | None
    """None if the client does not count its retries."""


def identify_request(request: Request, fields: JsonObject) -> RequestIdentity:
    headers = request.headers
    idempotency_key = headers.get("idempotency-key") or headers.get("x-idempotency-key")
    user = [*map(headers.get, _CLIENT_HEADERS), *map(fields.get, _CLIENT_FIELDS)]
    client_id = _compute_digest([request.client and request.client.host, user])
    # With an idempotency key, a retry may come from another address.
    scope = [
        headers.get("authorization"),
        headers.get("x-api-key"),
        *map(fields.get, _CLIENT_FIELDS),
        idempotency_key,
    ]
    count_text = headers.get("x-stainless-retry-count", "")[:_MAX_RETRY_COUNT_DIGITS]
    return RequestIdentity(
        client_id=client_id,
        key=_compute_digest(
            [scope if idempotency_key else client_id, fields.get("messages") or fields["input"]]
        ),
        options_digest=_compute_digest(
            {name: value for name, value in fields.items() if name not in _TRANSPORT_FIELDS}
        ),
        has_idempotency_key=bool(idempotency_key),
        retry_count=int(count_text) if count_text.isdecimal() else None,
    )


def _compute_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
