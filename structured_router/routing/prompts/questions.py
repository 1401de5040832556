"""What the model is asked beside the main prompt, and what the user is asked."""

from collections.abc import Sequence
from datetime import date, timedelta

from structured_router.records.base import JsonObject, to_json
from structured_router.records.model import Message
from structured_router.records.tools import Tool
from structured_router.routing.parameters import Argument, Parameter, format_path
from structured_router.routing.prompts.examples import ANSWER
from structured_router.routing.words import CASE_BOUNDARY
from structured_router.text import get_first_sentence, truncate_text

UNION_CALL_FORM = '{"calls": [{"name": "tool", "parameters": {...}}]}'
UNION_INSTRUCTIONS = (
    f"To use tools, reply {UNION_CALL_FORM}. You will be given their results.\n"
    'To answer, or if no tool is needed, reply {"response": "..."}.'
)
NO_MORE_CALLS = "No more tools can be called. Answer with what is known, and say what is not done."
OUTPUT_REQUEST = "Give the answer as JSON, in this form:\n{signature}"
EMPTY_REQUEST = "N/A"
CHECK_QUESTION = "Do I want you to do this: {action} ({values})? Say Yes or No."
CHECK_PREFILL = f'"{ANSWER}"\n'
CHECK_OPTIONS = ("Yes", "No")
CLAIM_QUESTION = (
    'Is "{sentence}" a report of an action that you took, or just information? '
    "Say Action or Information."
)
CLAIM_OPTIONS = ("Action", "Information")
SUPPORT_QUESTION = 'Does the result say that "{sentence}"? Say Yes or No.'
PLAN_QUESTION = "Split my request into its steps, in my own words."
PLAN_PREFILL = f'"{ANSWER}"\n1.'
REMEDY_HINT = "First do what the error says"
UNUSED_RESULTS = "The {name} must hold the actual values from the result."
OPEN_ITEMS = "No call completed these steps: {items}."
RECORD_QUESTION = "Does my text state the {names} of one {title}? Say Yes or No."
RESTATED_QUESTION = "Question: {prompt}\nAnswer:"
NO_CHANGE = "This request changed nothing."
DAY_QUESTION = "Which words give the {name}? Translate them to English."
MONTH_QUESTION = "Which date did I name? Translate it to English."
DAY_PREFILL = f'"{ANSWER}"\n"'
SEARCH_QUESTION = "Name a function for that, in English."
SEARCH_PREFILL = f'"{ANSWER}"\nThe function is `'

_MAX_CHECK_CHARACTERS = 110
_MAX_ECHO_CHARACTERS = 600
_MAX_HINT_CHARACTERS = 120
_MAX_LISTED_MEMBERS = 8


def build_correction(reply: str, problem: str) -> tuple[Message, ...]:
    return (
        Message(role="assistant", content=reply.strip()[:_MAX_ECHO_CHARACTERS]),
        Message(role="user", content=f"Error: {problem} Write it again, corrected."),
    )


def format_check_question(tool: Tool, arguments: JsonObject) -> str:
    """In prose, since a small model agrees to any call that is put to it as JSON."""
    action = get_first_sentence(tool.description, _MAX_CHECK_CHARACTERS).rstrip(".") or tool.name
    values = ", ".join(f"{name}: {value}" for name, value in arguments.items())
    return CHECK_QUESTION.format(action=action, values=truncate_text(values, _MAX_CHECK_CHARACTERS))


def format_lookup_hint(subject: Argument | None, *, is_known: bool) -> str:
    """`subject` is the first argument of the call that cannot be made yet."""
    text = f"search for its {_format_label(subject.parameter)}" if subject else "search for it"
    if subject and is_known:
        text = f"read {truncate_text(str(subject.value), _MAX_HINT_CHARACTERS)}"
    return f"First {text}"


def name_nearby_days(today: date) -> dict[str, date]:
    """Return the days that a person may name without a number, by their English names."""
    offsets = {"today": 0, "tomorrow": 1, "yesterday": -1, "the day after tomorrow": 2}
    offsets |= {"the day before yesterday": -2, "a week from today": 7, "a week ago": -7}
    for offset in range(1, 8):
        weekday = f"{today + timedelta(offset):%A}"
        offsets |= {weekday: offset % 7, f"this {weekday}": offset % 7, f"next {weekday}": offset}
        offsets[f"last {weekday}"] = -(7 - offset) or -7
        offsets[f"{weekday} next week"] = 7 - today.weekday() + (today.weekday() + offset) % 7
    return {name: today + timedelta(offset) for name, offset in offsets.items()}


def format_missing_question(parameters: Sequence[Parameter]) -> str:
    """Ask an end user for `parameters`, in the words of their author."""
    labels = list(dict.fromkeys(map(_describe_parameter, parameters)))
    listed = " and ".join(filter(None, [", ".join(labels[:-1]), labels[-1]]))
    return f"Could you tell me the {listed}?"


def format_rejected_question(argument: Argument, problem: str) -> str:
    reason = (problem.partition(": ")[2] or problem).removeprefix(f"{format_path(argument.path)}: ")
    subject = f"The {_format_label(argument.parameter)} {to_json(argument.value)}"
    return f"{subject} is not accepted: {reason.rstrip('.')}. What should it be?"


def _format_label(parameter: Parameter) -> str:
    return CASE_BOUNDARY.sub(" ", parameter.name).replace("_", " ").lower()


def _describe_parameter(parameter: Parameter) -> str:
    label = _format_label(parameter)
    if 0 < len(parameter.members) <= _MAX_LISTED_MEMBERS:
        return f"{label} ({' or '.join(map(str, parameter.members))})"
    hint = get_first_sentence(parameter.description, _MAX_HINT_CHARACTERS).rstrip(".")
    return f"{label} ({hint})" if hint and hint.casefold() != label.casefold() else label
