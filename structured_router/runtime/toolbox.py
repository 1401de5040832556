"""Joins servers, functions and bare definitions into one toolset, and runs its calls."""

import asyncio
import hashlib
import logging
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from cachetools import LRUCache

from structured_router.adapters.functions import run_python_tool
from structured_router.core.patterns import check_pattern, matches_tool
from structured_router.errors import InvalidCall, ServerError, UsageError
from structured_router.records.elicitation import Elicit
from structured_router.records.secrets import redact_secrets
from structured_router.records.server_specs import ServerSpec, is_loopback
from structured_router.records.settings import Settings
from structured_router.records.tools import Call, Tool, ToolResult
from structured_router.schema.python import PythonTool
from structured_router.schema.toolset import Toolset, ToolSource, Validators, read_tool

if TYPE_CHECKING:
    from mcp.server import MCPServer, Server

    from structured_router.adapters.mcp_server import McpServer

type ServerSource = str | ServerSpec | MCPServer[Any] | Server[Any]
"""A bundled server's name, a URL, a command line, a `ServerSpec`, or a server of the MCP SDK."""

# In bytes of definitions, which take many times that once they are compiled.
_TOOLSET_CACHE_BYTES = 4 * 1024 * 1024
_MIN_TOOLSET_BYTES = _TOOLSET_CACHE_BYTES // 32

log = logging.getLogger(__name__)


class _ServerEntry(NamedTuple):
    spec: ServerSpec
    in_process_server: Any = None


