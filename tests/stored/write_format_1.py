"""Writes the files in `format_1/`. It runs only on commit e0dc3c1, the release that they stand for.

Usage, in a checkout of that commit: python write_format_1.py OUTPUT_DIRECTORY
"""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

from mcp.server import MCPServer
from mcp.types import ToolAnnotations

from structured_router import Conversation, Policy, Router, SqliteStore
from structured_router.batch import run_batch
from structured_router.servers.memory import build_server
from structured_router.testing import ScriptedModel, call, raw, say

ROUTE_INPUT = """\
{"id": "a", "prompt": "Read a", "team": "blue", "error": "a clashing column"}
not JSON
{"id": "no-prompt"}
[1, 2]
{"prompt": "Read b", "Prompt": "a duplicate column"}
{"id": 6, "prompt": "Read café"}
{"id": "g", "prompt": "Read g"}
{"id": "h", "prompt": "Read h"}
"""
EXECUTE_INPUT = "id,prompt\n007,Pay 1\n008,Pay 2,extra cell\n009,Pay 3 and 4\n010,Pay 5\n"


def build_notes_server():
    server = MCPServer("notes", log_level=None)

    @server.tool(annotations=ToolAnnotations(read_only_hint=True), structured_output=False)
    async def read(key: str) -> str:
        """Read a note."""
        await asyncio.sleep(60 if key == "slow" else 0)
        return f"note {key}"

    @server.tool(structured_output=False)
    def forget(key: str) -> str:
        """Delete a note."""
        return os.kill(os.getpid(), 9) if key == "fatal" else f"forgot {key}"

    return server


def pay(invoice: int) -> dict:
    """Pay an invoice."""
    if invoice == 4:
        os.kill(os.getpid(), 9)
    if invoice == 13:
        raise ValueError("the account is closed")
    return {"paid": invoice}


def open_router(script, servers=None, **options):
    store = SqliteStore("conversations.db")
    return Router(ScriptedModel(script), servers or [build_notes_server()], store=store, **options)


def write_conversations():
    script = [
        *([call("read", key="café"), call("pay", invoice=2)], say("Read and paid.")),
        *(call("pay", invoice=13), say("It failed.")),
        *(call("read", key="slow"), say("It timed out.")),
        *(call("forget", key="a"), say("Kept.")),
        *(say("Two."), raw('{"count": 2}')),
    ]
    with open_router(script, tools=[pay], timeout=0.2, system="Be brief.") as router:
        router.ask("Read café and pay 2", Conversation(id="finished", system="Be brief."))
        router.ask("Pay 13", "finished")
        router.ask("Read slow", "finished")
        router.resume(router.ask("Forget a", "finished").conversation, approved=False)
        router.ask("Count", "finished", output={"properties": {"count": {"type": "integer"}}})
    script = [call("forget", key="a"), say("Banned.")]
    with open_router(script, policy=Policy(deny=["forget"])) as router:
        router.ask("Forget a", Conversation(id="blocked"))
    script = [[call("read", key="a"), call("forget", key="a"), call("forget", key="b")]]
    with open_router(script) as router:
        router.ask("Forget a and b", Conversation(id="paused"))
    with open_router([call("remember", content="The code is 4821.")], ["memory"]) as router:
        router.ask("Remember the code", Conversation(id="paused-memory"))
    with open_router([call("forget", key="fatal")], policy=Policy(allow=["*"])) as router:
        router.ask("Forget it", Conversation(id="killed"))


def write_route_batch():
    Path("route.jsonl").write_text(ROUTE_INPUT)
    script = [call("read", key=key) for key in ("a", "café")]

    def kill_after_row_6(row, is_new):
        if row["id"] == 6:
            os.kill(os.getpid(), 9)

    with Router(ScriptedModel(script * 2), [build_notes_server()]) as router:
        run_batch(router, "route.jsonl", "route.out.jsonl", on_row=kill_after_row_6)


def write_execute_batch():
    Path("execute.csv").write_text(EXECUTE_INPUT)
    script = [call("pay", invoice=1), say("Paid."), [call("pay", invoice=n) for n in (3, 4)]]
    with Router(ScriptedModel(script), tools=[pay]) as router:
        run_batch(router, "execute.csv", "execute.out.jsonl", execute=True)


def write_memory():
    with Router(servers=[build_server(Path("memory.db"))]) as router:
        fields = {"topic": "pets", "tags": ["dog", "name"], "time": "2025-03-14"}
        router.call("remember", {"content": "The dog is Rex", **fields})
        router.call("remember", {"content": "Le café est fermé", "time": "2025-04-01T09:30+01:00"})
        router.call("remember", {"content": "A deleted note"})
        router.call("forget", {"id": 3})


WRITERS = [write_conversations, write_route_batch, write_execute_batch, write_memory]

if len(sys.argv) == 3:
    WRITERS[int(sys.argv[2])]()
else:
    for index in range(len(WRITERS)):
        subprocess.run([sys.executable, __file__, ".", str(index)], cwd=sys.argv[1])
    for lock in Path(sys.argv[1]).glob("*.lock*"):
        shutil.rmtree(lock) if lock.is_dir() else lock.unlink()
