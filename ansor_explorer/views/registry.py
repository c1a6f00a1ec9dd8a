"""The one door to every view: a name and arguments in, an answer or an error's words out."""

import logging
import pkgutil
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from typing import Any, TypeVar, get_type_hints

import msgspec

from ..errors import Error
from . import questions
from .scene import Scene

View = TypeVar("View", bound=Callable[..., Any])

_VIEWS: dict[str, Callable[..., Any]] = {}


def view(function: View) -> View:
    """Register a function from a `Scene` and annotated keyword arguments to JSON."""
    _VIEWS[function.__name__] = function
    return function


def answer(scene: Scene, name: str, args: Mapping[str, Any]) -> dict[str, Any]:
    """`{"answer": ...}`, or `{"error": words}` for the screen to show in its place."""
    if name not in _registered():
        return {"error": f"There is no view called {name}."}
    return reply(lambda: _VIEWS[name](scene, **checked(_VIEWS[name], args)))


def reply(compute: Callable[[], Any]) -> dict[str, Any]:
    try:
        # The round trip turns NaN and infinities, which JSON lacks, into null.
        return {"answer": msgspec.json.decode(msgspec.json.encode(compute()))}
    except Error as error:
        return {"error": str(error)}
    except Exception as error:  # a fault in one view must not leave its panel waiting
        logging.getLogger(__name__).debug("A view failed", exc_info=True)
        return {"error": f"This could not be shown ({type(error).__name__}: {error})."}


def checked(function: Callable[..., Any], args: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments from the browser, converted to the types that the function declares."""
    types = get_type_hints(function)
    return {name: msgspec.convert(value, types[name]) for name, value in args.items()}


@cache
def _registered() -> dict[str, Callable[..., Any]]:
    for module in pkgutil.iter_modules(questions.__path__):
        import_module(f"{questions.__name__}.{module.name}")
    return _VIEWS
