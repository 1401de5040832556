"""10,000 calls from 32 threads while the server is killed at random: python -m benchmarks.soak"""

import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

from structured_router import Router

CALL_COUNT, THREAD_COUNT = 10_000, 32


def main() -> None:
    current_process, stop_event = psutil.Process(), threading.Event()
    killed_pids, mismatched_indexes, error_indexes = [], [], []
    rss_mib_by_quintile, max_call_seconds = {}, [0.0]

    def kill_servers_randomly() -> None:
        while not stop_event.wait(random.uniform(0.2, 3)):
            for child in current_process.children():
                with suppress(psutil.Error):
                    child.kill()
                    killed_pids.append(child.pid)

    def run_calls(thread_index: int) -> None:
        for call_index in range(thread_index, CALL_COUNT, THREAD_COUNT):
            start_time = time.perf_counter()
            result = router.call("add", {"a": call_index, "b": 1})
            max_call_seconds[0] = max(max_call_seconds[0], time.perf_counter() - start_time)
            if result.is_error or result.text != str(call_index + 1):
                (error_indexes if result.is_error else mismatched_indexes).append(call_index)
            if thread_index == 0:
                rss_mib_by_quintile[call_index * 5 // CALL_COUNT] = round(
                    current_process.memory_info().rss / 2**20, 1
                )

    with Router(servers=["calculator"]) as router, ThreadPoolExecutor(THREAD_COUNT + 1) as pool:
        pool.submit(kill_servers_randomly)
        try:
            list(pool.map(run_calls, range(THREAD_COUNT)))
        finally:
            stop_event.set()
    leaked_processes = current_process.children(recursive=True)
    print(
        f"{CALL_COUNT} calls, {len(killed_pids)} kills: "
        f"{len(mismatched_indexes)} mismatched results, {len(error_indexes)} error results"
    )
    print(
        f"Slowest call {max_call_seconds[0]:.1f} s; {len(leaked_processes)} leaked processes; "
        f"RSS in MiB per fifth of the run: {[*rss_mib_by_quintile.values()]}"
    )
    sys.exit(1 if mismatched_indexes or leaked_processes else 0)


if __name__ == "__main__":
    main()
