"""Drive the Flux workflow engine over HTTP, with the calculator, in one process per turn.

Usage: run.py PATH_TO_FLUX [MODEL]
Flux needs Python 3.12 or newer and a separate virtual environment: see docs/conversations.md.
"""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

flux_path, *model_arguments = sys.argv[1:]
PROMPTS = (
    "Which workflows exist?",
    'Execute the workflow greet with the input "Lisbon".',
    "What is the status of that execution?",
    "What is 17 * 23?",
)


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for_port(port: int) -> None:
    for _ in range(120):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.5)
    sys.exit(f"Flux did not open port {port}. Its log:\n{Path(log_file.name).read_text()[-2000:]}")


with ExitStack() as stack:
    working_directory = stack.enter_context(tempfile.TemporaryDirectory())
    log_file = stack.enter_context(Path(working_directory, "flux.log").open("w"))
    Path(working_directory, ".flux").mkdir()  # Flux's database directory.
    api_port, mcp_port = find_free_port(), find_free_port()
    api_arguments = ("--server-url", f"http://127.0.0.1:{api_port}")
    environment = os.environ | {
        "FLUX_WORKERS__BOOTSTRAP_TOKEN": secrets.token_hex(16),
        "FLUX_SECURITY__ENCRYPTION__ENCRYPTION_KEY": secrets.token_hex(32),
        # This temporary instance listens on loopback only, and has no user accounts.
        "FLUX_SECURITY__AUTH__ALLOW_ANONYMOUS": "true",
    }

    def start_flux(*arguments: object) -> subprocess.Popen:
        command = [Path(flux_path).resolve(), *map(str, arguments)]
        process = subprocess.Popen(
            command, cwd=working_directory, env=environment, stdout=log_file, stderr=log_file
        )
        stack.enter_context(process)
        stack.callback(process.terminate)
        return process

    start_flux("start", "server", "--host", "127.0.0.1", "--port", api_port)
    wait_for_port(api_port)
    start_flux("start", "worker", *api_arguments)
    start_flux(
        "start",
        "mcp",
        "--host",
        "127.0.0.1",
        "--port",
        mcp_port,
        "-t",
        "streamable-http",
        *api_arguments,
    )
    start_flux(
        "workflow", "register", Path(__file__).with_name("workflows.py").resolve(), *api_arguments
    ).wait(120)
    wait_for_port(mcp_port)

    # Flux marks no tool as read-only, so --allow lists those that need no approval.
    options = ["-s", f"http://127.0.0.1:{mcp_port}/mcp", "-s", "calculator", "--json"]
    options += ["--allow", "list_*", "--allow", "get_*", "--allow", "execute_workflow_*"]
    options += ["--model", *model_arguments] if model_arguments else []
    conversation_arguments = []
    for prompt in PROMPTS:
        command = [
            sys.executable,
            "-m",
            "structured_router",
            "ask",
            prompt,
            *options,
            *conversation_arguments,
        ]
        report = json.loads(
            subprocess.run(command, input="", stdout=subprocess.PIPE, text=True).stdout
        )
        print(f"> {prompt}")
        for call in report.get("calls", ()):
            print(f"  {call['name']} {json.dumps(call['arguments'])} -> {call['result'][:200]}")
        print(
            report.get("error") or report["response"] or f"Waiting: {report['pending']}", flush=True
        )
        conversation_arguments = (
            ["-c", report["conversation"]] if "conversation" in report else conversation_arguments
        )
