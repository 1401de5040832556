"""The numbers that the scorers weigh. None depends on the language of the request."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from structured_router.records.model import ModelInfo
from structured_router.records.tools import Call
from structured_router.routing.arguments import Draft, is_mentioned
from structured_router.routing.grounding import Source
from structured_router.routing.parameters import Argument, get_at, read_root, walk_scalars
from structured_router.routing.prompts.signatures import format_signature
from structured_router.routing.request import DecisionRequest
from structured_router.routing.scoring import Signals, compute_log, compute_log_odds
from structured_router.routing.selection import Selection
from structured_router.routing.token_evidence import ValueEvidence

# The sizes of the models that the weights were fitted on. Others count as the nearest.
_MIN_PARAMETER_COUNT, _MAX_PARAMETER_COUNT = 3.6e8, 3.1e9
_REFERENCE_PARAMETER_COUNT = 1.5e9
_MAX_CALL_LOG_ODDS = 3


class CallContext(NamedTuple):
    """What a candidate call is checked against."""

    request: DecisionRequest
    selection: Selection
    step_calls: tuple[Call, ...] = ()
    """The calls that this step has accepted so far."""
    first_check_probability: float | None = None
    """The model's answer to the check of the first of them."""


def measure_value(argument: Argument, draft: Draft, request: DecisionRequest) -> Signals:
    parameter, value, sources = argument.parameter, argument.value, request.sources
    evidence = draft.evidence.get(argument.path, ValueEvidence())
    if isinstance(value, str) and (directory := request.goal.working_directory):
        value = directory if value == "." else value.removeprefix(directory) or value
    logged = sources.results.measure_quoted(value)
    quoted = sources.everything.measure_quoted(value)
    is_boolean = str(value).lower() in ("true", "false")
    is_number = not is_boolean and isinstance(value, int | float)
    siblings = get_at(draft.arguments, argument.path[:-1])
    others = [other for name, other in siblings.items() if name != parameter.name]
    unquoted = {
        "": 1,
        "required": parameter.is_required,
        "boolean": is_boolean,
        "required_choice": parameter.is_required and (is_boolean or bool(parameter.members)),
        "number": is_number,
        "member": bool(parameter.members) and not is_boolean,
        "day_stated": sources.spoken.states_day(value),
        "today": value == request.today.isoformat(),
        "covered": sources.everything.measure_covered(value),
        "in_description": Source([parameter.description]).measure_quoted(value),
        "default": parameter.is_default(value),
        "name_overlap": sources.user.measure_overlap(parameter.name),
        "boolean_name_overlap": is_boolean * sources.spoken.measure_overlap(parameter.name),
        "first_token": compute_log(evidence.first_probability),
        "null": compute_log_odds(evidence.null_probability),
    }
    signals: dict[str, Any] = {
        "bias": 1,
        "required": parameter.is_required,
        "empty": value in ("", [], {}, None) or (is_number and value == 0 and not quoted),
        "quoted_by_user": sources.user.measure_quoted(value),
        "quoted_in_exchange": max(sources.exchange.measure_quoted(value), logged),
        "quoted_in_speech": max(sources.spoken.measure_quoted(value), logged),
        "repeated": not is_boolean and Source.from_values(others).measure_quoted(value),
        "repeated_text": isinstance(value, str) and not is_boolean and value in others,
        "mentioned": is_mentioned(parameter, sources.user),
        "key": 0 if parameter.is_required else compute_log(evidence.key_probability),
        "min_token": compute_log(evidence.min_probability),
        "null": compute_log_odds(evidence.null_probability),
        "min_token_doubt": compute_log(1.001 - evidence.min_probability),
        "added": evidence.is_added,
        "chosen": math.sqrt(evidence.choice_probability),
        "size": measure_size(request.info),
    }
    signals |= {f"unquoted_{name}".rstrip("_"): (1 - quoted) * x for name, x in unquoted.items()}
    return round_signals(signals)


