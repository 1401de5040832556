"""HTTP requests to Ollama, with timeouts, retries and error translation."""

import asyncio
import json
import ssl
from collections.abc import Callable
from contextlib import suppress

import httpx
from pydantic_core import from_json

from structured_router.adapters.ollama_address import (
    find_proxy,
    hide_connection_variables,
    parse_host,
)
from structured_router.errors import (
    ContextOverflow,
    ModelError,
    ModelNotFound,
    ModelUnavailable,
    RequestRejected,
    RouterClosed,
    RunawayGeneration,
    UsageError,
)
from structured_router.records.base import JsonObject
from structured_router.records.server_specs import is_loopback

try:
    import ollama
except ValueError, ImportError, httpx.InvalidURL:
    # Importing it builds a client from the environment, which it reads less leniently.
    with hide_connection_variables():
        import ollama

_RETRY_DELAYS_SECONDS = (0.25, 1.0)
_CONNECT_TIMEOUT_SECONDS = 10
_DEFAULT_TIMEOUT_SECONDS = 30
_MAX_ERROR_CHARACTERS = 300
_UNSUPPORTED_STATUSES = (400, 405, 501)
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
# Ollama reports these with status 500, although a retry would fail too.
_PERMANENT_ERROR_PHRASES = (
    "invalid JSON schema",
    "more system memory",
    "unable to load model",
    "vocabulary",
)


class _TransientError(ModelError):
    """An error after which a retry may succeed."""


class _NotOllama(ModelUnavailable, RequestRejected):
    """The server lacks an endpoint."""


