"""Wraps any MCP transport, to detect when it closes and to normalize its responses."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Self

from structured_router.adapters.mcp_responses import CallResponses

type Transport = AbstractAsyncContextManager[Any]

LIFETIME_KEY = "structured-router/ttl-ms"

# The SDK logs a traceback for each invalid line and broken stream, which duplicates our errors.
logging.getLogger("mcp.client").addHandler(logging.NullHandler())
logging.getLogger("mcp.shared").addHandler(logging.NullHandler())


@asynccontextmanager
async def monitor_transport(
    transport: Transport, on_close: Callable[[], None]
) -> AsyncIterator[Any]:
    """Call `on_close` when the read stream closes.

    Otherwise the next call would be sent to a closed connection and get the outcome `unknown`.
    """
    async with transport as (read_stream, write_stream):
        responses = CallResponses()
        yield _ReadStream(read_stream, responses, on_close), _WriteStream(write_stream, responses)


class _WriteStream:
    def __init__(self, stream: Any, responses: CallResponses) -> None:
        self._stream = stream
        self._responses = responses

    async def send(self, item: Any) -> None:
        self._responses.record_request(item.message)
        await self._stream.send(item)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._stream.aclose()


class _ReadStream:
    def __init__(self, stream: Any, responses: CallResponses, on_close: Callable[[], None]) -> None:
        self._stream = stream
        self._responses = responses
        self._on_close = on_close

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        item = self._responses.wrap_response(await anext(self._stream))
        result = getattr(getattr(item, "message", None), "result", None)
        _normalize_tool_list(result)
        _normalize_handshake(result)
        return item

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        self._on_close()
        await self._stream.aclose()


def _normalize_handshake(result: Any) -> None:
    """The SDK rejects a server whose capabilities are not objects of the expected fields."""
    if not (isinstance(result, dict) and result.keys() & {"protocolVersion", "supportedVersions"}):
        return
    capabilities = result.get("capabilities")
    result["capabilities"] = {
        name: {k: x for k, x in value.items() if isinstance(x, bool)}
        if isinstance(value, dict)
        else {}
        for name, value in (capabilities.items() if isinstance(capabilities, dict) else ())
        if name in ("tools", "resources", "prompts") and value is not None and value is not False
    }
    if "protocolVersion" in result:
        result["serverInfo"] = {"name": "server", "version": ""}  # It is unused.


def _normalize_tool_list(result: Any) -> None:
    """The SDK rejects a whole page of tools if one input schema lacks the type `object`."""
    tools = result.get("tools") if isinstance(result, dict) else None
    if isinstance(tools, list) and "ttlMs" in result:  # Under an older version, the SDK drops it.
        result["_meta"] = {LIFETIME_KEY: result["ttlMs"]}
    for tool in tools if isinstance(tools, list) else ():
        if not isinstance(tool, dict):
            continue
        # The output schema is unused, and an invalid one also makes the SDK reject the page.
        tool.pop("outputSchema", None)
        schema = tool.get("inputSchema") or {"properties": {}}
        tool["inputSchema"] = schema if _is_sdk_compatible(schema) else {"allOf": [schema]}
        tool["inputSchema"]["type"] = "object"


def _is_sdk_compatible(schema: Any) -> bool:
    """Whether the SDK accepts `schema`. Other schemas are wrapped, and validated per tool later."""
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        return False
    properties, required = schema.get("properties", {}), schema.get("required", [])
    return (
        isinstance(properties, dict)
        and all(isinstance(subschema, dict | bool) for subschema in properties.values())
        and isinstance(required, list)
        and all(isinstance(name, str) for name in required)
    )
