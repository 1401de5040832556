"""Renders the events of a turn as they arrive."""

import sys
from collections.abc import Generator
from contextlib import ExitStack, closing

from structured_router.cli import terminal
from structured_router.cli.user_input import UserPrompter
from structured_router.records import events
from structured_router.records.conversation import Answer
from structured_router.records.tools import CallOutcome
from structured_router.text import truncate_text

_MAX_PREVIEW_LENGTH = 200
OUTCOME_LABELS: dict[CallOutcome, str] = {
    "succeeded": "done",
    "failed": "failed",
    "not_run": "not run",
    "unknown": "outcome unknown",
}


class TurnView:
    """Shows arguments and results only on a terminal, since a redirected stderr is often a log."""

    def __init__(self, *, trace: bool = False, streams_text: bool = True) -> None:
        self._shows_values = sys.stderr.isatty() and not trace
        self._trace = trace
        self._streams_text = streams_text
        self._text = ""
        self._transient_displays = ExitStack()
        self.prompter = UserPrompter(self.flush_output)

    def render_stream(self, stream: Generator[events.Event]) -> Answer:
        answer = None
        try:
            self._show_spinner("Thinking")
            # Closing the stream cancels the turn, so no call starts after a rendering error.
            with closing(stream):
                for event in stream:
                    self.render_event(event)
                    answer = event.answer if isinstance(event, events.Stopped) else answer
        finally:
            self.flush_output()
        assert answer is not None
        return answer

    def render_event(self, event: events.Event) -> None:
        if isinstance(event, events.Text):
            if self._streams_text:
                self._write_text(event.text)
                self._text += event.text
            return
        self.flush_output()
        match event:
            case events.Decided(decision=decision):
                for warning in decision.evidence.warnings:
                    terminal.print_status(warning, style="yellow")
                for note in decision.evidence.notes if self._shows_values else ():
                    terminal.print_status(note, style="dim")
                if self._trace:
                    terminal.print_status(
                        f"decided: {', '.join(call.name for call in decision.calls) or 'no call'}"
                    )
            case events.Repair():
                terminal.print_status("The model's reply was invalid. Retrying.", style="dim")
                self._show_spinner("Thinking")
            case events.ToolStarted(call=call):
                preview = (
                    truncate_text(str(call), _MAX_PREVIEW_LENGTH)
                    if self._shows_values
                    else call.name
                )
                terminal.print_status(f"-> {preview}", style="cyan")
                self._show_spinner("Running")
            case events.ToolProgress(name=name, progress=progress, total=total, message=message):
                progress_text = f"{progress:g}/{total:g}" if total else f"{progress:g}"
                detail = "" if self._trace else truncate_text(message or "", _MAX_PREVIEW_LENGTH)
                terminal.print_status(f"   {name}: {progress_text} {detail}".rstrip(), style="dim")
            case events.ToolFinished(call=call, result=result):
                preview = f"{call.name} {OUTCOME_LABELS[result.outcome]}"
                if self._shows_values:
                    prefix = f"{preview}: " if result.is_error else ""
                    preview = prefix + _format_preview(result.text)
                terminal.print_status(f"<- {preview}", style="red" if result.is_error else "dim")
                self._show_spinner("Thinking")
            case events.Stopped(answer=answer) if answer.status == "limit_reached":
                terminal.print_status(
                    "The turn reached the step limit. Increase it with --max-steps.", style="yellow"
                )

    def _show_spinner(self, label: str) -> None:
        if sys.stderr.isatty():
            self._transient_displays.enter_context(terminal.get_console(stderr=True).status(label))

    def _write_text(self, chunk: str) -> None:
        self._transient_displays.close()
        terminal.print_output(chunk, end="")

    def flush_output(self) -> None:
        """Clear the spinner or live display, and end the streamed text with a newline."""
        self._transient_displays.close()
        if self._text:
            self._finish_text()
        self._text = ""

    def _finish_text(self) -> None:
        if not self._text.endswith("\n"):
            terminal.print_output("")


def _format_preview(text: str) -> str:
    preview = truncate_text(text, _MAX_PREVIEW_LENGTH)
    return f"{preview} ..." if len(text) > _MAX_PREVIEW_LENGTH else preview or "(empty)"