def measure_call(
    call: Call, context: CallContext, weakest_value: float, check_probability: float | None
) -> Signals:
    """A turn's first call, a further one and one after results add signals of their own."""
    request, selection, step_calls, first_check = context
    size, log_odds = measure_size(request.info), compute_log_odds(selection.call_probability)
    check = 0 if check_probability is None else compute_log_odds(check_probability)
    signals: dict[str, Any] = {
        "bias": 1,
        "size": size,
        "call": min(log_odds, _MAX_CALL_LOG_ODDS),
        "call_by_size": log_odds * size,
        "tool": compute_log(selection.tool_shares[call.name]),
        "listed": compute_log(selection.listed_probability),
        "weakest_value": compute_log(weakest_value),
        "checked": check_probability is not None,
        "checked_by_size": (check_probability is not None) * size,
        "check": check,
        "check_by_size": check * size,
        "check_change": check - compute_log_odds(first_check) if check and first_check else 0,
        "name_overlap": request.sources.exchange.measure_overlap(call.name),
    }
    earlier_calls = [*(run.call for run in request.turn.runs), *step_calls]
    is_next = selection.transcript.subrequest or request.is_postponed(call.name)
    if not earlier_calls or (is_next and not step_calls):
        return round_signals(signals) | round_signals(_measure_first_call(call, request), "first_")
    own_signals = {name: signals[name] for name in ("bias", "size", "call", "check")}
    own_signals |= _measure_novelty(call, earlier_calls, request)
    prefix = "further_" if step_calls else "after_result_"
    return round_signals(signals) | round_signals(own_signals, prefix)


def _measure_first_call(call: Call, request: DecisionRequest) -> dict[str, Any]:
    turns, sources = request.conversation.turns, request.sources
    tool, has_history = request.goal.toolset[call.name], len(turns) > 1
    own_text = Source.from_values([format_signature(tool), call.arguments])
    return {
        "bias": 1,
        "request_explained": not has_history and own_text.measure_overlap(sources.request.text),
        "quoted_in_exchange": sources.exchange.measure_quoted(call.arguments),
        "no_arguments": not call.arguments and bool(read_root(tool).children),
        "has_history": has_history,
        "repeats_past_call": any(run.call == call for turn in turns[-4:] for run in turn.runs),
        "revises_write": not tool.read_only
        and any(
            run.call != call
            and Source.from_values([run.call.arguments]).measure_quoted(call.arguments)
            for turn in turns[-2:-1]
            for run in request.list_writes(turn)
        ),
    }


def _measure_novelty(
    call: Call, earlier_calls: list[Call], request: DecisionRequest
) -> dict[str, Any]:
    sources, documents = request.sources, [each.arguments for each in earlier_calls]
    earlier = Source.from_values(documents)
    new_values = [value for _, value in walk_scalars(call.arguments) if not earlier.quotes(value)]
    unused_count = count_unused_numbers(request, documents)
    taken_count = unused_count - count_unused_numbers(request, [*documents, call.arguments])
    is_new_tool = all(each.name != call.name for each in earlier_calls)
    return {
        "same_tool": not is_new_tool,
        "new_tool_overlap": is_new_tool * sources.request.measure_overlap(call.name),
        "call_count": math.log(len(earlier_calls)),
        "no_new_value": not new_values,
        "new_values_requested": sources.request.measure_covered(new_values),
        "new_values_quoted": sources.everything.measure_quoted(new_values),
        "numbers_taken": min(taken_count, 2),
        "request_length": measure_length(request),
    }


def count_unused_numbers(request: DecisionRequest, documents: Iterable[Any]) -> int:
    """Count the numbers of the request that none of `documents` holds."""
    used = set().union(*Source.from_values(documents).numbers)
    return sum(used.isdisjoint(each) for each in request.sources.request.numbers if each)


def measure_length(request: DecisionRequest) -> float:
    return math.log1p(len(request.sources.request.words)) - 2.5


def measure_size(info: ModelInfo) -> float:
    count = info.parameter_count or _REFERENCE_PARAMETER_COUNT
    count = min(max(count, _MIN_PARAMETER_COUNT), _MAX_PARAMETER_COUNT)
    return math.log(count / _REFERENCE_PARAMETER_COUNT)


def round_signals(values: Mapping[str, Any], prefix: str = "") -> Signals:
    return {prefix + name: round(float(value), 3) for name, value in values.items() if value}
