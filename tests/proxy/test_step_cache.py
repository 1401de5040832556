from structured_router.proxy.step_cache import MAX_STEP_BYTES, StepCache
from structured_router.records.conversation import Step
from structured_router.records.decisions import Decision


def test_cache_evicts_by_bytes():
    cache = StepCache()
    for key in range(4):
        cache.store_steps(key, [Step(decision=Decision(response="x" * (MAX_STEP_BYTES // 3)))])
    assert [key for key in range(4) if cache.get_steps(key)] == [2, 3]
