"""The command signatures. Each imports its implementation lazily, to keep `--help` fast."""

import logging
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Context, Exit, Option, Typer

import structured_router
from structured_router.cli import failures, terminal
from structured_router.cli.options import Options, add_shared_options
from structured_router.cli.piped_input import DEFAULT_STDIN_TIMEOUT_SECONDS
from structured_router.cli.streams import install_output_streams
from structured_router.defaults import (
    API_KEY_VARIABLE,
    APP_NAME,
    DEFAULT_HOLDOUT_ROWS,
    DEFAULT_PROXY_MAX_REQUESTS,
    DEFAULT_PROXY_PORT,
    LogLevel,
    RowFormat,
)
from structured_router.errors import RouterError
from structured_router.termination import unwind_on_termination

app = Typer(
    help="Reliable tool calling for any Ollama model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={
        "help_option_names": ["-h", "--help"],
        # Typer validates a group's unset help flag with Pydantic unless it has a boolean default,
        # so `COMMAND --help` would import Pydantic.
        "default_map": {"help": False, "conversations": {"help": False}},
    },
)
conversations_app = Typer(help="List, show, export and delete stored conversations.")
app.add_typer(conversations_app, name="conversations")

ConversationIdArgument = Annotated[
    str, Argument(metavar="ID", help="A stored conversation.", show_default=False)
]
ConversationOption = Annotated[
    str | None, Option("-c", "--conversation", metavar="ID", help="Continue this conversation.")
]
NoSaveOption = Annotated[bool, Option("--no-save", help="Do not store the conversation.")]
JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]
OutputSchemaOption = Annotated[
    Path | None,
    Option(
        "--output-schema",
        "--output-model",
        metavar="FILE|MODULE:NAME",
        help="Answer with JSON that matches this JSON Schema or Pydantic model.",
    ),
]
ConcurrencyOption = Annotated[int, Option(min=1, help="Concurrent rows per host.")]
FormatOption = Annotated[
    RowFormat | None, Option(help="Default: detected from the file extension or first line.")
]
CasesArgument = Annotated[
    str, Argument(help="Rows as for `batch`, with `expect`, or `tool` and argument columns.")
]
PromptColumnOption = Annotated[str | None, Option(metavar="NAME", help="The requests' column.")]
IdColumnOption = Annotated[str | None, Option(metavar="NAME", help="The ids' column.")]
MatchOption = Annotated[
    Literal["exact", "bfcl"],
    Option(help="How to compare strings. `bfcl` ignores case, spaces and punctuation."),
]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        terminal.print_output(f"{APP_NAME} {structured_router.__version__}")
        raise Exit


@app.callback()
def declare_global_options(
    version: Annotated[
        bool,
        Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version and exit."
        ),
    ] = False,
) -> None:
    """Declare the options that precede the command name. Each one acts in its own callback."""


@app.command("ask")
@add_shared_options()
def run_ask(
    options: Options,
    prompt: Annotated[
        str, Argument(help="Piped input is prepended to it.", show_default=False)
    ] = "-",
    conversation_id: ConversationOption = None,
    output_schema: OutputSchemaOption = None,
    no_save: NoSaveOption = False,
    stdin_timeout: Annotated[
        int,
        Option(min=1, max=86_400, metavar="SECONDS", help="Timeout for piped input to start."),
    ] = DEFAULT_STDIN_TIMEOUT_SECONDS,
    resource: Annotated[
        list[str] | None, Option(metavar="URI", help="Attach a server's resource. Repeatable.")
    ] = None,
    server_prompt: Annotated[
        str | None, Option("--prompt", metavar="NAME", help="Run a server's prompt.")
    ] = None,
    arg: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="An argument of --prompt. Repeatable.")
    ] = None,
) -> None:
    """Answer a request, calling tools as needed."""
    if arg and not server_prompt:
        raise BadParameter("--arg needs --prompt.")
    from structured_router.cli.commands import ask

    ask.run_ask(
        options,
        prompt,
        conversation_id,
        output_schema,
        save=not no_save,
        stdin_timeout=stdin_timeout,
        resources=resource or (),
        server_prompt=(server_prompt, arg or ()) if server_prompt else None,
    )


@app.command("resume")
@add_shared_options("deny")
def run_resume(
    options: Options,
    conversation_id: ConversationIdArgument,
    approve: Annotated[bool, Option("--approve", help="Run the pending call.")] = False,
    deny: Annotated[bool, Option("--deny", help="Deny the pending call.")] = False,
    seal: Annotated[str | None, Option(help="Fail unless the pending call has this seal.")] = None,
    output_schema: OutputSchemaOption = None,
) -> None:
    """Approve or deny a pending call, and continue the turn."""
    if approve == deny:
        raise BadParameter("Pass either --approve or --deny, and not both.")
    from structured_router.cli.commands import ask

    ask.run_resume(options, conversation_id, output_schema, approved=approve, seal=seal)


