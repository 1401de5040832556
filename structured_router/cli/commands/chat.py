"""`chat`: line editing, streamed Markdown rendering, and slash commands."""

import sys
import time
from collections.abc import Callable, Iterator

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.history import InMemoryHistory
from rich.live import Live
from rich.markdown import Markdown
from rich.segment import Segment, Segments

from structured_router.async_router import Request
from structured_router.cli import terminal
from structured_router.cli.commands.ask import (
    create_conversation_router,
    print_pause_message,
    resolve_pending_calls,
)
from structured_router.cli.commands.content import (
    format_prompts,
    format_resources,
    parse_prompt_arguments,
)
from structured_router.cli.line_history import load_history
from structured_router.cli.options import Options
from structured_router.cli.piped_input import read_piped_line
from structured_router.cli.streams import StdoutError
from structured_router.cli.turn_report import (
    TrackingStore,
    print_continuation_hint,
    print_turn_failure,
    report_turn_failure,
)
from structured_router.cli.view import TurnView
from structured_router.errors import RouterError, UsageError
from structured_router.records.conversation import Conversation, sum_usage
from structured_router.records.model import ModelInfo
from structured_router.records.server_specs import split_command
from structured_router.router import Router
from structured_router.storage.sqlite import SqliteStore
from structured_router.text import get_first_sentence

_INTERRUPT_HINT = "The conversation is preserved; Ctrl-D exits."
_COMMAND_DESCRIPTIONS = {
    "/tools": "list the tools",
    "/resources": "list the servers' resources",
    "/attach": "attach a resource to the next request: /attach URI",
    "/prompts": "list the servers' prompts",
    "/prompt": "run one: /prompt NAME KEY=VALUE ...",
    "/reload": "read the config files again, and restart the servers",
    "/model": "show the model, or change it: /model NAME",
    "/system": "show the system prompt, or set it: /system TEXT",
    "/stats": "show turn, call and token counts, and elapsed time",
    "/new": "start a new conversation",
    "/help": "list the commands",
    "/quit": "exit (also Ctrl-D)",
}


class MarkdownView(TurnView):
    _live: Live | None = None

    def _write_text(self, chunk: str) -> None:
        if not sys.stdout.isatty():
            super()._write_text(chunk)
        elif self._live is None:
            self._transient_displays.close()
            console = terminal.get_console(stderr=False)
            self._live = Live(
                console=console, transient=True, get_renderable=self._render_last_lines
            )
            self._transient_displays.enter_context(self._live)

    def _build_markdown(self) -> Markdown:
        # A terminal hyperlink would show its label and conceal its URL.
        return Markdown(terminal.escape_control_characters(self._text), hyperlinks=False)

    def _render_last_lines(self) -> Segments:
        """Render the last lines that fit the terminal, since `Live` cannot redraw scrollback."""
        console = terminal.get_console(stderr=False)
        lines = console.render_lines(self._build_markdown(), pad=False)[
            -max(console.height - 2, 1) :
        ]
        return Segments([segment for line in lines for segment in (*line, Segment.line())])

    def _finish_text(self) -> None:
        if self._live is None:
            super()._finish_text()
        else:
            self._live = None
            terminal.get_console(stderr=False).print(self._build_markdown())


