"""Has the model write a value again, where code can offer candidates: copies, dates, list ends."""

import calendar
import json
from collections.abc import Iterable
from contextlib import suppress
from difflib import SequenceMatcher
from typing import Any

from structured_router.records.base import to_json
from structured_router.routing.arguments import Draft
from structured_router.routing.grounding import Source, Sources
from structured_router.routing.parameters import (
    ValuePath,
    get_at,
    read_root,
    replace_at,
    walk_arguments,
    walk_scalars,
)
from structured_router.routing.prompts import questions
from structured_router.routing.prompts.transcript import Transcript
from structured_router.routing.request import DecisionRequest
from structured_router.routing.session import MeteredModel
from structured_router.routing.token_evidence import ValueEvidence
from structured_router.routing.words import ISO_DATE, QUOTATION, YEAR, split_words

type _Options = dict[str | int | None, float]
type _Choice = tuple[object, float] | None
"""The option that the model chose and its probability, or None if the draft stands."""

_PUNCTUATION = ".,;:!?\"'`()[]{}<>"
_ESCAPE_LETTERS = str.maketrans("\b\f\n\r\t", "bfnrt")
_MIN_SPAN_LENGTH = 8
_MAX_SPAN_LENGTH = 4000
_MAX_SPANS = 2000
_MAX_CANDIDATES = 3
_MAX_QUESTIONS = 4
_MIN_SIMILARITY = 0.7
# The draft was the model's first choice, so a span from the conversation needs less support.
_SPAN_ODDS = 30
_MEMBER_ODDS = 5
_LIST_END_ODDS = 10
_MIN_DAY_PROBABILITY = 0.025
_MIN_MONTH_PROBABILITY = 0.4


async def offer_candidates(model: MeteredModel, transcript: Transcript, draft: Draft) -> Draft:
    request, question_count = transcript.request, 0
    if request.info.can_score and request.is_enabled("copies"):
        draft = await _offer_list_end(model, transcript, draft)
    for path, value in list(walk_scalars(draft.arguments)) if request.info.can_score else ():
        if not path or type(value) not in (str, int) or question_count == _MAX_QUESTIONS:
            continue
        is_date = isinstance(value, str) and ISO_DATE.match(value)
        if is_date and request.is_enabled("dates") and _is_derived_date(value, request):
            choice = await _choose_day(model, transcript, path, value)
        elif is_date and request.is_enabled("dates") and _has_default_month(str(value), request):
            choice = await _choose_month(model, transcript, str(value))
        elif request.is_enabled("copies") and (options := _find_options(path, draft, request)):
            choice = await _choose_copy(model, transcript, draft, path, options)
        else:
            continue
        question_count += 1
        if choice:
            evidence = ValueEvidence(choice_probability=choice[1])
            arguments = replace_at(draft.arguments, path, choice[0])
            draft = draft._replace(arguments=arguments, evidence=draft.evidence | {path: evidence})
    return draft


async def _offer_list_end(model: MeteredModel, transcript: Transcript, draft: Draft) -> Draft:
    """A model that has copied the last record tends to go on with one of its own."""
    text = transcript.request.sources.everything
    arguments = [x for x in walk_arguments(read_root(draft.tool), draft.arguments) if x.is_free]
    for *parent, index, _ in (
        x.path for x in arguments if x.path[1:] and text.measure_quoted(x.value) < 1
    ):
        items = get_at(draft.arguments, path := tuple(parent))
        if isinstance(index, int) and index and text.measure_covered(items[:index]) >= 0.7:
            head = _format_head(transcript, draft, path) + to_json(items[:index])[:-2]
            end, more = await model.score(transcript.render(), head, ("}]", "},"))
            if end * _LIST_END_ODDS > more:
                return draft._replace(arguments=replace_at(draft.arguments, path, items[:index]))
            break
    return draft


