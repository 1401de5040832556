"""The official MCP reference servers. Requires npx, uvx and git 2.52 or newer, but no model."""

import json
import subprocess
from pathlib import Path

import pytest

from structured_router import InvalidCall, Router
from structured_router.testing import ScriptedModel, call, say
from tests.conftest import run_cli

pytestmark = [pytest.mark.live, pytest.mark.timeout(600)]

NPX_COMMAND_PREFIX = "npx -y @modelcontextprotocol/server-"


def test_reference_servers_run_from_one_config_file(tmp_path):
    subprocess.run(["git", "init", "-q", "repo"], check=True)
    servers = {
        "files": {"command": f"{NPX_COMMAND_PREFIX}filesystem", "args": ["${workspaceFolder}"]},
        "graph": {
            "command": f"{NPX_COMMAND_PREFIX}memory",
            "env": {"MEMORY_FILE_PATH": "${workspaceFolder}/graph.jsonl"},
        },
        "everything": {"command": f"{NPX_COMMAND_PREFIX}everything"},
        "git": {"command": "uvx", "args": ["mcp-server-git"]},
        "time": {"command": "uvx", "args": ["mcp-server-time"]},
    }
    # The package runners need to find their caches and certificates.
    for server in servers.values():
        server["env_vars"] = ["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"]
    Path("mcp.json").write_text(json.dumps({"mcpServers": servers}))
    note_path = str(tmp_path / "repo" / "note.txt")
    model = ScriptedModel([call("write_file", path=note_path, content="hello"), say("Written.")])
    with Router(model, config="mcp.json", startup_timeout=240, embeddings=False) as router:
        assert {tool.server for tool in router.toolset} == set(servers)
        assert not router.toolset.skipped
        paused_answer = router.ask("Write the file")
        assert paused_answer.status == "needs_approval" and not Path(note_path).exists()
        router.resume(paused_answer.conversation, approved=True)
        assert router.call("read_text_file", {"path": note_path}).text == "hello"
        assert "note.txt" in router.call("git_status", {"repo_path": str(tmp_path / "repo")}).text
        entity = {"name": "kettle", "entityType": "thing", "observations": ["is blue"]}
        router.call("create_entities", {"entities": [entity]})
        assert "is blue" in router.call("search_nodes", {"query": "kettle"}).text
        conversion_arguments = {
            "source_timezone": "UTC",
            "time": "12:00",
            "target_timezone": "Asia/Tokyo",
        }
        assert "21:00" in router.call("convert_time", conversion_arguments).text
        assert router.call("get-tiny-image").attachments[0]["type"] == "image"
        with pytest.raises(InvalidCall):
            router.call("get-sum", {"a": 1})
    process = run_cli(
        "call",
        "trigger-long-running-operation",
        '{"duration": 1, "steps": 2}',
        "--config",
        "mcp.json",
    )
    assert process.returncode == 0 and "1/2" in process.stderr
