"""`review`."""

import json
import sys
from pathlib import Path
from typing import Any

from structured_router.batch.labels import OUTPUT_NAME
from structured_router.batch.output import OutputFile
from structured_router.batch.rows import ColumnNames
from structured_router.batch.spreadsheets import find_row_file
from structured_router.cli import terminal
from structured_router.cli.options import Options
from structured_router.cli.router_factory import create_router, read_output_schema
from structured_router.errors import InvalidCall, SchemaError, UsageError
from structured_router.learning.cases_file import CasesFile
from structured_router.records.base import JsonObject, to_json
from structured_router.schema.contract import Contract
from structured_router.schema.output import build_output_contract
from structured_router.schema.toolset import Toolset

_CALL_FORM = 'as TOOL {"name": value}, with ; between calls, or none'


def run_review(
    options: Options, out: Path, cases_path: Path, schema_path: Path | None, columns: ColumnNames
) -> None:
    row_path = find_row_file(out)
    if not row_path.is_file():
        raise UsageError(f"Cannot read {row_path}. Give the --out of a batch.")
    if cases_path.resolve() in (out.resolve(), row_path.resolve()):
        raise UsageError("--cases is the batch's output. Give another file.")
    output = read_output_schema(schema_path)
    contract = None if output is None else build_output_contract(output)
    with create_router(options, profile=None) as router:
        toolset = router.toolset
    cases = CasesFile(cases_path, columns)
    flagged = [x for x in OutputFile(row_path).read_rows() if x.get("review") or x.get("error")]
    rows = [x for x in flagged if _get_request(x) and not cases.has_request(_get_request(x))]
    settled_count = 0
    for number, row in enumerate(rows, start=1):
        if cases.has_request(_get_request(row)):
            continue
        _print_row(row, f"[{number}/{len(rows)}]")
        try:
            calls = _ask_for_decision(row, toolset, contract)
        except EOFError:
            break
        if calls is not None:
            cases.append_case(row["id"], _get_request(row), calls)
            settled_count += 1
    terminal.print_output(
        f"Added {settled_count} of {len(rows)} open rows to {cases_path}. No call was run."
    )


def _get_request(row: JsonObject) -> Any:
    return row.get("messages") or row.get("prompt")


def _read_calls(row: JsonObject) -> list[JsonObject]:
    if row.get("output") is not None:
        return [{"name": OUTPUT_NAME, "arguments": row["output"]}]
    calls = [*(row.get("calls") or ()), *filter(None, [row.get("pending")])]
    return [{"name": call["name"], "arguments": call["arguments"]} for call in calls]


def _print_row(row: JsonObject, position: str) -> None:
    decision = "; ".join(f"{x['name']} {to_json(x['arguments'])}" for x in _read_calls(row))
    # As JSON, a request's line breaks cannot pass for the lines around it.
    terminal.print_output(f"\n{position} {to_json(row['id'])}: {to_json(_get_request(row))}")
    terminal.print_output(f"  Decision: {decision or 'no call'}")
    terminal.print_output(
        f"  Flagged:  {' '.join((row.get('review_reason') or row['error']).split())}"
    )


def _read_line(question: str) -> str:
    terminal.print_output(question, end="")
    if not (line := sys.stdin.readline()):
        raise EOFError
    return line.strip()


def _ask_for_decision(
    row: JsonObject, toolset: Toolset, contract: Contract | None
) -> list[JsonObject] | None:
    """Return None for a row that is skipped. Raises `EOFError` to stop."""
    while True:
        match _read_line("[a]ccept, [c]orrect, [s]kip or [q]uit? ").lower():
            case "a" | "accept" if row.get("error") and not _read_calls(row):
                terminal.print_output("The row failed, so there is nothing to accept.")
            case "a" | "accept":
                return _read_calls(row)
            case "s" | "skip":
                return None
            case "q" | "quit":
                raise EOFError
            case "c" | "correct":
                try:
                    return _ask_for_correction("output" in row, toolset, contract)
                except (ValueError, InvalidCall, SchemaError) as error:
                    terminal.print_output(f"Not saved: {error}")


def _ask_for_correction(
    is_output: bool, toolset: Toolset, contract: Contract | None
) -> list[JsonObject]:
    if is_output or contract:
        document = json.loads(_read_line("The right output, as JSON: "))
        if contract:
            contract.validate_value(document)
        return [{"name": OUTPUT_NAME, "arguments": document}]
    if not (text := _read_line(f"The right call, {_CALL_FORM}: ")):
        raise ValueError("the line is empty.")
    calls = []
    while text and text.lower() != "none":
        name, _, text = text.partition(" ")
        arguments, end = json.JSONDecoder().raw_decode(text := text.strip() or "{}")
        if not isinstance(arguments, dict):
            raise ValueError(f"write it {_CALL_FORM}.")
        if toolset:
            toolset.validate(name, arguments)
        calls.append({"name": name, "arguments": arguments})
        text = text[end:].lstrip("; ")
    return calls
