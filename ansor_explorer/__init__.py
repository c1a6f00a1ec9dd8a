"""Ansor's tensor program search on today's TVM, live in JupyterLab.

    import ansor_explorer as ax

    ax.explore("matmul:1024,1024,1024")              # watch a search in a notebook
    kernel = ax.tune([A, B, C], seconds=30).compile()  # or just take its result

Each name is imported when it is first used, so importing the package costs next to nothing.
"""

# ruff: noqa: F401
from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from .errors import Error

if _TYPE_CHECKING:
    from . import objectives, rules, steps, workloads
    from .api import compare, explore, load, load_kernel, naive, sketches, tune
    from .jitting.function import jit
    from .jupyter.widget import Explorer
    from .measure.options import Measure
    from .networks.model import Network
    from .run.program import Program
    from .run.run import Run
    from .run.sketch import Sketch
    from .search.policy import Policy

_HOMES = {
    "Explorer": ".jupyter.widget",
    "Measure": ".measure.options",
    "Network": ".networks.model",
    "Policy": ".search.policy",
    "Program": ".run.program",
    "Run": ".run.run",
    "Sketch": ".run.sketch",
    "load_kernel": ".api",
    "jit": ".jitting.function",
    **dict.fromkeys(["compare", "explore", "load", "naive", "sketches", "tune"], ".api"),
}
_MODULES = "objectives", "rules", "steps", "workloads"
__all__ = sorted(["Error", *_HOMES, *_MODULES])


def __getattr__(name: str) -> object:
    if name in _MODULES:
        return _import_module(f".{name}", __name__)
    if name in _HOMES:
        return getattr(_import_module(_HOMES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
