from structured_router.cli.line_history import load_history
from structured_router.records.conversation import Conversation, Turn
from structured_router.records.settings import get_home_directory
from structured_router.storage.sqlite import SqliteStore
from tests.cli.conftest import run_cli_in_terminal
from tests.cli.fork_server import run_forked_cli

UP_ARROW = "\x1b[A"


def find_files_containing(text):
    paths = (path for path in get_home_directory().rglob("*") if path.is_file())
    return [path.name for path in paths if text.encode() in path.read_bytes()]


def test_chat_recalls_stored_lines_and_writes_no_history_file(ollama):
    SqliteStore().save(Conversation(turns=(Turn(prompt="confidential"),)))
    exchanges = [(">", UP_ARROW), ("confidential", "\r/quit\r"), ("Continue", "")]
    assert run_cli_in_terminal(["chat"], exchanges) == 0
    assert find_files_containing("confidential") == ["conversations.db"]


def test_delete_removes_only_its_lines_from_legacy_file():
    store = SqliteStore()
    store.save(Conversation(id="deleted", turns=(Turn(prompt="confidential\nline"),)))
    store.save(Conversation(turns=(Turn(prompt="stored"),)))
    entries = ["+/system confidential", "+confidential\n+line ", "+/tools", "+two\n+lines"]
    legacy_text = "".join(f"\n# 2026-01-01 12:00:00\n{entry}\n" for entry in entries)
    (get_home_directory() / "chat-history").write_text(legacy_text)
    assert run_forked_cli("conversations", "delete", "deleted").returncode == 0
    assert find_files_containing("confidential") == []
    assert load_history(store) == ["/tools", "two\nlines", "stored"]