def _format_head(transcript: Transcript, draft: Draft, path: ValuePath) -> str:
    """Return what the model has written before the value at `path`."""
    marked = transcript.with_call(draft.tool.name, replace_at(draft.arguments, path, "\0"))
    return marked.written_calls.rpartition(to_json("\0"))[0]


def _find_options(path: ValuePath, draft: Draft, request: DecisionRequest) -> _Options:
    """Return the options for a value that may be miscopied, each with its prior odds."""
    value, text = get_at(draft.arguments, path), request.sources.request
    if isinstance(value, str) and ISO_DATE.match(value):
        years = [] if value[:4] in text.words else YEAR.findall(text.text)[:_MAX_CANDIDATES]
        return {**{year + value[4:]: _SPAN_ODDS for year in years}, value: 1} if years else {}
    arguments = walk_arguments(read_root(draft.tool), draft.arguments)
    members = next((each.parameter.members for each in arguments if each.path == path), [])
    used = Source.from_values([draft.arguments])
    named = [each for each in members if text.quotes(each) and not used.quotes(each)]
    if named and not text.quotes(value):
        return {**dict.fromkeys(named, _MEMBER_ODDS), value: 1}
    if not request.sources.spoken.quotes(value) and not request.sources.results.quotes(value):
        name = split_words(str(path[-1]))
        fields = (x for key, x in _read_result_fields(request) if split_words(key) == name)
        if found := [x for x in fields if type(x) is type(value)][-_MAX_CANDIDATES:]:
            return {**dict.fromkeys(found, _SPAN_ODDS), value: 1}
    return _find_copies(value, draft, request.sources)


def _read_result_fields(request: DecisionRequest) -> Iterable[tuple[str, Any]]:
    for run in request.turn.runs:
        with suppress(ValueError, RecursionError):
            document = run.result and (run.result.structured or json.loads(run.result.text))
            yield from ((str(path[-1]), x) for path, x in walk_scalars(document) if path)


def _find_copies(value: str | int, draft: Draft, sources: Sources) -> _Options:
    text = str(value)
    used_texts = {str(scalar) for _, scalar in walk_scalars(draft.arguments)}
    lacks_backslash = text.startswith("\\") and f"\\{text}" in sources.user.text
    if text in sources.everything.text and not lacks_backslash:
        # The first line of a block of text, whose rest no other argument holds.
        _, line, rest = sources.request.text.rstrip().partition(f"\n{text}\n")
        is_partial = text and line and not any(each in rest for each in used_texts - {text})
        return {line[1:] + rest: _SPAN_ODDS, value: 1} if is_partial else {}
    # A copy that differs only in its escapes is vetoed, which leaves the span or no value.
    if span := _find_escaped_span(text, sources.user.text):
        return {span: _SPAN_ODDS, None: 1}
    if not _MIN_SPAN_LENGTH <= len(text) <= _MAX_SPAN_LENGTH:
        return {}
    matcher = SequenceMatcher(b=text)
    measures = (matcher.real_quick_ratio, matcher.quick_ratio, matcher.ratio)  # Cheapest first.
    spans: list[str | int] = []
    for span in _find_spans(sources.everything):
        matcher.set_seq1(span)
        is_free = span not in used_texts and span not in text and len(spans) < _MAX_CANDIDATES
        is_other = split_words(span) != split_words(text) and (value == text or span.isdecimal())
        if is_free and is_other and all(measure() >= _MIN_SIMILARITY for measure in measures):
            spans.append(type(value)(span))
    return {**dict.fromkeys(spans, _SPAN_ODDS), value: 1} if spans else {}


