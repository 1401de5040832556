"""The real MCP servers that the benchmarks of whole tasks run on."""

import os
import sys
from pathlib import Path

from benchmarks.cases import BENCHMARKS_DIRECTORY
from structured_router import ServerSpec

_CERTIFICATE_VARIABLES = ("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE")


def build_servers(files_directory: Path, memory_path: Path) -> dict[str, ServerSpec]:
    commands = {
        "memory": (*ServerSpec.parse("memory").command, "--db", str(memory_path)),
        "orders": (sys.executable, str(BENCHMARKS_DIRECTORY / "orders_server.py")),
        "files": ("npx", "-y", "@modelcontextprotocol/server-filesystem", str(files_directory)),
        "git": ("uvx", "mcp-server-git", "--repository", str(files_directory)),
        "time": ("uvx", "mcp-server-time"),
    }
    environment = {name: os.environ[name] for name in _CERTIFICATE_VARIABLES if name in os.environ}
    return {"calculator": ServerSpec.parse("calculator")} | {
        name: ServerSpec(name=name, command=command, cwd=files_directory, env=environment)
        for name, command in commands.items()
    }
