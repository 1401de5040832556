"""Learns a profile from a user's labelled cases."""

from structured_router.learning.learner import LearningReport, learn_profile, learn_profile_async

__all__ = ["LearningReport", "learn_profile", "learn_profile_async"]
