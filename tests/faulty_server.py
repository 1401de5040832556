"""An MCP server whose tools inject faults. Tools with side effects log to `runs.log`."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from mcp import types
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

server = MCPServer("faulty", log_level=None)
READ_ONLY = types.ToolAnnotations(read_only_hint=True)
register_tool = server.tool(structured_output=False)
register_read_only_tool = server.tool(annotations=READ_ONLY, structured_output=False)


def log_call(line):
    with Path("runs.log").open("a") as log_file:
        log_file.write(line + "\n")


@register_read_only_tool
def echo(text: str) -> str:
    return text


@register_read_only_tool
def pid() -> str:
    return str(os.getpid())


@register_read_only_tool
def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@register_tool
def write(text: str) -> str:
    """Append a line to the log."""
    log_call(text)
    return f"wrote {text}"


@register_tool
def kill_parent(text: str) -> str:
    log_call(text)
    os.kill(os.getppid(), 9)
    return "killed"


@register_read_only_tool
def raise_tool_error() -> str:
    raise ToolError("the disk is full")


@register_read_only_tool
async def slow() -> str:
    log_call("slow")
    await asyncio.sleep(600)
    return "finished"


@register_read_only_tool
async def block_event_loop() -> str:
    time.sleep(600)
    return "finished"


@register_tool
async def write_after_signal(block_loop: bool, context: Context) -> str:
    """Start a write, and finish it when the process receives SIGUSR1."""
    signal_pipe, write_end = os.pipe()
    signal.signal(signal.SIGUSR1, lambda *_: os.write(write_end, b"1"))
    log_call("write started")
    await context.report_progress(0)
    if block_loop:
        os.read(signal_pipe, 1)
    else:
        await asyncio.to_thread(os.read, signal_pipe, 1)
    log_call("write finished")
    return "finished"


@register_read_only_tool
def get_arguments() -> str:
    return " ".join(sys.argv[1:])


@register_tool
def die() -> str:
    log_call("die")
    print("fatal error", file=sys.stderr, flush=True)
    os._exit(3)


@register_read_only_tool
def exit_on_first_call() -> str:
    is_first_call = not Path("runs.log").exists()
    log_call("die_once")
    return os._exit(3) if is_first_call else "recovered"


@register_read_only_tool
def exit_read_only() -> str:
    os._exit(3)


@register_read_only_tool
def write_invalid_json() -> str:
    os.write(PROTOCOL_FD, b"not json \xff\n{}\n")
    return "ok"


@register_read_only_tool
async def send_raw_result(result_json: list[str], context: Context) -> str:
    """Respond with the joined `result_json`, which the SDK would reject or repair."""
    result = "".join(result_json)
    response = f'{{"jsonrpc": "2.0", "id": {context.request_id}, "result": {result}}}\n'
    os.write(PROTOCOL_FD, response.encode())
    return "a second response, which the client ignores"


@register_read_only_tool
def get_large_text(size: int) -> str:
    return "x" * size


@register_read_only_tool
def get_image() -> types.ImageContent:
    return types.ImageContent(data="aGk=", mime_type="image/png")


@register_read_only_tool
def get_structured_content() -> types.CallToolResult:
    return types.CallToolResult(content=[], structured_content={"total": 3})


@register_read_only_tool
def get_empty_result() -> types.CallToolResult:
    return types.CallToolResult(content=[])


@register_read_only_tool
def spawn_child() -> str:
    null_streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    return str(
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], **null_streams).pid
    )


@register_read_only_tool
async def report_progress(context: Context) -> str:
    for step in (1, 2):
        await context.report_progress(step, 2, f"step {step}")
    return "finished"


@register_read_only_tool
async def add_tool(context: Context) -> str:
    server.add_tool(lambda: "new", name="added_tool", annotations=READ_ONLY)
    await context.session.send_tool_list_changed()
    return "added"


class ColourForm(BaseModel):
    colour: str


@register_read_only_tool
async def ask_colour(context: Context) -> str:
    reply = await context.elicit("Which colour?", ColourForm)
    return reply.data.colour if reply.action == "accept" else reply.action


if __name__ == "__main__":
    PROTOCOL_FD = os.dup(1)
    server.run()
