"""Stage 3: the model writes one tool's arguments, under that tool's part of the response model."""

import json
from dataclasses import replace
from typing import Any, NamedTuple

from structured_router.records.base import to_json
from structured_router.records.tools import Tool
from structured_router.routing.formats import allow_null, remove_limits
from structured_router.routing.grounding import Source
from structured_router.routing.guidance import copies_example
from structured_router.routing.parameters import Parameter, ValuePath, read_root, walk_arguments
from structured_router.routing.prompts.transcript import Transcript
from structured_router.routing.session import InvalidReply, MeteredModel, read_json
from structured_router.routing.token_evidence import ValueEvidence, read_evidence
from structured_router.routing.words import estimate_tokens, split_words
from structured_router.schema.contract import Contract
from structured_router.schema.decimals import JsonFloat

_MAX_ADDED_PARAMETERS = 3
_MAX_ADDED_TOKENS = 40
_MIN_PROBABILITY_BY_MENTION = {True: 0.005, False: 0.1}
_RUNAWAY_CHARACTERS = 300
_MAX_PERIOD = 75


class Draft(NamedTuple):
    """Arguments as the model wrote them, before any check."""

    tool: Tool
    arguments: Any
    evidence: dict[ValuePath, ValueEvidence]
    omission_probability: float = 0
    """The model's probability of one more parameter."""


async def generate_arguments(
    model: MeteredModel, transcript: Transcript, tool: Tool, contract: Contract
) -> Draft:
    """Raises `InvalidReply` if the reply is truncated or is not JSON."""
    draft = await _generate_draft(model, transcript, tool, contract)
    arguments = walk_arguments(read_root(tool), draft.arguments)
    # An optional value that copies an example is vetoed instead.
    if any(x.parameter.is_required and copies_example(x, transcript.request) for x in arguments):
        return await _generate_draft(
            model, replace(transcript, shows_examples=False), tool, contract
        )
    return draft


async def _generate_draft(
    model: MeteredModel, transcript: Transcript, tool: Tool, contract: Contract
) -> Draft:
    request, format = transcript.request, contract.grammar.format
    if not transcript.corrections:
        format = remove_limits(format)
    # With probabilities, the preference for null is read, and a value is still at hand.
    if not request.info.has_token_probabilities:
        format = allow_null(format)
    prefill, text = f'{transcript.written_calls}"{tool.name}"\n', ""
    purpose = "output" if contract is request.goal.output else "arguments"

    def stop_runaway(chunk: str) -> None:
        """A long repetition or count that is no copy would run to `max_tokens`."""
        nonlocal text
        text += chunk
        tail, source = text[-_RUNAWAY_CHARACTERS:], request.sources.everything
        periods = range(1, _MAX_PERIOD) if len(text) >= _RUNAWAY_CHARACTERS else ()
        is_periodic = any(tail[period:] == tail[:-period] for period in periods)
        words = split_words(tail)[1:-1] if periods else ()
        is_count = words and all(map(str.isdigit, words)) and len(source.numbers) < len(words)
        if is_count or (is_periodic and tail not in to_json(source.text)):
            raise InvalidReply(prefill + text, "The reply kept repeating itself.")

    window = transcript.render()
    reply = await model.complete(
        window, stop_runaway, prefill=prefill, format=format, purpose=purpose
    )
    draft = Draft(tool, read_json(reply, prefill), read_evidence(reply))
    if reply.tokens and isinstance(draft.arguments, dict) and request.is_enabled("omissions"):
        for _ in range(_MAX_ADDED_PARAMETERS):
            previous, draft = draft, await _add_parameter(model, transcript, prefill, draft)
            if draft.arguments == previous.arguments:
                break
    return draft


async def _add_parameter(
    model: MeteredModel, transcript: Transcript, prefill: str, draft: Draft
) -> Draft:
    """Offer the parameters that the model left out. The grammar's fixed order hides some."""
    parameters = [p for p in read_root(draft.tool).children if p.name not in draft.arguments]
    if not (parameters and draft.arguments):
        return draft
    window, sources = transcript.render(), transcript.request.sources
    head = to_json(draft.arguments).removesuffix("}")
    keys = [f", {to_json(parameter.name)}" for parameter in parameters]
    _, *probabilities = await model.score(window, prefill + head, ["}", *keys])
    draft = draft._replace(omission_probability=min(sum(probabilities), 1))
    offers = [
        (probability, key, parameter)
        for probability, key, parameter in zip(probabilities, keys, parameters, strict=True)
        if probability >= _MIN_PROBABILITY_BY_MENTION[is_mentioned(parameter, sources.user)]
    ]
    if not offers:
        return draft
    probability, key, parameter = max(offers, key=lambda offer: offer[0])
    head = f"{head}{key}:"
    is_container = parameter.element_shapes[1:] or parameter.children
    # A grammar cannot start in mid-object, so the value is written freely, and validated later.
    reply = await model.complete(
        window,
        prefill=prefill + head,
        stop=("\n",) if is_container else ("\n", ', "'),
        max_tokens=_MAX_ADDED_TOKENS + estimate_tokens(sources.request.text) // 2,
        needs_tokens=True,
    )
    try:
        start = len(reply.text) - len(reply.text.lstrip())
        value, end = json.JSONDecoder(parse_float=JsonFloat).raw_decode(reply.text, start)
    except ValueError:
        return draft
    evidence = read_evidence(reply.model_copy(update={"text": reply.text[:end] + "}"}), head)
    path = (parameter.name,)
    evidence[path] = evidence[path]._replace(key_probability=probability, is_added=True)
    arguments = draft.arguments | {parameter.name: value}
    return draft if value is None else Draft(draft.tool, arguments, draft.evidence | evidence)


def is_mentioned(parameter: Parameter, text: Source) -> bool:
    """Whether `text` holds its name, or a member of its enum."""
    return text.measure_overlap(parameter.name) >= 0.5 or any(map(text.quotes, parameter.members))
