"""The MCP conformance suite's client scenarios. Requires npm, but no model."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.live, pytest.mark.timeout(600)]

CONFORMANCE_PACKAGE = "@modelcontextprotocol/conformance@0.1.16"
# The omitted scenarios require a pre-registered or hosted client id, or a grant without a user.
SCENARIOS = [
    *("initialize", "tools_call", "elicitation-sep1034-client-defaults", "sse-retry"),
    *(f"auth/metadata-{name}" for name in ("default", "var1", "var2", "var3")),
    *(f"auth/scope-{name}" for name in ("from-www-authenticate", "from-scopes-supported")),
    *(f"auth/scope-{name}" for name in ("omitted-when-undefined", "step-up", "retry-limit")),
    *(f"auth/token-endpoint-auth-{name}" for name in ("basic", "post", "none")),
    *("auth/2025-03-26-oauth-endpoint-fallback", "auth/2025-03-26-oauth-metadata-backcompat"),
    *("auth/resource-mismatch", "auth/offline-access-scope", "auth/offline-access-not-supported"),
]


@pytest.fixture(scope="session")
def conformance_executable(tmp_path_factory):
    """Install the suite once, because npx would resolve the package again for each scenario."""
    prefix = tmp_path_factory.mktemp("conformance")
    options = ["--prefix", prefix, "--prefer-offline", "--no-audit", "--no-fund"]
    subprocess.run(["npm", "install", *options, CONFORMANCE_PACKAGE], check=True, timeout=300)
    return prefix / "node_modules" / ".bin" / "conformance"


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_client_passes_conformance_scenario(conformance_executable, scenario):
    client_command = f"{sys.executable} {Path(__file__).with_name('conformance_client.py')}"
    command = [
        conformance_executable,
        "client",
        "--command",
        client_command,
        "--scenario",
        scenario,
    ]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, (process.stdout + process.stderr)[-3000:]