@app.command("chat")
@add_shared_options("json")
def run_chat(
    options: Options, conversation_id: ConversationOption = None, no_save: NoSaveOption = False
) -> None:
    """Chat interactively with a model that can call your tools."""
    from structured_router.cli.commands import chat

    chat.run_chat(options, conversation_id, save=not no_save)


@app.command("route")
@add_shared_options()
def run_route(
    options: Options,
    prompt: Annotated[str, Argument(help="- reads standard input.", show_default=False)],
    explain: Annotated[
        bool, Option("--explain", help="Show what each stage saw and decided.")
    ] = False,
    output_schema: OutputSchemaOption = None,
) -> None:
    """Decide which calls a request needs, without running them."""
    from structured_router.cli.commands import tools

    tools.run_route(options, prompt, output_schema, explain=explain)


@app.command("call")
@add_shared_options()
def run_call(
    options: Options,
    name: Annotated[str, Argument(help="The tool's name.", show_default=False)],
    arguments: Annotated[str, Argument(metavar="JSON", help="- reads standard input.")] = "{}",
) -> None:
    """Validate and run one tool call, without a model."""
    from structured_router.cli.commands import tools

    tools.run_call(options, name, arguments)


@app.command("tools")
@add_shared_options()
def list_tools(options: Options) -> None:
    """List the tools, and what the grammar cannot enforce."""
    from structured_router.cli.commands import tools

    tools.list_tools(options)


@app.command("resources")
@add_shared_options()
def show_resources(
    options: Options, uri: Annotated[str | None, Argument(help="Print this one.")] = None
) -> None:
    """List the servers' resources, or print one."""
    from structured_router.cli.commands import content

    content.show_resources(options, uri)


@app.command("prompts")
@add_shared_options()
def show_prompts(options: Options) -> None:
    """List the servers' prompts, which `ask --prompt` runs."""
    from structured_router.cli.commands import content

    content.show_prompts(options)


@app.command("schema")
@add_shared_options()
def print_schema(options: Options) -> None:
    """Print the complete response model as Ollama's `format`."""
    from structured_router.cli.commands import tools

    tools.print_schema(options)


@app.command("batch")
@add_shared_options()
def run_batch(
    options: Options,
    source: Annotated[
        str, Argument(metavar="IN", help="JSONL, CSV or lines; - is standard input.")
    ],
    out: Annotated[Path, Option(help="The JSONL or CSV output. Rerun the command to resume.")],
    execute: Annotated[bool, Option("--execute", help="Also run the calls.")] = False,
    concurrency: ConcurrencyOption = 1,
    format: FormatOption = None,
    prompt_column: PromptColumnOption = None,
    id_column: IdColumnOption = None,
    output_schema: OutputSchemaOption = None,
) -> None:
    """Route many requests, one output row for each."""
    from structured_router.batch.rows import ColumnNames
    from structured_router.cli.commands import batch

    batch.process_batch(
        options,
        source,
        out,
        output_schema,
        execute=execute,
        columns=ColumnNames(prompt_column, id_column),
        format=format,
        concurrency=concurrency,
    )


@app.command("eval")
@add_shared_options()
def run_eval(
    options: Options,
    cases: CasesArgument,
    compare: Annotated[
        list[str] | None,
        Option(metavar="MODEL|PROFILE", help="Score this on the same cases too. Repeatable."),
    ] = None,
    report: Annotated[Path | None, Option(help="Write an HTML report to this file.")] = None,
    concurrency: ConcurrencyOption = 1,
    format: FormatOption = None,
    prompt_column: PromptColumnOption = None,
    id_column: IdColumnOption = None,
    match: MatchOption = "exact",
    output_schema: OutputSchemaOption = None,
) -> None:
    """Score a model, a strategy or a profile on labelled cases."""
    from structured_router.batch.rows import ColumnNames
    from structured_router.cli.commands import evaluate

    evaluate.run_eval(
        options,
        cases,
        output_schema,
        comparisons=compare or (),
        report_path=report,
        format=format,
        columns=ColumnNames(prompt_column, id_column),
        concurrency=concurrency,
        match=match,
    )


@app.command("learn")
@add_shared_options("profile")
def run_learn(
    options: Options,
    cases: CasesArgument,
    out: Annotated[Path, Option(help="The profile to write. Rerun the command to resume.")],
    max_error: Annotated[
        float | None, Option(metavar="P", help="The share of unflagged rows that may be wrong.")
    ] = None,
    holdout: Annotated[
        int | None,
        Option(
            min=1, help=f"Rows to measure. Default: {DEFAULT_HOLDOUT_ROWS}; 1000 with --max-error."
        ),
    ] = None,
    concurrency: ConcurrencyOption = 1,
    format: FormatOption = None,
    prompt_column: PromptColumnOption = None,
    id_column: IdColumnOption = None,
    match: MatchOption = "exact",
    output_schema: OutputSchemaOption = None,
) -> None:
    """Write a profile from labelled cases, for --profile."""
    from structured_router.cli.commands import learn

    learn.run_learn(
        options,
        cases,
        out,
        output_schema,
        max_error=max_error,
        holdout=holdout,
        concurrency=concurrency,
        format=format,
        prompt_column=prompt_column,
        id_column=id_column,
        match=match,
    )


