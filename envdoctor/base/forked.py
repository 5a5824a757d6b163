"""Work on a second core, in a fork. A thread would not do: Python runs one at a time."""

import contextlib
import os
import pickle
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import NoReturn, TypeVar

T = TypeVar("T")


def may_fork() -> bool:
    """Not beside other threads, whose locks would stay locked in the fork. A timer only waits."""
    others = set(threading.enumerate()) - {threading.current_thread()}
    return (
        sys.platform == "linux"
        and all(isinstance(thread, threading.Timer) for thread in others)
        # Otherwise the system forgets an ended child, and may give its id to another process.
        and signal.getsignal(signal.SIGCHLD) == signal.SIG_DFL
    )


@contextlib.contextmanager
def forked(work: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Start `work`, which must change nothing, and yield a function that waits for its result.

    Where the fork gives none, that function does the work itself, and so raises its errors.
    """
    reading, writing = os.pipe()
    child = None
    # It fails at a limit of processes or memory. From Python 3.12 it warns of any thread.
    with contextlib.suppress(OSError), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if child == 0:
        _answer(work, reading, writing)
    os.close(writing)

    def result() -> T:
        try:
            answer: T = pickle.load(stream)
        except (EOFError, pickle.UnpicklingError):
            return work()
        return answer

    try:
        with open(reading, "rb") as stream:
            yield result
    finally:
        if child:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


def _answer(work: Callable[[], object], reading: int, writing: int) -> NoReturn:
    try:
        os.close(reading)  # so that the write fails, and does not wait, if the parent is killed
        with open(writing, "wb") as stream:
            stream.write(pickle.dumps(work()))
    finally:
        os._exit(0)
