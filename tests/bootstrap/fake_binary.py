import os
import subprocess
import sys

import pytest

from structured_router.bootstrap import binary, run_private_ollama

posix_only = pytest.mark.skipif(os.name != "posix", reason="uses scripts, signals and ps")

# The child process represents an Ollama runner, and ignores SIGTERM to require a SIGKILL.
FAKE_OLLAMA_SOURCE = """
import http.server, os, signal, subprocess
signal.signal(signal.SIGTERM, signal.SIG_IGN)
subprocess.Popen(["sleep", "100"])
signal.signal(signal.SIGTERM, signal.SIG_DFL)

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(str(os.getpid()).encode())

port = int(os.environ["OLLAMA_HOST"].rpartition(":")[2])
http.server.HTTPServer(("127.0.0.1", port), Handler).serve_forever()
"""


def install_fake_binary(cache_directory, source, *, is_complete=True):
    prefix = cache_directory / f"ollama-{binary.OLLAMA_VERSION}"
    binary_path = prefix / "bin" / "ollama"
    binary_path.parent.mkdir(parents=True)
    binary_path.write_text(f"#!{sys.executable}\n{source}")
    binary_path.chmod(0o755)
    if is_complete:
        (prefix / ".installed").touch()
    return binary_path


def find_process_ids(column, value):
    """Return the ids of the non-zombie processes whose `ps` `column` equals `value`."""
    command = ["ps", "-A", "-o", "pid=", "-o", "stat=", "-o", f"{column}="]
    rows = map(str.split, subprocess.check_output(command, text=True).splitlines())
    return {
        int(pid)
        for pid, state, column_value in rows
        if int(column_value) == value and state[0] != "Z"
    }


def start_and_stop_server(cache_directory, notify=pytest.fail):
    with run_private_ollama(notify=notify, cache_directory=cache_directory) as url:
        return url
