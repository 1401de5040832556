"""Formats the errors of an MCP server for the user."""

import errno

from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import ConnectionClosedError

from structured_router.defaults import BUNDLED_SERVERS
from structured_router.records.secrets import redact_secrets
from structured_router.records.server_specs import ServerSpec

AUTHORIZATION_STATUSES = (401, 403)
SIGN_IN_REMEDY = "Provide a valid token with --token-env or its `headers`, or use --oauth"

_MAX_ERROR_CHARACTERS = 500
_RESOURCE_ERRNOS = (errno.ENOSPC, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN)


def format_error(spec: ServerSpec, error: BaseException) -> str:
    """Return the message of `error`, redacted and truncated."""
    if isinstance(error, ConnectionClosedError):
        error = error.__cause__ or error
    text = redact_secrets(str(error).strip() or type(error).__name__, spec.secrets)
    return text[:_MAX_ERROR_CHARACTERS].rstrip(".")


def describe_startup_failure(
    spec: ServerSpec, error: BaseException | None, status: int, timeout_seconds: float
) -> str:
    """Return the cause and the remedy. `status` is the last HTTP status, or 0."""
    if error is None:
        return (
            f"it did not respond in {timeout_seconds:g} s. "
            "If it needs more time, increase the setting startup_timeout"
        )
    if spec.cwd and not spec.cwd.is_dir():
        return f"its working directory {spec.cwd} does not exist. Create it, or change `cwd`"
    if isinstance(error, OSError) and error.errno in _RESOURCE_ERRNOS:
        return f"{error.strerror}. Free that resource, or raise its limit"
    if spec.command and isinstance(error, FileNotFoundError):
        return (
            f"there is no program {spec.command[0]}. Install it, specify its absolute path, "
            f"or use a bundled server ({', '.join(BUNDLED_SERVERS)})"
        )
    if status in AUTHORIZATION_STATUSES and not isinstance(error, OAuthError):
        return f"it denied access (HTTP {status}). {SIGN_IN_REMEDY}"
    if spec.command and isinstance(error, ConnectionClosedError):
        return "its process exited. Run its command in a terminal to see the cause"
    summary = format_error(spec, error).partition("\n")[0].rstrip(".")
    status_suffix = f" (HTTP {status})" if status >= 400 else ""
    return f"{summary}{status_suffix}. Check its {'URL' if spec.url else 'command'}"
