"""Deriving or sampling a very large graph takes seconds, so both keep asking whether to go on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_halt: ContextVar[Callable[[], bool] | None] = ContextVar("halt", default=None)


class Halted(BaseException):
    """It is no error, so nothing that handles a rule's or a step's errors may catch it."""


@contextmanager
def halting(halt: Callable[[], bool] | None) -> Iterator[None]:
    token = _halt.set(halt)
    try:
        yield
    finally:
        _halt.reset(token)


def checkpoint() -> None:
    if halt := _halt.get():
        with halting(None):  # it may carry out a command that samples too
            if halt():
                raise Halted
