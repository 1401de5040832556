from pathlib import Path

import pytest

from structured_router.config.mcp_config import read_mcp_config

FILES = {
    "opencode.jsonc": """{"mcp": {
        "desk": {"type": "local", "command": ["run", "~"], "environment": {"PIN": "{env:PIN}"}},
        "off": {"type": "remote", "url": "http://example.test", "enabled": false}}}""",
    "goose.yaml": """extensions:
  developer: {type: builtin, enabled: true}
  desk: {type: stdio, cmd: run, args: ['~'], env_keys: [PIN], available_tools: []}
  "off": {type: sse, uri: 'http://example.test', enabled: false}""",
    "continue.yaml": """mcpServers:
  - name: desk
    command: run
    args: ['~']
    env:
      PIN: ${{ secrets.PIN }}""",
    ".mcphost.YML": "\ufeffmcpServers:\r\n  desk:\r\n    command: [run, '~']\r\n"
    "    environment: {PIN: 0123}",
}


@pytest.mark.parametrize("name", FILES)
def test_each_client_format_gives_the_same_server(name, monkeypatch):
    monkeypatch.setenv("PIN", "0123")
    Path(name).write_text(FILES[name])
    (spec,) = read_mcp_config(name)
    assert (spec.name, spec.command) == ("desk", ("run", str(Path.home())))
    assert (spec.env, spec.only) == ({"PIN": "0123"}, None)
