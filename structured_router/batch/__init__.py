"""Resumable batch runs that write one output row for each input row."""

from structured_router.batch.runner import Summary, run_batch, run_batch_async

__all__ = ["Summary", "run_batch", "run_batch_async"]
