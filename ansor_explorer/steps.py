"""The transform steps, for a rule's `draft.then(...)` and for `program.then(...)`."""

from .ir.steps import *  # noqa: F403
from .ir.steps import __all__ as __all__