@app.command("review")
@add_shared_options("json")
def run_review(
    options: Options,
    out: Annotated[Path, Argument(help="The output of a batch.", show_default=False)],
    cases: Annotated[Path, Option(help="The JSONL or CSV file that settled rows are added to.")],
    prompt_column: PromptColumnOption = None,
    id_column: IdColumnOption = None,
    output_schema: OutputSchemaOption = None,
) -> None:
    """Accept, correct or skip each flagged row of a batch."""
    from structured_router.batch.rows import ColumnNames
    from structured_router.cli.commands import review

    review.run_review(options, out, cases, output_schema, ColumnNames(prompt_column, id_column))


@app.command("serve")
@add_shared_options("json", "trace")
def run_serve(
    options: Options,
    port: Annotated[
        int | None, Option(min=0, max=65535, help=f"Default: {DEFAULT_PROXY_PORT}.")
    ] = None,
    bind: Annotated[
        str | None, Option(help=f"Default: loopback. Other addresses require {API_KEY_VARIABLE}.")
    ] = None,
    origin: Annotated[
        list[str] | None, Option(help="An allowed browser origin. Repeatable.")
    ] = None,
    manage_models: Annotated[
        bool,
        Option(
            "--manage-models", help="Forward model management requests, such as pull and delete."
        ),
    ] = False,
    max_requests: Annotated[
        int | None,
        Option(min=1, help=f"Running plus queued requests. Default: {DEFAULT_PROXY_MAX_REQUESTS}."),
    ] = None,
    concurrency: Annotated[
        int | None, Option(min=1, help="Concurrent decisions per model.")
    ] = None,
    log_level: Annotated[LogLevel, Option(help="`info` logs each request on stderr.")] = "info",
) -> None:
    """Run a proxy for Ollama that adds tool calling to every model."""
    from structured_router.cli.commands import serve

    limits = {"max_requests": max_requests, "concurrency": concurrency}
    serve.run_serve(
        options,
        log_level,
        port=port,
        bind=bind,
        origins=origin,
        manage_models=manage_models,
        **limits,
    )


@app.command("doctor")
@add_shared_options()
def run_doctor(options: Options) -> None:
    """Check Ollama, the model and each server."""
    from structured_router.cli.commands import doctor

    doctor.run_doctor(options)


@app.command("demo")
@add_shared_options()
def run_demo(options: Options) -> None:
    """Show each step on a real model, which is downloaded if necessary."""
    from structured_router.cli.commands import demo

    demo.run(options)


@conversations_app.callback(invoke_without_command=True)
def list_conversations_by_default(context: Context, json: JsonOption = False) -> None:
    if context.invoked_subcommand is None:
        list_conversations(json)


@conversations_app.command("list")
def list_conversations(json: JsonOption = False) -> None:
    """List conversations, most recent first."""
    from structured_router.cli.commands import conversations

    conversations.list_conversations(as_json=json)


@conversations_app.command("show")
def show_conversation(conversation_id: ConversationIdArgument, json: JsonOption = False) -> None:
    """Print a conversation, with its calls and results."""
    from structured_router.cli.commands import conversations

    if json:
        conversations.export_conversation(conversation_id, None)
    else:
        conversations.show_conversation(conversation_id)


@conversations_app.command("export")
def export_conversation(
    conversation_id: ConversationIdArgument,
    out: Annotated[Path | None, Option(help="Write to this new file instead of stdout.")] = None,
    json: Annotated[
        bool, Option("--json", help="Has no effect: the output is always JSON.")
    ] = False,
) -> None:
    """Print a conversation's complete record as JSON."""
    from structured_router.cli.commands import conversations

    conversations.export_conversation(conversation_id, out)


@conversations_app.command("delete")
def delete_conversation(conversation_id: ConversationIdArgument, json: JsonOption = False) -> None:
    """Delete a conversation permanently."""
    from structured_router.cli.commands import conversations

    conversations.delete_conversation(conversation_id, as_json=json)


def main() -> None:
    install_output_streams()
    logging.getLogger("structured_router").addHandler(terminal.WarningHandler())
    try:
        # The MCP server subprocesses are stopped by context managers, so the stack must unwind.
        with unwind_on_termination():
            app(prog_name=APP_NAME)
    except (RouterError, OSError) as error:
        failures.print_failure(error)
        failures.exit_with_failure(error)
