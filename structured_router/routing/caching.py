"""Memoization that is bounded by the size of the arguments, which a client controls."""

from collections.abc import Callable
from operator import itemgetter
from threading import Lock

from cachetools import LRUCache, cached

_MAX_CACHED_CHARACTERS = 512 * 1024
_ENTRY_OVERHEAD_CHARACTERS = 32


def cache_by_size[*Arguments, Result](
    function: Callable[[*Arguments], Result],
) -> Callable[[*Arguments], Result]:
    """An LRU cache for a function of strings and tools, whose result is proportional to them."""

    @cached(LRUCache(_MAX_CACHED_CHARACTERS, getsizeof=itemgetter(1)), lock=Lock())
    def compute_entry(*arguments: *Arguments) -> tuple[Result, int]:
        return function(*arguments), _ENTRY_OVERHEAD_CHARACTERS + len(repr(arguments))

    return lambda *arguments: compute_entry(*arguments)[0]
