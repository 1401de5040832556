import gc
import weakref

from structured_router.routing.words import estimate_tokens


class TrackedText(str):
    """Unlike `str`, it supports weak references."""


def test_token_estimates_do_not_retain_every_message():
    references = []
    for index in range(20):
        message = TrackedText(f"{index}".ljust(100_000))
        assert estimate_tokens(message) == len(str(index))
        references.append(weakref.ref(message))
    gc.collect()
    assert sum(reference() is not None for reference in references) <= 5
