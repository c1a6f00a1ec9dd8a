"""Importing TVM, which is most of the wait for a first trial."""

import gc
from typing import Any


def load_tvm() -> Any:
    """Importing makes nothing to collect, and beside PyTorch each collection takes 0.15 s."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        import tvm
    finally:
        if collecting:
            gc.enable()
    return tvm
