"""Stage 2: a probability for each tool, and for making no further call."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from structured_router.records.conversation import Turn
from structured_router.routing.guidance import add_vote, get_vote
from structured_router.routing.prompts.examples import ANSWER, DONE
from structured_router.routing.prompts.questions import EMPTY_REQUEST
from structured_router.routing.prompts.signatures import format_signature
from structured_router.routing.prompts.transcript import Transcript
from structured_router.routing.request import DecisionRequest
from structured_router.routing.retrieval import Candidates
from structured_router.routing.scoring import normalize_weights
from structured_router.routing.session import (
    InvalidReply,
    MeteredModel,
    read_json,
    report_invalid_call,
)
from structured_router.routing.words import estimate_tokens
from structured_router.schema.toolset import Toolset

# A tool with this share of the best tool's probability is compared with it in full.
_RIVAL_RATIO = 0.25
_MAX_RIVALS = 3
_MAX_RIVAL_TOKENS = 400
_CERTAIN_STOP_PROBABILITY = 0.99
_CERTAIN_TOOL_SHARE = 0.9


class Selection(NamedTuple):
    tool_shares: dict[str, float]
    """The probability of each tool if any is called, the highest first."""
    call_probability: float
    """The model's own probability of calling a tool, rather than stopping."""
    transcript: Transcript
    """What the model saw last. It describes the best tools in full."""
    listed_probability: float = 1
    """That the model writes one of these options at all, and not some other name."""
    is_lookup: bool = False
    """Whether the choice was narrowed to reads, to find a value for another call."""

    def without_tool(self, name: str) -> Selection:
        shares = {other: share for other, share in self.tool_shares.items() if other != name}
        return self._replace(tool_shares=normalize_weights(shares))

    @property
    def summary(self) -> str:
        shares = (f"{name} {x:.2f}" for name, x in self.tool_shares.items() if x >= 0.005)
        return f"{self.call_probability:.2f} for a call: {', '.join(shares)}".rstrip(": ")


async def select_tool(
    model: MeteredModel, transcript: Transcript, candidates: Candidates
) -> Selection:
    """Raises `InvalidReply` if a model without probabilities names no candidate."""
    request, names = transcript.request, list(candidates.names)
    if not request.info.can_score:
        return await _generate_name(model, transcript, names)
    selection = await _score_names(model, transcript, names)
    call_probability = add_vote(selection.call_probability, request, None)
    is_stop_certain = 1 - call_probability > _CERTAIN_STOP_PROBABILITY
    if transcript.written_calls or (is_stop_certain and not request.must_call):
        return selection
    shares = selection.tool_shares
    if transcript.subrequest:
        shares = _combine(shares, candidates.match_words({transcript.subrequest: 1}))
    elif request.guidance.support:
        shares = _combine(shares, {name: get_vote(request, name) for name in shares})
    elif not request.turn.steps:
        shares = _combine(shares, candidates.priors)
        # Otherwise the order of the tools, or the history, rightly favors some.
        has_no_prior = len(request.conversation.turns) == 1 and not candidates.is_shortlist
        is_close = max(shares.values()) < _CERTAIN_TOOL_SHARE
        if has_no_prior and is_close and request.is_enabled("debiasing"):
            shares = _combine(shares, await _measure_corrections(model, transcript, names))
    if not transcript.is_menu:
        return selection._replace(tool_shares=shares)
    rivals = _list_rivals(shares, request)
    transcript = transcript.with_focus([request.goal.toolset[name] for name in rivals])
    selection = await _score_names(model, transcript, rivals)
    total = sum(shares[name] for name in rivals)
    shares |= {name: total * x for name, x in _combine(selection.tool_shares, shares).items()}
    return selection._replace(tool_shares=normalize_weights(shares))


