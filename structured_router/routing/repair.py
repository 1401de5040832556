"""Asks again after an invalid reply, without letting a repair change a value that the user gave."""

from collections.abc import Awaitable, Callable, Sequence

from structured_router.errors import RepairFailed
from structured_router.records.model import Message
from structured_router.routing.grounding import Source
from structured_router.routing.parameters import read_root, walk_arguments
from structured_router.routing.prompts.questions import build_correction, format_rejected_question
from structured_router.routing.session import TRUNCATED_REPLY, InvalidReply, Session, WrittenCall

type Corrections = tuple[Message, ...]


class ValueRejected(RepairFailed):
    """The user gave a value that the tool does not accept, so only the user can replace it."""

    parameter_name = question = ""


async def run_with_repairs[Result](
    session: Session,
    generate: Callable[[Corrections], Awaitable[Result]],
    get_calls: Callable[[Result], Sequence[WrittenCall]],
) -> Result:
    """Call `generate` with the corrections so far, until it raises no `InvalidReply`."""
    failures: list[InvalidReply] = []
    corrections: Corrections = ()
    while True:
        try:
            result = await generate(corrections)
        except InvalidReply as failure:
            if session.request.goal.reports_truncation and str(failure) == TRUNCATED_REPLY:
                raise
            _check_given_values(session.request.sources.user, failures, failure.calls)
            failures.append(failure)
        else:
            _check_given_values(session.request.sources.user, failures, get_calls(result))
            return result
        if len(failures) > session.request.settings.max_repairs:
            raise RepairFailed([failure.attempt for failure in failures])
        session.report_repair(failures[-1].attempt.problem)
        corrections += build_correction(*failures[-1].attempt)


def _check_given_values(
    user_text: Source, failures: Sequence[InvalidReply], new_calls: Sequence[WrittenCall]
) -> None:
    """A repair may move or reformat a given value, but its words and digits must all remain."""
    for failure, (tool, arguments) in ((each, call) for each in failures for call in each.calls):
        repaired = [new for new_tool, new in new_calls if new_tool.name == tool.name]
        for argument in walk_arguments(read_root(tool), arguments) if repaired else ():
            _, parameter, value = argument
            # A value of the wrong type was never a reading of the user's words.
            if parameter.children or not parameter.accepts_type(value):
                continue
            if (
                user_text.measure_quoted(value)
                == 1
                > Source.from_values(repaired).measure_quoted(value)
            ):
                error = ValueRejected([each.attempt for each in failures])
                error.parameter_name = parameter.name
                error.question = format_rejected_question(argument, failure.attempt.problem)
                raise error
