"""Lists and reads the resources and prompts of one MCP server."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any

from mcp import Client, MCPError, types

from structured_router.adapters.mcp_results import convert_call_result
from structured_router.limits import MAX_TOOLS
from structured_router.records.server_content import PromptArgument, Resource, ServerPrompt
from structured_router.records.tools import ToolResult


async def read_pages[Page: types.PaginatedResult](
    list_page: Callable[..., Awaitable[Page]],
) -> AsyncIterator[Page]:
    """An empty cursor is a valid one, although some servers mean the end by it."""
    yield (page := await list_page(cursor=None))
    seen_cursors = set()
    while (cursor := page.next_cursor) is not None and cursor not in seen_cursors:
        seen_cursors.add(cursor)
        if len(seen_cursors) > MAX_TOOLS:
            raise ValueError(f"it lists more than {MAX_TOOLS} pages, which is the maximum")
        try:
            yield (page := await list_page(cursor=cursor))
        except MCPError:
            if cursor:
                raise
            return


async def _collect_items(list_page: Callable[..., Awaitable[Any]], field_name: str) -> list[Any]:
    try:
        return [item async for page in read_pages(list_page) for item in getattr(page, field_name)]
    except MCPError as error:
        if error.code != types.METHOD_NOT_FOUND:
            raise
        return []


async def list_resources(client: Client, server: str) -> list[Resource]:
    items = await _collect_items(client.list_resources, "resources")
    items += await _collect_items(client.list_resource_templates, "resource_templates")
    resources = (
        Resource(
            server=server,
            uri=str(getattr(item, "uri", None) or item.uri_template),
            name=item.name,
            description=item.description or "",
            mime_type=item.mime_type,
            is_template=isinstance(item, types.ResourceTemplate),
        )
        for item in items
    )
    return list(dict.fromkeys(resources))


async def list_prompts(client: Client, server: str) -> list[ServerPrompt]:
    prompts = (
        ServerPrompt(
            server=server,
            name=item.name,
            description=item.description or "",
            arguments=tuple(
                PromptArgument(
                    name=x.name, description=x.description or "", required=bool(x.required)
                )
                for x in item.arguments or ()
            ),
        )
        for item in await _collect_items(client.list_prompts, "prompts")
    )
    return list(dict.fromkeys(prompts))


async def read_resource(client: Client, uri: str) -> ToolResult:
    contents = (await client.read_resource(uri)).contents
    blocks = [{"type": "resource", "resource": _dump_model(each)} for each in contents]
    return convert_call_result({"content": blocks})


async def get_prompt(
    client: Client, name: str, arguments: Mapping[str, str]
) -> list[tuple[str, ToolResult]]:
    """Return the role and the content of each message."""
    messages = (await client.get_prompt(name, dict(arguments))).messages
    return [(x.role, convert_call_result({"content": [_dump_model(x.content)]})) for x in messages]


def _dump_model(model: Any) -> Any:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)
