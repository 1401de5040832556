"""Sends the response to one request."""

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import Message, Send

from structured_router.proxy.dialects import build_error_body, format_error_chunk
from structured_router.records.base import JsonObject


class ResponseWriter:
    """Defers the headers until the first chunk, so that an earlier error sets the status code."""

    def __init__(self, request: Request, send: Send) -> None:
        self._request = request
        self._send = send
        self._sent_headers: Headers | None = None
        self.is_complete = False
        self.status_code: int | None = None

    async def send_message(self, message: Message) -> None:
        await self._send(message)
        if message["type"] == "http.response.start":
            self._sent_headers, self.status_code = (
                Headers(raw=message["headers"]),
                message["status"],
            )
        else:
            self.is_complete = not message.get("more_body")

    async def send_json(
        self, body: JsonObject, status_code: int = 200, headers: dict[str, str] | None = None
    ) -> None:
        response = JSONResponse(body, status_code, headers)
        await response(self._request.scope, self._request.receive, self.send_message)

    async def send_chunk(self, chunk: str, content_type: str, *, is_last: bool = False) -> None:
        if self._sent_headers is None:
            headers = [(b"content-type", content_type.encode())]
            await self.send_message(
                {"type": "http.response.start", "status": 200, "headers": headers}
            )
        await self.send_message(
            {"type": "http.response.body", "body": chunk.encode(), "more_body": not is_last}
        )

    async def send_error(self, status_code: int, message: str, *, should_retry: bool) -> None:
        encodable_message = message.encode(errors="replace").decode()
        body = build_error_body(self._request.scope["path"], status_code, encodable_message)
        if self._sent_headers is None:
            headers = {"Retry-After": "1"} if status_code == 429 else {}
            if not should_retry:
                headers["x-should-retry"] = "false"
            await self.send_json(body, status_code, headers)
        elif not self.is_complete and "content-length" not in self._sent_headers:
            content_type = self._sent_headers.get("content-type", "")
            chunk = format_error_chunk(self._request.scope["path"], body)
            await self.send_chunk(chunk, content_type, is_last=True)