class OllamaHttp(ollama.AsyncClient):
    """Reuses the official client's headers, and sends arbitrary request fields."""

    def __init__(self, host: str | None, *, local_only: bool = False) -> None:
        try:
            url = parse_host(host)
            super().__init__(
                "localhost",
                timeout=httpx.Timeout(None, connect=_CONNECT_TIMEOUT_SECONDS),
                limits=httpx.Limits(max_connections=None, max_keepalive_connections=32),
                auth=(url.username, url.password) if url.userinfo else None,
                proxy=find_proxy(url),
                trust_env=False,
                # Loading the certificates takes longer than a request to a local Ollama.
                verify=httpx.create_ssl_context()
                if url.scheme == "https"
                else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            )
        except (ValueError, ImportError, httpx.InvalidURL) as exc:
            raise UsageError(
                f"host is not a valid address, or its proxy is unusable ({exc}). "
                "Set --host or OLLAMA_HOST to HOST:PORT, and check HTTP_PROXY and NO_PROXY."
            ) from exc
        self.http_client: httpx.AsyncClient = self._client
        self.http_client.base_url = url.copy_with(userinfo=b"")
        self.address = f"{url.scheme}://{url.netloc.decode()}"
        self._has_responded = False
        if local_only and not is_loopback(url.host):
            raise UsageError(
                f"Ollama at {self.address} is not on loopback, which local_only requires. "
                "Use a loopback host, or remove --local-only."
            )

    async def fetch_json(
        self,
        path: str,
        body: JsonObject | None = None,
        *,
        timeout_seconds: float = _DEFAULT_TIMEOUT_SECONDS,
    ) -> JsonObject:
        """As `send_request`, for a response that is not streamed."""
        return (await self.send_request(path, body, timeout_seconds=timeout_seconds))[-1]

    async def send_request(
        self,
        path: str,
        body: JsonObject | None = None,
        *,
        timeout_seconds: float = _DEFAULT_TIMEOUT_SECONDS,
        on_chunk: Callable[[JsonObject], None] | None = None,
    ) -> list[JsonObject]:
        """POST `body`, or GET without one. Return the response's JSON objects, one per chunk."""
        for retry_delay in (*_RETRY_DELAYS_SECONDS, None):
            chunks: list[JsonObject] = []
            try:
                async with asyncio.timeout(timeout_seconds):
                    await self._send_once(path, body, chunks, on_chunk)
                return chunks
            except TimeoutError as exc:
                raise ModelError(
                    f"Ollama at {self.address} sent no reply in {timeout_seconds:g} s. "
                    "Use a smaller model, or increase the setting model_timeout."
                ) from exc
            except _TransientError as exc:
                # A retry would duplicate the chunks that `on_chunk` has already received.
                if retry_delay is None or (chunks and on_chunk):
                    is_disconnected = isinstance(exc.__cause__, httpx.TransportError)
                    raise (ModelUnavailable if is_disconnected else ModelError)(str(exc)) from exc
                await asyncio.sleep(retry_delay)
        raise AssertionError("the last attempt returns or raises")

    async def _send_once(
        self,
        path: str,
        body: JsonObject | None,
        chunks: list[JsonObject],
        on_chunk: Callable[[JsonObject], None] | None,
    ) -> None:
        if self.http_client.is_closed:
            raise RouterClosed("The router was closed before the model request finished.")
        content = None if body is None else json.dumps(body, separators=(",", ":"))
        try:
            async with self.http_client.stream(
                "POST" if body else "GET", path, content=content
            ) as response:
                self._has_responded = True
                if response.is_error:
                    await response.aread()
                    raise self._translate_error(response.status_code, response.text, body)
                partial_line = bytearray()
                # aiter_lines would also split at Unicode separators inside JSON strings.
                async for data in response.aiter_bytes():
                    partial_line += data
                    if b"\n" in data:
                        *lines, partial_line = partial_line.split(b"\n")
                        self._parse_lines(lines, chunks, on_chunk)
                self._parse_lines([partial_line], chunks, on_chunk)
        except httpx.RequestError as exc:
            if self._has_responded or not isinstance(
                exc, httpx.ConnectError | httpx.ConnectTimeout
            ):
                cause = str(exc) or type(exc).__name__
                raise _TransientError(
                    f"The connection to Ollama at {self.address} was lost ({cause}). "
                    "Check that it is running."
                ) from exc
            raise ModelUnavailable(
                f"No Ollama at {self.address}. Run `ollama serve`, or set --host or OLLAMA_HOST."
            ) from exc
        if not chunks:
            raise _TransientError(
                f"Ollama at {self.address} sent an empty response. Check its log."
            )

    def _parse_lines(
        self,
        lines: list[bytearray],
        chunks: list[JsonObject],
        on_chunk: Callable[[JsonObject], None] | None,
    ) -> None:
        for line in filter(bytearray.strip, lines):
            try:
                chunk = dict(from_json(line))
            except (ValueError, TypeError) as exc:
                raise ModelUnavailable(
                    f"{self.address} is not Ollama: its response is not a JSON object, "
                    "or is nested too deeply. "
                    "Check --host or OLLAMA_HOST."
                ) from exc
            if "error" in chunk:
                raise self._translate_error(500, line.decode(errors="replace"), None)
            chunks.append(chunk)
            if on_chunk:
                on_chunk(chunk)

    def _translate_error(self, status: int, text: str, body: JsonObject | None) -> ModelError:
        detail: object = text
        with suppress(ValueError, LookupError, TypeError):
            detail = from_json(text)["error"]
        detail = str(detail).strip()[:_MAX_ERROR_CHARACTERS]
        if "context length" in detail or "context size" in detail:
            return ContextOverflow()
        if "token repeat limit" in detail:
            return RunawayGeneration(detail)
        if status == 404 and body and "model" in detail:
            return ModelNotFound(
                f"Ollama at {self.address} has no model {body['model']}. "
                f"Run `ollama pull {body['model']}`, or see `ollama list`."
            )
        if status == 404:
            return _NotOllama(
                f"{self.address} is not Ollama: it returned HTTP 404. Check --host or OLLAMA_HOST."
            )
        is_transient = status in _TRANSIENT_STATUSES and not any(
            phrase in detail for phrase in _PERMANENT_ERROR_PHRASES
        )
        message = f"Ollama at {self.address} failed with status {status}: {detail}"
        if status in _UNSUPPORTED_STATUSES:
            return RequestRejected(message)
        return _TransientError(message) if is_transient else ModelError(message)
