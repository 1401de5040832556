"""Records the README's conversation with the filesystem server, as an asciicast.

    uv run python docs/record_conversation.py MODEL

`asciinema play docs/conversation.cast` shows it. The recording keeps the real times, and a player
shortens each pause to two seconds. The temporary directory appears as /project.
"""

import codecs
import json
import os
import pty
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMAND = Path(sys.executable).with_name("structured-router")
SERVER = {
    "command": "npx",
    "args": ["-y", "@modelcontextprotocol/server-filesystem", "."],
    "env_vars": ["NODE_EXTRA_CA_CERTS"],
}
SETTINGS = "theme = light\nfont_size = 12\n"
REQUESTS = ("Which font size is in editor.ini?", "Switch the theme in that file to dark", "/quit")
HEADER = {"version": 2, "width": 100, "height": 30, "idle_time_limit": 2}


def record_chat(model: str, directory: Path) -> list[list]:
    (directory / "editor.ini").write_text(SETTINGS)
    (directory / "mcp.json").write_text(json.dumps({"mcpServers": {"files": SERVER}}))
    controller, terminal = pty.openpty()
    command = [COMMAND, "chat", "--model", model, "--config", "mcp.json", "--no-save"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100", "PROMPT_TOOLKIT_NO_CPR": "1"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    events, requests, start_time = [], iter(REQUESTS), time.monotonic()
    decoder = codecs.getincrementaldecoder("utf-8")()
    with subprocess.Popen(command, cwd=directory, env=environment, **streams):
        os.close(terminal)
        while True:
            try:
                text = decoder.decode(os.read(controller, 65536))
            except OSError:  # The command has closed the terminal.
                return events
            events.append([round(time.monotonic() - start_time, 2), "o", text])
            if "\x1b[?2004h" in text:  # The line editor switches on bracketed paste as it starts.
                os.write(controller, f"{next(requests)}\r".encode())
            elif "[y]" in text:
                os.write(controller, b"y\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        lines = [HEADER, *record_chat(sys.argv[1], Path(temporary_directory))]
    cast_path = Path(__file__).with_name("conversation.cast")
    cast_text = "".join(f"{json.dumps(line)}\n" for line in lines)
    cast_path.write_text(cast_text.replace(temporary_directory, "/project"))