def _find_escaped_span(value: str, text: str) -> str | None:
    """Return the part of `text` that equals `value` but for backslashes and layout."""
    indexes = [index for index, c in enumerate(text) if c != "\\" and not c.isspace()]
    squeezed_text = "".join(text[index] for index in indexes)
    for spelling in (value, value.translate(_ESCAPE_LETTERS)):
        squeezed = "".join(spelling.replace("\\", "").split())
        if squeezed and (offset := squeezed_text.rfind(squeezed)) >= 0:
            start, end = indexes[offset], indexes[offset + len(squeezed) - 1] + 1
            span = text[len(text[:start].rstrip("\\")) : end]
            has_escapes = "\\" in span or "\n" in span or not value.isprintable()
            return span if has_escapes and span != value.rstrip("\n") else None
    return None


def _find_spans(source: Source) -> Iterable[str]:
    """Return the quotations, and the runs without a space that are not plain words."""
    text = source.text[-_MAX_SPANS * _MIN_SPAN_LENGTH :]
    quotations = (match[1] or match[2] for match in QUOTATION.finditer(text))
    runs = (run.strip(_PUNCTUATION) for run in reversed(text.split()))
    identifiers = (run for run in runs if len(run) >= _MIN_SPAN_LENGTH and not run.isalpha())
    return dict.fromkeys([*quotations, *identifiers])


async def _choose_copy(
    model: MeteredModel, transcript: Transcript, draft: Draft, path: ValuePath, options: _Options
) -> _Choice:
    """Options are scored, because a grammar literal cannot hold a backslash."""
    head = _format_head(transcript, draft, path)
    # The closing brace keeps one number from being the start of another.
    texts = [f"{' ' * head.endswith(' ')}{to_json(option)}}}" for option in options]
    probabilities = await model.score(transcript.render(), head.rstrip(), texts)
    weights = {each: p * options[each] for each, p in zip(options, probabilities, strict=True)}
    choice = max(weights, key=weights.__getitem__)
    return None if choice == get_at(draft.arguments, path) else (choice, 1)


def _is_derived_date(value: str, request: DecisionRequest) -> bool:
    """Whether no number gives its day, and today's date is beyond doubt."""
    if not request.stated_date and ISO_DATE.search(request.conversation.system or ""):
        return False
    if value[:4] != str(request.today.year) and value[:4] in request.sources.spoken.words:
        return False
    is_logged = value[:10] in request.sources.everything.text and value[:10] != str(request.today)
    return not (is_logged or request.sources.spoken.states_day(value))


def _has_default_month(value: str, request: DecisionRequest) -> bool:
    """Whether the request gives its day, and the rest may be a copy of today's date."""
    text = request.sources.request
    is_default = value.startswith(f"{request.today:%Y-%m-}") and value[:4] not in text.words
    return is_default and text.states_day(value)


async def _choose_month(model: MeteredModel, transcript: Transcript, value: str) -> _Choice:
    months = [f" {name}" for name in calendar.month_name[1:]]
    window = transcript.render().add_request(questions.MONTH_QUESTION)
    probabilities = await model.score(window, f"{questions.DAY_PREFILL}{int(value[8:10])}", months)
    probability, month = max(zip(probabilities, range(1, 13), strict=True))
    is_other = probability >= _MIN_MONTH_PROBABILITY and month != int(value[5:7])
    return (f"{value[:5]}{month:02}{value[7:]}", probability) if is_other else None


async def _choose_day(
    model: MeteredModel, transcript: Transcript, path: ValuePath, value: str
) -> _Choice:
    """The model reads the language, and the options supply the calendar."""
    days = questions.name_nearby_days(transcript.request.today)
    key = next((key for key in reversed(path) if isinstance(key, str)), "date")
    window = transcript.render().add_request(questions.DAY_QUESTION.format(name=key))
    options = [f'{name}"' for name in days] + [*"123456789", *calendar.month_name[1:]]
    probabilities = await model.score(window, questions.DAY_PREFILL, options)
    probability, day = max(zip(probabilities, days.values(), strict=False))
    is_named = probability >= max(_MIN_DAY_PROBABILITY, *probabilities[len(days) :])
    return (f"{day}{value[10:]}", probability) if is_named else None
