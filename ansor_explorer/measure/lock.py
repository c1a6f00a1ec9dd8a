"""The lock that searches on one machine share, so that none computes while another is timing."""

import fcntl
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

LOCK_VARIABLE = "ANSOR_EXPLORER_LOCK"


def lock_path() -> str:
    return os.environ.get(LOCK_VARIABLE) or str(Path(tempfile.gettempdir(), "ansor-explorer.lock"))


@contextmanager
def machine_lock(keep_waiting: Callable[[], bool] = lambda: True) -> Iterator[bool]:
    """Hold the machine. While another has it, `keep_waiting` is polled; False means it gave up.

    The next in line holds a second lock, the queue, so whoever has just had the machine cannot
    take it again at once. Both are released by the system if their holder dies.
    """
    path = lock_path()
    with ExitStack() as held:
        with _locked(path + ".queue", keep_waiting) as first_in_line:
            granted = first_in_line and held.enter_context(_locked(path, keep_waiting))
        yield granted


def patience(seconds: float) -> Callable[[], bool]:
    """A `keep_waiting` for work that would rather disturb a search than wait long for it."""
    deadline = time.monotonic() + seconds
    return lambda: time.monotonic() < deadline


@contextmanager
def _locked(path: str, keep_waiting: Callable[[], bool]) -> Iterator[bool]:
    with ExitStack() as stack:
        granted = True
        with suppress(OSError):  # where locks cannot be had, a search goes ahead without
            with suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o644))
            file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # it may be another user's
            stack.callback(os.close, file)
            while not _try_lock(file) and (granted := keep_waiting()):
                time.sleep(0.005)
            stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # also for forked children
        yield granted


def _try_lock(file: int) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