class _ChatSession:
    def __init__(
        self,
        router: Router,
        view: TurnView,
        store: TrackingStore,
        stored_conversation: Conversation | None,
        system: str | None,
    ) -> None:
        self._router = router
        self._view = view
        self._store = store
        self._conversation = stored_conversation or Conversation(system=router.aio.settings.system)
        self._system_prompt = system or self._conversation.system
        self._elapsed_seconds = 0.0
        self._attached_uris: list[str] = []

    @property
    def conversation(self) -> Conversation:
        """The latest state from the store, which includes an interrupted turn."""
        return self._store.get(self._conversation.id) or self._conversation

    def handle_line(self, line: str) -> None:
        command, _, argument = line.partition(" ")
        handlers: dict[str, Callable[[str], str]] = {
            "/tools": lambda _: (
                "\n".join(
                    f"{tool.name}: {get_first_sentence(tool.description, 72)}"
                    for tool in self._router.toolset
                )
                or "There are no tools."
            ),
            "/resources": lambda _: format_resources(self._router.list_resources()),
            "/attach": self._attach_resource,
            "/prompts": lambda _: format_prompts(self._router.list_prompts()),
            "/reload": self._reload_servers,
            "/model": self.select_model,
            "/system": self._set_system_prompt,
            "/stats": self._format_statistics,
            "/new": self._start_conversation,
            "/help": lambda _: "\n".join(
                f"{name:10} {description}" for name, description in _COMMAND_DESCRIPTIONS.items()
            ),
        }
        if command in handlers:
            terminal.print_output(handlers[command](argument.strip()))
        elif command == "/prompt":
            self._run_server_prompt(argument)
        elif command.startswith("/") and command[1:].isalpha():
            terminal.print_status(
                f"Unknown command {command}. /help lists the commands.", style="yellow"
            )
        else:
            self._run_turn(line)

    def _attach_resource(self, uri: str) -> str:
        if not uri:
            raise UsageError("Write /attach URI. /resources lists them.")
        character_count = len(self._router.read_resource(uri).text)
        self._attached_uris.append(uri)
        return f"The next request gets {uri}, of {character_count:,} characters."

    def _run_server_prompt(self, text: str) -> None:
        try:
            name, *assignments = split_command(text)
        except ValueError as exc:
            raise UsageError('Write /prompt NAME KEY="some value". /prompts lists them.') from exc
        self._run_turn(self._router.get_prompt(name, parse_prompt_arguments(assignments)))

    def _reload_servers(self, _: str) -> str:
        self._router.reload_servers()
        return f"Reloaded the servers: {len(self._router.toolset)} tools."

    def _run_turn(self, prompt: Request) -> None:
        start_time = time.monotonic()
        uris, self._attached_uris = self._attached_uris, []
        try:
            stream = self._router.stream(
                prompt, self._conversation, system=self._system_prompt, resources=uris
            )
            answer = resolve_pending_calls(
                self._router, self._view, self._view.render_stream(stream)
            )
        finally:
            self._elapsed_seconds += time.monotonic() - start_time
        if answer.pending:
            print_pause_message(answer, self._store, self._router.aio.effective_policy)

    def select_model(self, name: str) -> str:
        """Switch to the model `name` unless it is empty, and describe the current model."""
        if name:
            self._router.use_model(name)

        async def describe_model() -> ModelInfo:
            return await (await self._router.aio.get_driver()).model.describe()

        model_info = self._router.run(describe_model)
        return f"{model_info.name}, with a context of {model_info.context} tokens"

    def _set_system_prompt(self, text: str) -> str:
        self._system_prompt = text or self._system_prompt
        return (
            f"System prompt: {self._system_prompt}"
            if self._system_prompt
            else "There is no system prompt."
        )

    def _format_statistics(self, _: str) -> str:
        turns = self.conversation.turns
        usage = sum_usage(step for turn in turns for step in turn.steps)
        call_count = sum(1 for turn in turns for _ in turn.runs)
        return (
            f"Conversation {self._conversation.id}: {len(turns)} turns, {call_count} calls, "
            f"{usage.prompt_tokens} prompt tokens (including cached), "
            f"{usage.output_tokens} output tokens, "
            f"{self._elapsed_seconds:.1f} s since it was opened"
        )

    def _start_conversation(self, _: str) -> str:
        self._conversation, self._elapsed_seconds = Conversation(system=self._system_prompt), 0
        self._store.resumable_id = None
        return "Started a new conversation."


def run_chat(options: Options, conversation_id: str | None, *, save: bool) -> None:
    view = MarkdownView(trace=options.trace)
    store = TrackingStore(is_persistent=save)
    with report_turn_failure(store, as_json=False):
        router, stored_conversation = create_conversation_router(
            options, view, conversation_id, store
        )
        with router:
            chat = _ChatSession(router, view, store, stored_conversation, options.system)
            read_line = _create_line_reader(save=save)
            terminal.print_status(
                f"{chat.select_model('')}, and {len(router.toolset)} tools. /help lists commands.",
                style="dim",
            )
            for line in _read_lines(read_line):
                _handle_line(chat, line, store)
    print_continuation_hint(store)


def _read_lines(read_line: Callable[[], str]) -> Iterator[str]:
    while True:
        try:
            line = read_line().strip()
        except EOFError:
            return
        except KeyboardInterrupt:
            terminal.print_status(_INTERRUPT_HINT, style="yellow")
            continue
        if line in ("/quit", "/exit", "/bye"):
            return
        if line:
            yield line


def _handle_line(chat: _ChatSession, line: str, store: TrackingStore) -> None:
    """Report a failure that ends only the turn, and raise one that ends the command."""
    try:
        chat.handle_line(line)
    except StdoutError:
        raise
    except KeyboardInterrupt as interrupt:
        terminal.print_status("")
        print_turn_failure(interrupt, store)
        terminal.print_status(_INTERRUPT_HINT, style="yellow")
    except RouterError as error:
        print_turn_failure(error, store)
    # A later failure must not report this turn's calls as its own.
    store.last_saved = None


def _create_line_reader(*, save: bool) -> Callable[[], str]:
    if not terminal.is_interactive():
        return read_piped_line
    history = InMemoryHistory(load_history(SqliteStore()) if save else [])
    completer = WordCompleter(
        list(_COMMAND_DESCRIPTIONS), meta_dict=_COMMAND_DESCRIPTIONS, sentence=True
    )
    session = PromptSession[str](history=history, completer=completer, complete_while_typing=False)
    return lambda: session.prompt("> ")
