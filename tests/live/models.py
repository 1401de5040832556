"""The models of the live tests. `python -m tests.live.models` imports them in advance."""

import os
from contextlib import nullcontext

from structured_router.bootstrap import ModelNotServed, ensure_smollm, run_private_ollama
from tests.live.olmo import ensure_olmo

# The preferred size, then the fallbacks, nearest first.
SMALL_MODEL_SIZES = ("360M", "135M", "1.7B")
LARGE_MODEL_SIZES = ("1.7B", "360M", "135M")
CONFIGURED_MODEL_NAMES = tuple(os.environ.get("LIVE_MODELS", "").replace(",", " ").split())


def open_live_host():
    configured_host = os.environ.get("LIVE_OLLAMA_HOST")
    return nullcontext(configured_host) if configured_host else run_private_ollama(notify=print)


def ensure_nearest_model(host, preferred_size, *fallback_sizes):
    # In a single call, a smaller model that another test imported would take precedence over
    # downloading `preferred_size`, and results would depend on the test order.
    try:
        return ensure_smollm(host, preferred_size, notify=print)
    except ModelNotServed:
        return ensure_smollm(host, *fallback_sizes, notify=print)


def ensure_second_family_model(host):
    """If the hub does not serve OLMo 2, the nearest model in size is the large SmolLM2."""
    try:
        return ensure_olmo(host)
    except ModelNotServed as error:
        print(error)
        return ensure_nearest_model(host, *LARGE_MODEL_SIZES)


if __name__ == "__main__":
    with open_live_host() as live_host:
        for sizes in (SMALL_MODEL_SIZES, LARGE_MODEL_SIZES):
            print(f"{ensure_nearest_model(live_host, *sizes)} is imported.")
        print(f"{ensure_second_family_model(live_host)} is imported.")
