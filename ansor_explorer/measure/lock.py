"""The lock that searches on one machine share, so that none computes while another is timing.

It is a queue in a folder. Each claim is a file that says what it needs, and goes ahead once no
earlier claim needs the same. Its owner locks the file, which shows that it lives, and keeps
touching it, which shows that it is not stopped.
"""

import os
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec

from ..backend.targets.processor import allowed_cpus

with suppress(ImportError):  # Windows, where nothing is timed
    import fcntl
    import pwd

LOCK_VARIABLE = "ANSOR_EXPLORER_LOCK"

_TOUCH_S, _SILENT_S, _ABANDONED_S = 0.5, 5.0, 60.0
_LONGEST_CLAIM = 1 << 16  # bytes


class _Claim(msgspec.Struct, frozen=True):
    since: int  # on the system's monotonic clock
    process: int
    cpus: frozenset[int]
    device: str

    def competes_with(self, other: "_Claim") -> bool:
        if self.device and other.device:
            return self.device == other.device
        return not self.cpus.isdisjoint(other.cpus)


def lock_path() -> str:
    return os.environ.get(LOCK_VARIABLE) or str(Path(tempfile.gettempdir(), "ansor-explorer.lock"))


@contextmanager
def machine_lock(
    keep_waiting: Callable[[], bool] = lambda: True,
    device: str = "",
    waiting_for: Callable[[str], None] = lambda holder: None,
) -> Iterator[bool]:
    """Hold our cores, or the `device` that we time on, which other devices' work does not disturb.

    While another is ahead, `waiting_for` is told who, and `keep_waiting` is polled. False means
    that it gave up.
    """
    with ExitStack() as stack:
        granted, path = True, Path(f"{lock_path()}.claims", uuid.uuid4().hex)
        claim = None
        with suppress(OSError):  # where locks cannot be had, a search goes ahead without
            claim = stack.enter_context(_claimed(path, device)) if hasattr(os, "fork") else None
        while claim and granted and (holder := _first_ahead(path, claim)):
            waiting_for(holder)
            if granted := keep_waiting():
                time.sleep(0.005)
        if not granted:
            stack.close()
        yield granted


def patience(seconds: float) -> Callable[[], bool]:
    """A `keep_waiting` for work that would rather disturb a search than wait long for it."""
    deadline = time.monotonic() + seconds
    return lambda: time.monotonic() < deadline


@contextmanager
def _claimed(path: Path, device: str) -> Iterator[_Claim]:
    """The file is there before the clock is read, so a later claim cannot overlook it."""
    with suppress(FileExistsError):
        path.parent.mkdir()
        path.parent.chmod(0o1777)  # for every user
    over = threading.Event()

    def keep_touching() -> None:
        while not over.wait(_TOUCH_S):
            with suppress(OSError):
                os.utime(path)

    with path.open("xb", buffering=0) as file:
        try:
            os.fchmod(file.fileno(), 0o644)
            fcntl.flock(file, fcntl.LOCK_EX)
            claim = _Claim(time.monotonic_ns(), os.getpid(), frozenset(allowed_cpus()), device)
            file.write(msgspec.json.encode(claim))
            threading.Thread(target=keep_touching, name="ansor-lock", daemon=True).start()
            yield claim
        finally:
            over.set()
            with suppress(OSError):
                path.unlink()


def _first_ahead(own: Path, claim: _Claim) -> str | None:
    """Who has the oldest claim that ours must wait for."""
    ahead = []
    with suppress(OSError):
        for path in set(own.parent.iterdir()) - {own}:
            with suppress(OSError):
                if not (found := _read_if_active(path)):
                    continue
                text, user = found
                try:
                    other = msgspec.json.decode(text, type=_Claim)
                except (ValueError, msgspec.DecodeError):  # it is being written
                    ahead.append((claim.since, user))
                    continue
                earlier = (other.since, path) < (claim.since, own)
                if earlier and other.competes_with(claim):
                    ahead.append((other.since, f"process {other.process} of {user}"))
    return min(ahead)[1] if ahead else None


def _read_if_active(path: Path) -> tuple[bytes, str] | None:
    """A claim's text and its user, unless its process has died or is stopped."""
    file = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    try:
        status = os.fstat(file)
        silent_s = abs(time.time() - status.st_mtime)
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            active = silent_s < _SILENT_S
            return (os.read(file, _LONGEST_CLAIM), _user(status.st_uid)) if active else None
        if silent_s > _ABANDONED_S:  # a new one may not be locked yet
            path.unlink()
        return None
    finally:
        os.close(file)


def _user(uid: int) -> str:
    with suppress(KeyError):
        return pwd.getpwuid(uid).pw_name
    return f"user {uid}"
