"""Applies a profile to decisions, once it is known to fit the model and the tools."""

import asyncio
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING
from weakref import WeakSet

from structured_router.core.goal import Goal
from structured_router.core.policy import Policy
from structured_router.errors import UsageError
from structured_router.records.conversation import Turn
from structured_router.records.profile import Guidance, Profile, compute_digest, compute_tool_digest
from structured_router.routing.tool_index import Embedder
from structured_router.schema.toolset import Toolset

if TYPE_CHECKING:
    from structured_router.runtime.example_index import ExampleIndex

_REMEDY = "Run `learn` again with today's options, or leave out the profile."


@dataclass
class ActiveProfile:
    profile: Profile
    embedder: Embedder | None
    is_held_out: bool = False
    """Whether each request is hidden from the examples, as when `learn` measures it."""
    _checked_toolsets: WeakSet[Toolset] = field(default_factory=WeakSet)

    @cached_property
    def index(self) -> ExampleIndex:
        from structured_router.runtime.example_index import ExampleIndex  # NumPy is slow to import.

        return ExampleIndex(self.profile, self.embedder)

    def apply_threshold(self, policy: Policy) -> Policy:
        bound = self.profile.error_bound
        threshold = max(policy.min_confidence, bound.threshold if bound else 0)
        return policy.model_copy(update={"min_confidence": threshold})

    def check_models(self, name: str, escalation_name: str | None) -> None:
        if name.removesuffix(":latest") != self.profile.model.removesuffix(":latest"):
            raise UsageError(
                f"The profile was made for the model {self.profile.model}, not {name}. "
                f"Use that model. Or else: {_REMEDY}"
            )
        if (bound := self.profile.error_bound) and bound.escalate_to != escalation_name:
            raise UsageError(
                f"The profile's error rate was measured with escalate_to={bound.escalate_to!r}, "
                f"not {escalation_name!r}. {_REMEDY}"
            )

    def check_tools(self, toolset: Toolset, *, may_be_subset: bool) -> None:
        digests = self.profile.tool_digests
        differences = {
            "new": [name for name in toolset.names if name not in digests],
            "changed": [
                tool.name
                for tool in toolset
                if tool.name in digests and digests[tool.name] != compute_tool_digest(tool)
            ],
            "missing": [name for name in digests if not (may_be_subset or name in toolset)],
        }
        if parts := [f"{kind}: {', '.join(x[:8])}" for kind, x in differences.items() if x]:
            raise UsageError(
                f"The profile was made for other tools ({'; '.join(parts)}). {_REMEDY}"
            )

    def check_goal(self, goal: Goal) -> None:
        if goal.toolset not in self._checked_toolsets:
            self.check_tools(goal.toolset, may_be_subset=True)
            self._checked_toolsets.add(goal.toolset)
        output_digest = goal.output and compute_digest(goal.output.schema)
        if self.profile.output_digest not in (None, output_digest):
            raise UsageError(f"The profile was made for another output schema. {_REMEDY}")

    async def find_guidance(self, turn: Turn, goal: Goal) -> Guidance:
        """The examples are of a request's first decision, so later steps get none."""
        if turn.steps:
            return Guidance()
        names = {*goal.toolset.names, *(["output"] if goal.output else [])}
        return await asyncio.to_thread(
            lambda: self.index.find_guidance(turn.prompt, names, is_held_out=self.is_held_out)
        )
