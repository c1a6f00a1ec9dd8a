"""The run files that the server has open for its viewers."""

import os
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from dataclasses import replace
from functools import cache, lru_cache
from multiprocessing import get_context, parent_process
from pathlib import Path
from threading import Thread
from typing import Any

from ..errors import Error
from ..logs.source import Source
from ..views.registry import answer
from ..views.scene import Scene

_MOST_OPEN = 8


class _OpenFile:
    def __init__(self, path: Path, root: Path) -> None:
        self._source, actions = Source(path), ("sample", "edit", "compare", "download")
        self.scene = Scene(self._source.state, path, root, actions=actions, with_tvm=_in_helper)

    def refresh(self) -> None:
        self._source.refresh()
        if self._source.state is not self.scene.state:
            self.scene = replace(self.scene, state=self._source.state)


_opened = lru_cache(_MOST_OPEN)(_OpenFile)


def ask(path: Path, root: Path, view: str, args: dict[str, Any]) -> dict[str, Any]:
    try:
        file = _opened(path, root)
        if view == "update":
            file.refresh()
    except Error as error:
        return {"error": str(error)}
    return answer(file.scene, view, args)


@cache
def _helper() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, get_context("spawn"), initializer=_end_with_parent)


def _end_with_parent() -> None:
    def wait() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(0)

    Thread(target=wait, daemon=True).start()


def _in_helper(function: Callable[..., Any], *args: Any) -> Any:
    """TVM stays out of the server's process, which a crash in it would take down."""
    try:
        return _helper().submit(function, *args).result()
    except BrokenProcessPool:
        _helper.cache_clear()
        raise Error("TVM crashed while it generated this code.") from None
