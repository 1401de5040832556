"""The proxy's settings, and its checks of the Origin, Host and Authorization headers."""

import secrets
from urllib.parse import urlsplit

from pydantic import Field, PositiveInt
from starlette.requests import Request

from structured_router.defaults import (
    API_KEY_VARIABLE,
    DEFAULT_PROXY_MAX_REQUESTS,
    DEFAULT_PROXY_PORT,
)
from structured_router.errors import UsageError
from structured_router.records.base import Record
from structured_router.records.server_specs import is_loopback


class HttpError(Exception):
    """An error that the proxy sends to the client with `status_code`."""

    def __init__(self, status_code: int, message: str, *, should_retry: bool = True) -> None:
        super().__init__(message)
        self.status_code = status_code
        self.should_retry = should_retry
        """False disables the automatic retry of OpenAI's SDKs, whatever the status code."""


class ProxySettings(Record):
    """The proxy's address, access control and limits."""

    bind: str = "127.0.0.1"
    port: int = Field(default=DEFAULT_PROXY_PORT, ge=0, le=65535)
    api_key: str | None = Field(default=None, repr=False)
    origins: tuple[str, ...] = ()
    """The allowed values of the Origin header. Any other is rejected, including localhost."""
    manage_models: bool = False
    """Forward the endpoints that pull, create, copy, push and delete models."""
    max_body_size: PositiveInt = 32 * 1024 * 1024
    """The maximum size of a request body, in bytes."""
    max_requests: PositiveInt = DEFAULT_PROXY_MAX_REQUESTS
    """The maximum number of running and queued requests."""
    concurrency: PositiveInt | None = None
    """The maximum number of concurrent decisions for each model."""

    def check_bind_address(self) -> None:
        """Raise `UsageError` if `bind` is not a loopback address and there is no `api_key`."""
        if not (is_loopback(self.bind) or self.api_key):
            raise UsageError(
                f"bind={self.bind!r} is not a loopback address, so the proxy needs an API key. "
                f"Set {API_KEY_VARIABLE}."
            )


def check_origin_header(request: Request, settings: ProxySettings) -> None:
    """Reject cross-origin requests, which any web page can make a browser send to loopback."""
    origin = request.headers.get("origin")
    if origin is not None and origin not in settings.origins:
        raise HttpError(
            403,
            f"Origin header {origin!r} is not allowed. Start the proxy with --origin to allow it.",
        )


def check_host_header(request: Request, settings: ProxySettings) -> None:
    """Reject a non-loopback host unless there is an API key, to prevent DNS rebinding."""
    host_header = request.headers.get("host", "")
    try:
        hostname = urlsplit(f"//{host_header}").hostname
    except ValueError:
        hostname = None
    if not (settings.api_key or is_loopback(hostname) or hostname == "0.0.0.0"):
        raise HttpError(
            403,
            f"Host header {host_header!r} is not a loopback address. "
            f"Use a loopback address, or start the proxy with {API_KEY_VARIABLE} set.",
        )


def check_api_key(request: Request, settings: ProxySettings) -> None:
    if not settings.api_key:
        return
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    keys = (token if scheme.lower() == "bearer" else "", request.headers.get("x-api-key", ""))
    if not any(secrets.compare_digest(x.strip().encode(), settings.api_key.encode()) for x in keys):
        raise HttpError(
            401,
            "The Authorization header is missing or invalid. "
            "Send the proxy's API key as `Authorization: Bearer KEY`, or as `x-api-key`.",
        )
