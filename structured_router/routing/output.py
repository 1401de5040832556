"""A typed output: the stages of arguments and verification, with the schema as the one tool."""

import re
from dataclasses import replace
from typing import Any

from structured_router.errors import MissingValue
from structured_router.records.base import to_json
from structured_router.records.decisions import Decision, StageTrace
from structured_router.records.tools import Call, Tool
from structured_router.routing.arguments import Draft, generate_arguments
from structured_router.routing.context_window import Window
from structured_router.routing.formats import remove_limits
from structured_router.routing.parameters import ValuePath, read_root, walk_arguments, walk_scalars
from structured_router.routing.prompts import questions
from structured_router.routing.prompts.signatures import format_signature
from structured_router.routing.prompts.transcript import Transcript
from structured_router.routing.repair import Corrections, run_with_repairs
from structured_router.routing.request import DecisionRequest
from structured_router.routing.session import Confidence, Session, read_json, report_invalid_call
from structured_router.routing.token_evidence import ValueEvidence
from structured_router.routing.value_candidates import offer_candidates
from structured_router.routing.value_review import review_values
from structured_router.routing.verification import Accept, Verification, estimate_confidence
from structured_router.routing.words import YEAR
from structured_router.schema.contract import Contract
from structured_router.schema.decimals import JsonFloat

_MIN_NULL_PROBABILITY = 0.1
_MIN_RECORD_PROBABILITY = 0.3
_REMEDY = "Make the fields optional, or use without=['grounding'] to have them made up."
_CODE = re.compile(r"\S*[\d@]\S*(?: \S+){0,2}")


async def decide_output(
    session: Session, contract: Contract, prompt: Transcript | Window
) -> Decision:
    """`prompt` is a transcript under `auto`, and chat messages otherwise. Raises `MissingValue`."""
    description = contract.schema.get("description") or "Give the answer as this record."
    tool = Tool(name=contract.name, description=str(description), input_schema=contract.schema)

    async def generate(corrections: Corrections) -> tuple[Any, Any, Confidence]:
        if isinstance(prompt, Transcript):
            transcript = replace(prompt, corrections=corrections)
            document, confidence = await _generate_in_stages(session, transcript, tool, contract)
        else:
            text = questions.OUTPUT_REQUEST.format(signature=format_signature(tool))
            window, format = prompt.add_request(text).extend(*corrections), contract.grammar.format
            format = format if corrections else remove_limits(format)
            reply = await session.model.chat(window, purpose="output", format=format)
            document, confidence = read_json(reply), reply.min_token_probability
        with report_invalid_call(to_json(document), [(tool, document)]):
            output = await contract.validate_value_async(document)
            return contract.check_schema(document), output, confidence

    document, *fields = await run_with_repairs(session, generate, lambda x: [(tool, x[0])])
    return session.build_output_decision(to_json(document), *fields)


async def _generate_in_stages(
    session: Session, transcript: Transcript, tool: Tool, contract: Contract
) -> tuple[Any, Confidence]:
    request, model = session.request, session.model
    if transcript.tool_list:
        transcript = replace(transcript, focus=(tool,))
    else:
        # A small model writes today's date in place of the date that a document states.
        has_date = not YEAR.search(request.turn.prompt)
        tool_list = f"Tools:\n{format_signature(tool)}"
        transcript = replace(transcript, tool_list=tool_list, has_date=has_date)
    draft = await generate_arguments(model, transcript, tool, contract)
    draft = await offer_candidates(model, transcript, draft)
    values = review_values(draft, request, _judge_sources(draft, request))
    if names := list(dict.fromkeys(each.parameter.name for each in values.missing)):
        message = f"The text holds no complete record: it gives no {', '.join(names)}. "
        raise MissingValue(message + _REMEDY, names)
    if await _lacks_record(session, transcript, draft):
        message = f"The text holds no {tool.name}, so none is returned. "
        raise MissingValue(message + _REMEDY, _list_required_names(tool))
    session.add_notes(*values.notes)
    verification = Verification(Accept(Call(name=tool.name, arguments={})), values)
    confidence, entry = estimate_confidence(request, [(draft, verification)], 1)
    session.trace += [StageTrace("arguments", to_json(draft.arguments)), *values.trace, entry]
    return values.arguments, confidence


async def _lacks_record(session: Session, transcript: Transcript, draft: Draft) -> bool:
    """Values that were copied look right even if the text is about something else."""
    request, names = session.request, _list_required_names(draft.tool)
    free = [x.value for x in walk_arguments(read_root(draft.tool), draft.arguments) if x.is_free]
    is_copied = len(free) > 1 and request.sources.request.measure_covered(free) >= 0.6
    may_ask = request.info.can_score and request.is_enabled("grounding") and not request.turn.steps
    if not (may_ask and is_copied and names[1:]):
        return False
    text = questions.RECORD_QUESTION.format(names=", ".join(names), title=draft.tool.name)
    probability = await session.model.ask_question(
        transcript.render(), text, questions.CHECK_OPTIONS
    )
    return probability < _MIN_RECORD_PROBABILITY


def _list_required_names(tool: Tool) -> list[str]:
    return [each.name for each in read_root(tool).children if each.is_required]


def _judge_sources(draft: Draft, request: DecisionRequest) -> dict[ValuePath, bool]:
    """Map a path to whether its value may stand. The scorer decides on those that are left out.

    An output can be a summary, a class or a poem, so most values may occur nowhere in the text.
    """
    text = request.sources.everything
    arguments = [*walk_arguments(read_root(draft.tool), draft.arguments)]
    free = [each for each in arguments if each.is_free]
    unquoted = [each for each in free if text.measure_quoted(each.value) < 1]
    # Nobody composes an id, an address or a date, although the last may have been reformatted.
    codes = [each for each in unquoted if _holds_code(each.value)]
    doubtful = [each for each in review_values(draft, request).required if each.is_doubtful]
    has_no_record = len(doubtful) > 1 and any(x.is_absent and x.argument in codes for x in doubtful)
    verdicts = dict.fromkeys((each.path for each in arguments), True)
    for each in unquoted:
        null_probability = draft.evidence.get(each.path, ValueEvidence()).null_probability
        is_extra = not each.parameter.is_required or any(type(key) is int for key in each.path)
        is_among_copies = is_extra and 2 * len(unquoted) < len(free)
        is_figure = not each.parameter.is_required and (
            each in codes or type(each.value) in (int, JsonFloat)
        )
        if each in codes and "@" in str(each.value):
            verdicts[each.path] = False
        elif (
            has_no_record
            or is_among_copies
            or is_figure
            or null_probability >= _MIN_NULL_PROBABILITY
        ):
            del verdicts[each.path]
    return verdicts


def _holds_code(value: Any) -> bool:
    return any(isinstance(x, str) and _CODE.fullmatch(x[:200]) for _, x in walk_scalars(value))
