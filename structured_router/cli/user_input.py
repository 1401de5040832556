"""Prompts the user to approve a call, or to answer a server's elicitation request."""

import json
from collections.abc import Callable

import anyio

from structured_router.cli import terminal
from structured_router.core.policy import Policy
from structured_router.errors import InvalidCall, SchemaError
from structured_router.records.base import JsonObject
from structured_router.records.conversation import Answer
from structured_router.records.elicitation import Elicit, ServerQuestion
from structured_router.schema.contract import Contract

_YES, _NO = ("y", "yes"), ("n", "no")
_ONCE, _ALWAYS = ("o", "once"), ("a", "always")
_BOOLEAN_VALUES = dict.fromkeys((*_YES, "true"), True) | dict.fromkeys((*_NO, "false"), False)


def format_pause_reason(answer: Answer, policy: Policy) -> str:
    assert answer.pending is not None
    tool_name = answer.pending.call.name
    match answer.pause_reason:
        case "unknown_outcome":
            return (
                f"An earlier call to {tool_name} has an unknown outcome and may have taken "
                "effect. Check that before you approve another."
            )
        case "low_confidence":
            return policy.describe_low_confidence(
                answer.conversation.turn.steps[-1].decision.confidence
            )
        case _:
            return f"The policy requires approval for {tool_name}."


class UserPrompter:
    def __init__(self, clear_display: Callable[[], None]) -> None:
        self._clear_display = clear_display
        self._always_allowed_tools: set[str] = set()

    def request_approval(self, answer: Answer, policy: Policy) -> bool:
        """The reply "always" is offered for, and applies to, only the reason `policy`."""
        assert answer.pending is not None
        call, is_policy_pause = answer.pending.call, answer.pause_reason == "policy"
        if is_policy_pause and call.name in self._always_allowed_tools:
            return True
        terminal.print_status(f"The model wants to call {call.name} with:", style="bold yellow")
        terminal.print_status(json.dumps(call.arguments, ensure_ascii=False, indent=2))
        if not is_policy_pause:
            terminal.print_status(format_pause_reason(answer, policy), style="bold yellow")
        always_option = f"[a] always allow {call.name}, " if is_policy_pause else ""
        while True:
            reply = terminal.prompt_user(f"Run it? [y] once, {always_option}[N] no: ")
            choice = (reply or "no").lower()
            if is_policy_pause and choice in _ALWAYS:
                self._always_allowed_tools.add(call.name)
                return True
            if choice in (*_YES, *_ONCE, *_NO):
                return choice not in _NO

    @property
    def elicitation_callback(self) -> Elicit | None:
        """None if the terminal is not interactive."""
        return self._answer_question if terminal.is_interactive() else None

    async def _answer_question(self, question: ServerQuestion) -> JsonObject | None:
        return await anyio.to_thread.run_sync(
            self._prompt_for_form, question, abandon_on_cancel=True
        )

    def _prompt_for_form(self, question: ServerQuestion) -> JsonObject | None:
        self._clear_display()
        terminal.print_status(
            f"The server {question.server} asks: {question.message}", style="bold yellow"
        )
        while (terminal.prompt_user("Answer it? [y/N]: ") or "").lower() in _YES:
            values = dict(question.defaults)
            for name, field in question.form.get("properties", {}).items():
                hints = filter(
                    None, [field.get("description"), field.get("enum") or field.get("type")]
                )
                default_hint = f" [{values[name]}]" if name in values else ""
                if entered_text := terminal.prompt_user(
                    f"{name} ({'; '.join(map(str, hints))}){default_hint}: "
                ):
                    values[name] = _parse_field_value(entered_text, field.get("type"))
            try:
                return dict(
                    Contract(question.form, name="answer", arguments=False).validate_value(values)
                )
            except (InvalidCall, SchemaError) as error:
                terminal.print_status(str(error), style="red")
        return None


def _parse_field_value(text: str, json_type: str | None) -> object:
    if json_type == "boolean":
        return _BOOLEAN_VALUES.get(text.lower(), text)
    if json_type == "array":
        return [part.strip() for part in text.split(",")]
    try:
        return json.loads(text) if json_type in ("number", "integer") else text
    except ValueError:
        return text
