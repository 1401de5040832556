"""The frozen input of one decision."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property

from structured_router.core.failures import remove_failure_notice
from structured_router.core.goal import Goal
from structured_router.core.result_content import MAX_RESULT_IMAGES, ResultImages, select_images
from structured_router.records.conversation import Conversation, Run, Turn
from structured_router.records.decisions import Candidate
from structured_router.records.model import Message, ModelInfo
from structured_router.records.profile import Guidance
from structured_router.records.settings import OptionalStep, Settings
from structured_router.routing.context_window import RESULT_SHARE, RenderTurn, Window, fit_window
from structured_router.routing.grounding import Sources, collect_sources
from structured_router.routing.words import ISO_DATE

_REPLY_SHARE = 0.25
_IMAGE_TOKENS = 768


@dataclass(frozen=True)
class DecisionRequest:
    conversation: Conversation
    goal: Goal
    settings: Settings
    info: ModelInfo
    guidance: Guidance = field(default_factory=Guidance)
    context_share: float = 1.0
    """How much of the context to plan for. Lowered when the estimate of tokens was too low."""

    @property
    def turn(self) -> Turn:
        return self.conversation.turn

    @property
    def max_calls(self) -> int:
        return self.goal.max_calls or self.settings.max_calls

    @property
    def max_tokens(self) -> int:
        return self.goal.max_tokens or self.settings.max_tokens

    @property
    def must_call(self) -> bool:
        return self.goal.must_call and self.goal.may_call

    @property
    def context_tokens(self) -> float:
        return self.info.context * self.context_share

    @cached_property
    def stated_date(self) -> date | None:
        """Today's date, if the system prompt states it as the router does: with its weekday."""
        system = self.conversation.system or ""
        for match in ISO_DATE.finditer(system):
            with suppress(ValueError):
                day = date.fromisoformat(match[0])
                nearby_text = system[max(match.start() - 24, 0) : match.end() + 14]
                if f"{day:%A}" in nearby_text:
                    return day
        return None

    @property
    def today(self) -> date:
        return self.stated_date or date.today()

    @cached_property
    def sources(self) -> Sources:
        return collect_sources(self.conversation, self.goal, self.today)

    def measure_write_share(self, candidates: Sequence[Candidate] = ()) -> float:
        """Return the marked writes' share in the turn's first choice, or else in `candidates`."""
        steps, toolset = self.turn.steps, self.goal.toolset
        shares = steps[0].decision.evidence.candidates if steps else candidates
        return sum(x.probability for x in shares if x.name in toolset and toolset[x.name].writes)

    @property
    def has_results(self) -> bool:
        return not all(run.failed for run in self.turn.runs)

    def list_writes(self, turn: Turn) -> list[Run]:
        """Return the runs that succeeded, of tools that are not read-only."""
        is_read_only = self.goal.toolset.is_read_only
        return [run for run in turn.runs if not (run.failed or is_read_only(run.call.name))]

    def is_postponed(self, name: str) -> bool:
        """Whether the tool was the turn's first choice, and only other tools have read since."""
        first = [x.name for s in self.turn.steps[:1] for x in s.decision.evidence.candidates[:1]]
        is_unused = all(run.call.name != name for run in self.turn.runs)
        return first == [name] and is_unused and not self.list_writes(self.turn)

    def is_enabled(self, step: OptionalStep) -> bool:
        return step not in self.settings.without

    @cached_property
    def images(self) -> ResultImages:
        """The images of results that the model gets."""
        fitting_count = int(self.context_tokens * RESULT_SHARE) // _IMAGE_TOKENS
        max_count = min(max(fitting_count, 1), MAX_RESULT_IMAGES)
        return select_images(self.conversation, max_count) if self.info.vision else ResultImages()

    def fit_messages(
        self, opening: Sequence[Message], render_turn: RenderTurn, reserved_tokens: int = 0
    ) -> Window:
        reply_tokens = min(self.settings.max_tokens, self.context_tokens * _REPLY_SHARE)
        budget = int(self.context_tokens - reply_tokens) - reserved_tokens
        budget -= len(self.images.entries) * _IMAGE_TOKENS
        return fit_window(opening, self._turns, render_turn, budget)

    @cached_property
    def _turns(self) -> list[Turn]:
        return [*map(remove_failure_notice, self.conversation.turns)]
