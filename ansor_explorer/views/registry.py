"""The one door to every view: a name and arguments in, an answer or an error's words out."""

from collections.abc import Callable, Mapping
from typing import Any, get_type_hints

import msgspec

from .export import download
from .questions import Json, Scene, reply, views


def answer(scene: Scene, name: str, args: Mapping[str, Any]) -> Json:
    function = download if name == "download" else views().get(name)
    if function is None:
        return {"error": f"There is no view called {name}."}
    return reply(lambda: function(scene, **checked(function, args)))


def checked(function: Callable[..., Any], args: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments from the browser, converted to the types that the function declares."""
    types = get_type_hints(function)
    return {name: msgspec.convert(value, types[name]) for name, value in args.items()}
