"""`conversations`."""

from datetime import datetime
from pathlib import Path

from structured_router.cli import terminal
from structured_router.cli.line_history import erase_legacy_lines
from structured_router.cli.view import OUTCOME_LABELS
from structured_router.errors import RouterError, UsageError
from structured_router.records.base import to_json
from structured_router.records.conversation import Run
from structured_router.storage.migrations import FORMAT_VERSION
from structured_router.storage.sqlite import SqliteStore
from structured_router.storage.store import load_conversation
from structured_router.text import truncate_text


def list_conversations(*, as_json: bool) -> None:
    summaries = SqliteStore().list_summaries()
    if as_json:
        terminal.print_json([summary.model_dump() for summary in summaries])
        return
    if not summaries:
        terminal.print_status("No conversations are stored.")
    for summary in summaries:
        update_time = (
            datetime.fromisoformat(summary.updated).astimezone().strftime("%Y-%m-%d %H:%M")
        )
        pending_note = f"  [pending: {summary.pending}]" if summary.pending else ""
        turn_count_text = f"{summary.turns:>3} {'turn ' if summary.turns == 1 else 'turns'}"
        terminal.print_output(
            f"{summary.id}  {update_time}  {turn_count_text}  "
            f"{truncate_text(summary.title, 60)}{pending_note}"
        )


def show_conversation(conversation_id: str) -> None:
    conversation = load_conversation(SqliteStore(), conversation_id)
    lines = [
        f"Model: {conversation.model}",
        f"Servers: {', '.join(conversation.servers) or 'none'}",
    ]
    lines += [f"System: {conversation.system}"] if conversation.system else []
    for turn in conversation.turns:
        lines += ["", f"> {turn.prompt}"]
        for run in turn.runs:
            lines += [f"-> {run.call}", f"<- {_format_result(run)}"]
        lines += filter(None, [turn.response])
    terminal.print_output("\n".join(lines))


def _format_result(run: Run) -> str:
    if run.result is None:
        is_started = run.state == "started"
        return "(started; outcome unknown)" if is_started else f"(pending, seal {run.seal})"
    prefix = f"({OUTCOME_LABELS[run.result.outcome]}) " if run.failed else ""
    return prefix + run.result.text


def export_conversation(conversation_id: str, output_path: Path | None) -> None:
    record = {
        "format": FORMAT_VERSION,
        **load_conversation(SqliteStore(), conversation_id).model_dump(mode="json"),
    }
    if output_path is None:
        terminal.print_json(record, indent=2)
        return
    try:
        _write_new_file(output_path, terminal.escape_control_characters(to_json(record)) + "\n")
    except FileExistsError as exc:
        raise UsageError(
            f"Cannot write --out {output_path}: {exc.strerror}. "
            "Pass a path that does not exist yet."
        ) from exc
    except OSError as exc:
        raise RouterError(
            f"Cannot write --out {output_path}: {exc.strerror}. "
            "Check the directory, its permissions and the free disk space."
        ) from exc


def _write_new_file(path: Path, text: str) -> None:
    """Create a file that only its owner can read, and remove it unless the write completes."""
    path.touch(mode=0o600, exist_ok=False)
    try:
        path.write_text(text, encoding="utf-8")
    except BaseException:
        path.unlink(missing_ok=True)
        raise


def delete_conversation(conversation_id: str, *, as_json: bool) -> None:
    store = SqliteStore()
    erase_legacy_lines(store, conversation_id)
    store.delete(conversation_id)
    if as_json:
        terminal.print_json({"deleted": conversation_id})
    else:
        terminal.print_status(f"Deleted {conversation_id}.")
