"""Stage 1: the candidates are every tool where they fit, else a shortlist."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from structured_router.routing.prompts import questions
from structured_router.routing.prompts.examples import EXAMPLE_MESSAGES
from structured_router.routing.prompts.signatures import format_menu_line, format_signature
from structured_router.routing.prompts.transcript import Transcript
from structured_router.routing.request import DecisionRequest
from structured_router.routing.session import MeteredModel
from structured_router.routing.tool_index import ToolIndexes
from structured_router.routing.words import estimate_tokens, name_shapes, split_words

_MENU_SHARE = 0.35
# Longer signatures would stand too far from the request for a small model to follow them.
_MAX_INLINE_TOKENS = 320
_MAX_MENU_TOOLS = 64
_SHORTLIST_SIZE = 12
_MAX_QUERY_CHARACTERS = 2000
_MAX_RECENT_TOOLS = 3
_MIN_VOTE = 0.1
_MAX_PHRASE_TOKENS = 10
_CONTEXT_WEIGHT = 0.5
_MAX_CONTEXT_CHARACTERS = 400


class Candidates(NamedTuple):
    names: tuple[str, ...]
    text: str
    """Their description for the prompt."""
    is_menu: bool
    """Whether `text` lacks the parameters."""
    priors: Mapping[str, float]
    """The probability of each tool by its similarity to the request."""
    match_words: Callable[[Mapping[str, float]], Mapping[str, float]]
    """Returns such probabilities for other texts, each with its weight."""
    is_shortlist: bool = False
    search_phrase: str = ""
    """For a shortlist, the model's own name for the tool that it needs."""

    @property
    def summary(self) -> str:
        form = "a shortlist" if self.is_shortlist else "all tools"
        form += f' for "{self.search_phrase}"' if self.search_phrase else ""
        return (
            f"{form}, {'without' if self.is_menu else 'with'} parameters: {', '.join(self.names)}"
        )


async def retrieve_tools(
    model: MeteredModel, request: DecisionRequest, indexes: ToolIndexes, *, with_parameters: bool
) -> Candidates:
    """`with_parameters` says that the prompt will hold the signature of every candidate."""
    toolset = request.goal.toolset
    # A bare "yes" refers to the last exchange.
    context = {
        f"{turn.prompt} {turn.response or ''}"[-_MAX_CONTEXT_CHARACTERS:]: _CONTEXT_WEIGHT
        for turn in request.conversation.turns[-2:-1]
    }
    prompt = request.turn.prompt[:_MAX_QUERY_CHARACTERS]

    def match_words(queries: Mapping[str, float]) -> Mapping[str, float]:
        if len(toolset) > 1 and request.is_enabled("word_match"):
            return indexes.rank_tools(toolset, queries, by_meaning=False)
        return dict.fromkeys(toolset.names, 1.0)

    if listing := _list_all_tools(request, with_parameters):
        return Candidates(toolset.names, *listing, match_words({prompt: 1} | context), match_words)
    search_phrase = "" if with_parameters else await _ask_for_search_phrase(model, request)
    queries = context | {search_phrase: _CONTEXT_WEIGHT, name_shapes(prompt): 1}
    ranking = await asyncio.to_thread(indexes.rank_tools, toolset, queries, by_meaning=True)
    priors = dict(islice(ranking.items(), _SHORTLIST_SIZE))
    recent_names = [run.call.name for turn in request.conversation.turns[-2:] for run in turn.runs]
    voted_names = [name for name, vote in request.guidance.support.items() if vote >= _MIN_VOTE]
    for name in (*voted_names, *recent_names[-_MAX_RECENT_TOOLS:]):
        if name in toolset:
            priors.setdefault(name, min(priors.values()))
    text = _format_list([format_menu_line(toolset[name], False) for name in priors])
    return Candidates(tuple(priors), text, True, priors, match_words, True, search_phrase)


async def _ask_for_search_phrase(model: MeteredModel, request: DecisionRequest) -> str:
    """The name that the model would give the tool bridges paraphrases and other languages."""
    if not (request.info.can_score and request.is_enabled("search_phrase")):
        return ""
    window = Transcript(request).render().add_request(questions.SEARCH_QUESTION)
    prefill, stop = questions.SEARCH_PREFILL, ("`", "(", "\n")
    reply = await model.complete(window, prefill=prefill, stop=stop, max_tokens=_MAX_PHRASE_TOKENS)
    is_copied = any(f'"{reply.text}"' in message.content for message in EXAMPLE_MESSAGES)
    return "" if is_copied else " ".join(split_words(reply.text))


def _list_all_tools(request: DecisionRequest, with_parameters: bool) -> tuple[str, bool] | None:
    """Return the fullest description that fits, and whether it is a menu."""
    tools, max_tokens = request.goal.toolset, request.context_tokens * _MENU_SHARE
    if len(tools) > _MAX_MENU_TOOLS:
        return None
    text = _format_list([format_signature(tool) for tool in tools])
    is_inline = with_parameters or len(tools) == 1
    if estimate_tokens(text) <= (max_tokens if is_inline else _MAX_INLINE_TOKENS):
        return text, False
    for is_whole in () if with_parameters else (True, False):
        text = _format_list([format_menu_line(tool, is_whole) for tool in tools])
        if estimate_tokens(text) <= max_tokens:
            return text, True
    return None


def _format_list(entries: Sequence[str]) -> str:
    return "\n".join(["Tools:", *entries])
