"""Runs cleanup code when the process is told to terminate."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType


@contextmanager
def unwind_on_termination() -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into `SystemExit`, so that `finally` blocks run.

    A signal that is ignored, or that has the application's own handler, is left unchanged.
    Outside the main thread this does nothing, because no other thread may set a handler.
    """
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in signal.Signals:
                is_termination = number.name in ("SIGTERM", "SIGHUP")
                if is_termination and signal.getsignal(number) is signal.SIG_DFL:
                    stack.callback(signal.signal, number, signal.signal(number, _raise_exit))
        yield


def _raise_exit(signal_number: int, frame: FrameType | None) -> None:
    raise SystemExit(128 + signal_number)