class Toolbox:
    def __init__(
        self,
        servers: Sequence[ServerSource],
        tools: Iterable[ToolSource],
        settings: Settings,
        validators: Validators,
        elicit: Elicit | None,
        abort_on: Sequence[type[Exception]] = (),
    ) -> None:
        self._settings = settings
        self._validators = validators
        self._elicit = elicit
        self._local_tools = [*dict.fromkeys(map(read_tool, tools))]
        reserved_names = {_get_tool(source).server for source in self._local_tools}
        self._entries = _deduplicate_server_names([*map(_read_server, servers)], reserved_names)
        self._abort_on = tuple(abort_on)
        self._servers: dict[str, McpServer] = {}
        self._refresh_lock = asyncio.Lock()
        self._server_identities: dict[str, str] = {}
        self._unfiltered_tools: list[Tool] = []
        self._toolset = Toolset([])
        self._request_toolsets: LRUCache[Hashable, tuple[Toolset, int]] = LRUCache(
            _TOOLSET_CACHE_BYTES, getsizeof=lambda entry: entry[1]
        )
        self._cache_lock = threading.Lock()  # The proxy compiles on worker threads.
        self.server_errors: dict[str, str] = {}
        """Why each unavailable server did not start."""
        specs = [entry.spec for entry in self._entries]
        self.server_names = tuple(spec.name for spec in specs)
        self.bundled_server_names = tuple(spec.name for spec in specs if spec.is_bundled)
        self.secrets = {secret for spec in specs for secret in spec.secrets}

    async def open(self) -> None:
        """Start the servers concurrently. Raises `ServerError` if failures leave no tool."""
        for spec, in_process_server in self._entries:
            # Importing the SDK takes longer than most commands that do not need it.
            from structured_router.adapters.mcp_server import McpServer

            is_remote = spec.url and not is_loopback(urlsplit(spec.url).hostname)
            if self._settings.local_only and is_remote:
                raise UsageError(
                    f"The server {spec.name} is not on loopback, which local_only requires."
                )
            server = McpServer(spec, self._settings, self._elicit, in_process_server)
            self._servers[spec.name] = server
        await self._rebuild_toolset(is_startup=True)
        self._check_tool_names()

    @property
    def available_servers(self) -> list[McpServer]:
        return [x for name, x in self._servers.items() if name not in self.server_errors]

    async def close(self) -> None:
        await asyncio.gather(*(server.close() for server in self._servers.values()))

    async def get_toolset(self) -> Toolset:
        """Return the current tools. A server that reported a change is listed again."""
        if self._refresh_lock.locked() or any(
            server.has_stale_tools for server in self._servers.values()
        ):
            await self._rebuild_toolset(is_startup=False)
        return self._toolset

    async def select_toolset(self, tools: Iterable[ToolSource | str] | None) -> Toolset:
        """Return a request's own `tools`, or without them the current ones."""
        return await self.get_toolset() if tools is None else self.build_request_toolset(tools)

    async def _rebuild_toolset(self, *, is_startup: bool) -> None:
        async with self._refresh_lock:
            stale_servers = [server for server in self._servers.values() if server.has_stale_tools]
            previous_tools = [server.tools for server in stale_servers]
            errors = [
                *filter(None, await asyncio.gather(*map(self._refresh_server, stale_servers)))
            ]
            if is_startup or previous_tools != [server.tools for server in stale_servers]:
                self._toolset = Toolset(self._collect_sources(), validators=self._validators)
                errors += self._toolset.skipped.values()
        if is_startup and errors and not self._toolset:
            raise ServerError("\n".join(["No tools are available.", *errors]))
        for error in errors:
            log.warning("%s", error)

    async def _refresh_server(self, server: McpServer) -> str | None:
        """Return the error message, if it fails and did not fail the last time."""
        try:
            await server.refresh_tools()
        except ServerError as exc:
            is_repeated = server.spec.name in self.server_errors
            self.server_errors[server.spec.name] = str(exc)
            return None if is_repeated else str(exc)
        self.server_errors.pop(server.spec.name, None)
        return None

    def _collect_sources(self) -> list[Tool | PythonTool]:
        server_tools = [
            tool
            for server in self._servers.values()
            for tool in server.tools
            if _passes_filters(tool, server.spec.only, server.spec.exclude)
        ]
        sources = [*self._local_tools, *server_tools]
        name_counts = Counter(_get_tool(source).name for source in sources)
        sources = [_prefix_colliding_name(source, name_counts) for source in sources]
        self._unfiltered_tools = [
            *map(_get_tool, sources),
            *(tool for server in self._servers.values() for tool in server.tools),
        ]
        return self._filter_sources(sources)

    def _filter_sources(self, sources: Iterable[Tool | PythonTool]) -> list[Tool | PythonTool]:
        """The filters are for the router's own tools, and not for those of a proxy's client."""
        only, exclude = self._settings.only or None, self._settings.exclude
        return [
            source
            for source in sources
            if (tool := _get_tool(source)).origin == "client"
            or _passes_filters(tool, only, exclude)
        ]

    def build_request_toolset(self, tools: Iterable[ToolSource | str]) -> Toolset:
        """Compile one request's own tools, under the same filters and validators, with a cache."""
        sources = self._filter_sources(map(self._read_request_tool, tools))
        definitions = [_get_tool(source).model_dump_json().encode() for source in sources]
        functions = tuple(id(source.source) for source in sources if isinstance(source, PythonTool))
        key = (hashlib.sha256(b"\n".join(definitions)).digest(), functions)
        with self._cache_lock:
            if entry := self._request_toolsets.get(key):
                return entry[0]
        toolset = Toolset(sources, validators=self._validators)
        for error in toolset.skipped.values():
            log.warning("%s", error)
        size = min(max(sum(map(len, definitions)), _MIN_TOOLSET_BYTES), _TOOLSET_CACHE_BYTES)
        with self._cache_lock:
            self._request_toolsets[key] = toolset, size
        return toolset

    def _read_request_tool(self, source: ToolSource | str) -> Tool | PythonTool:
        """A name, or an entry of the router's toolset, stands for the router's own tool."""
        tool = self._toolset[source] if isinstance(source, str) else read_tool(source)
        if isinstance(tool, Tool) and tool.origin == "function":
            return self._toolset.functions.get(tool.name, tool)
        return tool

    def _check_tool_names(self) -> None:
        for pattern in self._settings.require:
            if not any(matches_tool([pattern], tool) for tool in self._toolset):
                raise ServerError(
                    f"The required tool {pattern} is missing. Check the servers and filters."
                )
        self.check_patterns(only=self._settings.only, exclude=self._settings.exclude)
        aliases = {alias for tool in self._unfiltered_tools for alias in tool.aliases}
        for name in self._validators:
            if name not in aliases:
                nearest = get_close_matches(name, aliases, n=1, cutoff=0)
                suggestion = f" Did you mean {nearest[0]!r}?" if nearest else ""
                raise UsageError(f"There is a validator for {name}, but no such tool.{suggestion}")

    def check_patterns(self, **patterns_by_setting: Sequence[str]) -> None:
        """Raises `UsageError` for a name that matches no tool, which would silently do nothing."""
        if not self._unfiltered_tools:
            return  # Each request brings its own tools.
        for setting, patterns in patterns_by_setting.items():
            for pattern in patterns:
                if pattern not in self._settings.optional_patterns and not check_pattern(
                    setting, pattern, self._unfiltered_tools, self.server_errors
                ):
                    log.warning("%s has %r, which matches no available tool.", setting, pattern)

    def get_server_instructions(self, toolset: Toolset) -> dict[str, str]:
        """Return the redacted instructions of the servers of `toolset` that have any, by name."""
        return {
            server.spec.name: redact_secrets(server.instructions, self.secrets)
            for server in self._select_servers(toolset)
            if server.instructions
        }

    def has_external_stdio_tool(self, toolset: Toolset) -> bool:
        """Whether a tool of `toolset` belongs to a stdio server that is not bundled."""
        specs = (server.spec for server in self._select_servers(toolset))
        return any(spec.command and not (spec.url or spec.is_bundled) for spec in specs)

    def _select_servers(self, toolset: Toolset) -> list[McpServer]:
        server_names = {tool.server for tool in toolset if tool.origin == "server"}
        return [server for name, server in self._servers.items() if name in server_names]

    def get_server_identity(self, tool: Tool) -> str | None:
        if tool.origin != "server" or tool.server not in self._servers:
            return None
        if tool.server not in self._server_identities:
            spec = self._servers[tool.server].spec
            self._server_identities[tool.server] = spec.compute_identity()
        return self._server_identities[tool.server]

    async def execute_call(
        self,
        call: Call,
        toolset: Toolset,
        on_progress: Callable[[float, float | None, str | None], None] | None = None,
    ) -> ToolResult:
        """Run a call that has been validated. Raises `InvalidCall` for a bare definition."""
        tool = toolset[call.name]
        if function := toolset.functions.get(tool.name):
            return await run_python_tool(
                function, call.arguments, self._settings.timeout, self.secrets, self._abort_on
            )
        if tool.origin == "server" and tool.server in self._servers:
            return await self._servers[tool.server].call_tool(tool, call.arguments, on_progress)
        raise InvalidCall(
            f"{call.name} is only a definition, with nothing to run. "
            "Use `route` to decide without running, or give its server."
        )


