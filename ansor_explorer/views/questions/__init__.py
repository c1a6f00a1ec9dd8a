"""The views, one question to a file. `labextension/src/protocol.ts` types their JSON."""

import logging
import pkgutil
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

import msgspec

from ...errors import Error
from ..listing import Json
from ..scene import Scene

__all__ = ["Json", "Scene", "reply", "view", "views"]

View = TypeVar("View", bound=Callable[..., Any])

_VIEWS: dict[str, Callable[..., Any]] = {}


def view(function: View) -> View:
    """Register a function from a `Scene` and annotated keyword arguments to JSON."""
    _VIEWS[function.__name__] = function
    return function


@cache
def views() -> dict[str, Callable[..., Any]]:
    """By name. Every file of this folder is searched for them."""
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    return _VIEWS


def reply(compute: Callable[[], Any]) -> Json:
    """`{"answer": ...}`, or `{"error": words}` for the screen to show in its place."""
    try:
        # Encoding makes null of NaN and infinities, which JSON lacks.
        return {"answer": msgspec.json.decode(msgspec.json.encode(compute()))}
    except Error as error:
        return {"error": str(error)}
    except Exception as error:  # a fault in one view must not leave its panel waiting
        logging.getLogger(__name__).debug("A view failed", exc_info=True)
        return {"error": f"This could not be shown ({type(error).__name__}: {error})."}
