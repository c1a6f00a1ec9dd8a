"""The clock that a search's budget runs on."""

import threading
from time import monotonic


class Clock:
    """Wall time since `started`, less the spans in which something held it."""

    def __init__(self, started: float) -> None:
        self._lock = threading.Lock()
        self._since, self._banked = started, 0.0
        self._holds: set[str] = set()

    def __call__(self) -> float:
        with self._lock:
            return self._banked + (0.0 if self._holds else monotonic() - self._since)

    def hold(self, reason: str) -> None:
        with self._lock:
            if not self._holds:
                self._banked += monotonic() - self._since
            self._holds.add(reason)

    def release(self, reason: str) -> None:
        with self._lock:
            if self._holds == {reason}:
                self._since = monotonic()
            self._holds.discard(reason)