def _list_rivals(shares: Mapping[str, float], request: DecisionRequest) -> list[str]:
    """Return the best tool, and those that come close if their signatures are quick to read."""
    rivals: list[str] = []
    token_count = 0
    for name in list(shares)[: _MAX_RIVALS if request.is_enabled("comparison") else 1]:
        token_count += estimate_tokens(format_signature(request.goal.toolset[name]))
        is_close = shares[name] >= _RIVAL_RATIO * max(shares.values())
        if not rivals or (is_close and token_count <= _MAX_RIVAL_TOKENS):
            rivals.append(name)
    return rivals


async def _measure_corrections(
    model: MeteredModel, transcript: Transcript, names: list[str]
) -> dict[str, float]:
    """Small models favor the first tool and some names, which shows under an empty request.

    Half of that bias is divided out, since a real request leaves less room for it.
    """
    request = transcript.request
    conversation = request.conversation.with_turn(Turn(prompt=EMPTY_REQUEST))
    transcript = replace(transcript, request=replace(request, conversation=conversation))
    selection = await _score_names(model, transcript, names)
    return {name: max(share, 0.01) ** -0.5 for name, share in selection.tool_shares.items()}


async def _score_names(model: MeteredModel, transcript: Transcript, names: list[str]) -> Selection:
    stop_word = _choose_stop_word(names, transcript)
    # A model that begins `create_branch` means `git_create_branch`, and not `create_directory`.
    short_names = _remove_server_prefixes(transcript.request.goal.toolset, names, stop_word)
    options = [f'{name}"' for name in (stop_word, *names, *short_names)]
    window, prefill = transcript.render(), transcript.written_calls
    stop, *probabilities = await model.score(window, f'{prefill}"', options)
    weights = dict.fromkeys(names, 0.0)
    for name, probability in zip([*names, *short_names.values()], probabilities, strict=True):
        weights[name] += probability
    if prefill:  # For another call of the same tool, a model may start on the arguments at once.
        quote, brace = await model.score(window, prefill, ('"', "{"))
        weights[prefill.split("\n")[-3][1:-1]] += brace / quote
    total = stop + sum(weights.values())
    return Selection(normalize_weights(weights), 1 - stop / total, transcript, min(total, 1))


def _remove_server_prefixes(toolset: Toolset, names: list[str], stop_word: str) -> dict[str, str]:
    """Map each name without its server's name to the whole name, unless every name has it."""
    short_names = {name.removeprefix(f"{toolset[name].server}_"): name for name in names}
    short_names = {x: name for x, name in short_names.items() if x not in (*names, stop_word)}
    return short_names if len(short_names) < len(names) else {}


async def _generate_name(
    model: MeteredModel, transcript: Transcript, names: list[str]
) -> Selection:
    request, prefill = transcript.request, transcript.written_calls
    is_full = prefill.count("\n") == 2 * request.max_calls
    stop_words = [_choose_stop_word(names, transcript)] if prefill or not request.must_call else []
    format = {"enum": stop_words if is_full else names + stop_words}
    reply = await model.complete(
        transcript.render(),
        prefill=prefill,
        format=format,
        purpose="tool_name",
        max_tokens=request.settings.max_tokens,
    )
    if (name := read_json(reply, prefill)) in (None, *stop_words) and stop_words:
        return Selection({}, 0, transcript)
    if is_full or not isinstance(name, str):
        form = f"have at most {request.max_calls} calls" if is_full else "be the name of a tool"
        raise InvalidReply(prefill + reply.text, f"The reply must {form}.")
    with report_invalid_call(prefill + reply.text):
        tool = request.goal.toolset[name]
    return Selection({tool.name: 1}, 1, transcript.with_focus([tool]))


def _choose_stop_word(names: list[str], transcript: Transcript) -> str:
    word = DONE if transcript.written_calls else ANSWER
    while word in names:
        word += "_"
    return word


def _combine(first: Mapping[str, float], second: Mapping[str, float]) -> dict[str, float]:
    """Return the product of two distributions, over the names of `first`."""
    return normalize_weights({name: share * second[name] for name, share in first.items()})
