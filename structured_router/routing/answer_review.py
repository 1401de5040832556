"""Checks each sentence of an answer against the call log, and states what the log holds."""

from structured_router.core.failures import format_outcome
from structured_router.core.result_content import read_content
from structured_router.records.conversation import Run
from structured_router.routing.context_window import Window
from structured_router.routing.excerpts import narrow_text
from structured_router.routing.grounding import Source
from structured_router.routing.prompts import questions
from structured_router.routing.request import DecisionRequest
from structured_router.routing.session import MeteredModel
from structured_router.routing.words import split_words
from structured_router.text import has_question_mark

# A small model is unsure of every sentence, so doubt alone withholds one. The log takes its place.
_MAX_CLAIM_PROBABILITY_BY_MENTION = {True: 0.4, False: 0.72}
_MIN_SUPPORT_PROBABILITY_BY_NUMBER = {True: 0.6, False: 0.85}
_MIN_WORD_LENGTH = 4
_MIN_CODE_DIGITS = 3
_MAX_QUOTED_TOKENS = 250


class AnswerReview:
    def __init__(
        self, model: MeteredModel, request: DecisionRequest, window: Window, is_write_expected: bool
    ) -> None:
        self._model, self._request, self._window = model, request, window
        toolset = request.goal.toolset
        self._runs = [run for run in request.turn.runs if run.result and not run.failed]
        names = {run.call.name for run in self._runs}
        marked_names = {tool.name for tool in toolset if tool.writes}
        self._writes = [run for run in self._runs if run.call.name in marked_names]
        self._has_only_reads = all(map(toolset.is_read_only, names))
        # A write that failed or timed out may have had an effect.
        sent = (x for x in request.turn.runs if x.result and x.result.outcome != "not_run")
        self._is_unchanged = all(toolset.is_read_only(run.call.name) for run in sent)
        self._reports_no_change = is_write_expected and self._has_only_reads
        self._has_withheld = self._has_checked = False
        unused_writes = [tool for tool in toolset if not (tool.read_only or tool.name in names)]
        self._action_words = " ".join(tool.action_words for tool in unused_writes)
        self.is_needed = request.info.can_score and bool(self._runs or unused_writes)
        self.has_results = bool(self._runs)
        is_logged = self._runs[-1] in self._writes if self._runs else self._reports_no_change
        self.needs_prose = not is_logged
        """False where the log says all that there is to say."""

    def is_stale(self, sentence: str) -> bool:
        """Whether it repeats the answer to another request, in place of using the new results."""
        *turns, turn = self._request.conversation.turns
        others = (each.response or "" for each in turns if each.prompt != turn.prompt)
        return self.has_results and any(sentence.strip() == each.strip() for each in others)

    async def find_problem(self, sentence: str) -> str | None:
        problem = None
        if has_question_mark(sentence[-1:]) or self._request.sources.results.quotes(sentence):
            return None
        if await self._claims_action(sentence):
            problem = "no call did that"
            self._reports_no_change |= not self._runs
        elif self._runs and not await self._is_supported(sentence):
            problem = "the results do not support it"
        self._has_withheld |= bool(problem)
        return problem

    async def _claims_action(self, sentence: str) -> bool:
        results = self._request.sources.results
        own_words = Source(word for word in split_words(sentence) if word not in results.words)
        is_mentioned = own_words.measure_overlap(self._action_words) > 0
        is_first, self._has_checked = not self._has_checked, True
        if not (is_mentioned or (is_first and self._action_words and self._has_only_reads)):
            return False
        probability = await self._ask(questions.CLAIM_QUESTION, sentence, questions.CLAIM_OPTIONS)
        return (
            probability > _MAX_CLAIM_PROBABILITY_BY_MENTION[is_mentioned or self._reports_no_change]
        )

    async def _is_supported(self, sentence: str) -> bool:
        text = self._request.sources.everything
        words = [word for word in split_words(sentence) if not text.measure_covered(word)]
        if any(word.isdigit() and len(word) >= _MIN_CODE_DIGITS for word in words):
            return False
        is_copied = not any(word.isdigit() or len(word) >= _MIN_WORD_LENGTH for word in words)
        if is_copied and any(self._uses_result(sentence, run) for run in self._runs):
            return True
        probability = await self._ask(questions.SUPPORT_QUESTION, sentence, questions.CHECK_OPTIONS)
        numbers = " ".join(word for word in split_words(sentence) if word.isdigit())
        has_number = any(self._uses_result(numbers, run) for run in self._runs)
        return probability >= _MIN_SUPPORT_PROBABILITY_BY_NUMBER[has_number]

    def _uses_result(self, text: str, run: Run) -> bool:
        """Whether `text` has a word that only the result supplies, if there is any."""
        request = self._request
        words = Source([_read_text(run)]).words - request.sources.request.words
        words.difference_update(*(split_words(x.description) for x in request.goal.toolset))
        return not (words and words.isdisjoint(split_words(text)))

    async def _ask(self, question: str, sentence: str, options: tuple[str, str]) -> float:
        text = question.format(sentence=sentence)
        return await self._model.ask_question(self._window, text, options)

    def report_log(self, text: str) -> list[str]:
        """Return the lines that follow `text`, the sentences that passed."""
        lines = [format_outcome(run).rstrip() for run in self._writes]
        for run in self._runs[-1:]:
            is_unused = not self._uses_result(text, run)
            if run not in self._writes and (self._has_withheld or is_unused or not text):
                excerpt = narrow_text(
                    _read_text(run), self._request.turn.prompt, _MAX_QUOTED_TOKENS
                )
                separator = "\n" if "\n" in excerpt else " "
                lines.append(f"The result of {run.call.name}:{separator}{excerpt or '(empty)'}")
        if self._is_unchanged and (self._reports_no_change or not (text or lines)):
            lines.append(questions.NO_CHANGE)
        return lines


def _read_text(run: Run) -> str:
    content = read_content(run.result) if run.result else None
    return (content.text or content.data).strip() if content else ""
