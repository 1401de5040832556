"""Stage 5: the answer in free text."""

import re
from collections.abc import Awaitable, Callable
from functools import partial

from structured_router.records.decisions import Usage
from structured_router.records.model import Reply
from structured_router.routing.answer_review import AnswerReview
from structured_router.routing.context_window import Window
from structured_router.routing.prompts.examples import ANSWER, DONE
from structured_router.routing.prompts.questions import RESTATED_QUESTION
from structured_router.routing.session import Session
from structured_router.text import truncate_text

# The same line six times over, or the same few words twenty times.
_REPETITION = re.compile(r"(\n(?=.*\w).+)\1{5}$|( [^\W\d].{1,30}?)\2{19}$")
_REPETITION_CHARACTERS = 700
_MAX_RESTATED_CHARACTERS = 200
_SENTENCE = re.compile(r"\s*(?:.{3,}?[.!?](?= )|.+?[\u3002\uff01\uff1f]|.+)")


class _RepetitionFound(Exception):
    pass


async def generate_answer(session: Session, window: Window, is_write_expected: bool) -> str:
    """Continue the transcript of `auto` with an answer that the call log supports."""
    review = AnswerReview(session.model, session.request, window, is_write_expected)
    prefill, stop = (
        f'"{ANSWER}"\n{session.opening}',
        (f'"{DONE}"', f'"{ANSWER}"', "\nQuestion:", f"\n{DONE}"),
    )
    generate = partial(stream_answer, session, session.model.complete, window)
    if not review.is_needed:
        return await generate(prefill=prefill, stop=stop[:2])
    if review.has_results and session.request.conversation.turns[1:]:
        # Without this, a small model answers an earlier request again.
        prompt = truncate_text(session.request.turn.prompt, _MAX_RESTATED_CHARACTERS)
        prefill += RESTATED_QUESTION.format(prompt=prompt)
    draft = await generate(is_held=True, prefill=prefill, stop=stop) if review.needs_prose else ""
    text = ""
    for sentence in _SENTENCE.findall(draft):
        if review.is_stale(sentence):
            continue
        if not (problem := await review.find_problem(sentence.strip())):
            session.stream_text(sentence)
            text += sentence
            continue
        session.add_notes(f"Withheld {sentence.strip()!r}: {problem}.")
        if review.has_results:  # The result takes the place of the rest.
            break
    log_text = "".join(f"\n{line}" for line in review.report_log(text))
    session.stream_text(log_text)
    return text + log_text


async def stream_answer(
    session: Session,
    generate: Callable[..., Awaitable[Reply]],
    window: Window,
    *,
    is_held: bool = False,
    **fields: object,
) -> str:
    text = ""

    def handle_text(chunk: str) -> None:
        nonlocal text
        if chunk[:1].isspace() and _REPETITION.search(text[-_REPETITION_CHARACTERS:]):
            raise _RepetitionFound
        text += chunk
        session.stream_text("" if is_held else chunk)

    try:
        reply = await generate(window, on_text=handle_text, purpose="answer", **fields)
    except _RepetitionFound:
        session.add_warning("The answer was stopped, because it kept repeating itself.")
        session.model.usage += Usage(requests=1)
        return text
    if not reply.complete:
        session.mark_truncated()
    return reply.text