def _get_tool(source: Tool | PythonTool) -> Tool:
    return source if isinstance(source, Tool) else source.tool


def _passes_filters(tool: Tool, only: Sequence[str] | None, exclude: Sequence[str]) -> bool:
    return (only is None or matches_tool(only, tool)) and not matches_tool(exclude, tool)


def _prefix_colliding_name(
    source: Tool | PythonTool, name_counts: Counter[str]
) -> Tool | PythonTool:
    if not isinstance(source, Tool) or source.server is None or name_counts[source.name] == 1:
        return source
    name = source.prefixed_name
    while name in name_counts:
        name += "_"
    name_counts[name] = 1
    return source.model_copy(update={"name": name, "original_name": source.name})


def _read_server(source: ServerSource) -> _ServerEntry:
    if isinstance(source, str | ServerSpec):
        return _ServerEntry(ServerSpec.parse(source) if isinstance(source, str) else source)
    if not hasattr(source, "run"):
        raise UsageError(
            f"servers has an entry of type {type(source).__name__}. "
            "Give a name, a URL, a command line, a ServerSpec or an MCPServer."
        )
    return _ServerEntry(ServerSpec(name=source.name or "server"), source)


def _deduplicate_server_names(
    entries: list[_ServerEntry], reserved_names: set[str | None]
) -> list[_ServerEntry]:
    """Drop repeated specs, and number the other servers that share a name."""
    entries_by_name: dict[str, _ServerEntry] = {}
    for index, (spec, in_process_server) in enumerate(entries):
        if in_process_server is None and _ServerEntry(spec) in entries[:index]:
            continue
        name, number = spec.name, 1
        while name in entries_by_name or name in reserved_names:
            number += 1
            name = f"{spec.name}{number}"
        renamed_spec = spec.model_copy(update={"name": name})
        entries_by_name[name] = _ServerEntry(renamed_spec, in_process_server)
    return list(entries_by_name.values())
