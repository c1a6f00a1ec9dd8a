"""Fresh arrays for a kernel's results.

NumPy's large arrays start 16 bytes into a page that the system has yet to map. Every vector store
then crosses two cache lines, and the page faults can take longer than the kernel.
"""

import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from math import prod

import numpy as np

from .arrays import placed

LARGE = 256 << 10  # bytes
_SPARE = 2


def allocator(shape: tuple[int, ...], dtype: np.dtype) -> Callable[[], np.ndarray]:
    """A large array is aligned, and takes the memory of an earlier one that nobody holds."""
    size = prod(shape) * dtype.itemsize
    if size < LARGE:
        return partial(np.empty, shape, dtype)
    spare: deque[np.ndarray] = deque(maxlen=_SPARE)

    def allocate() -> np.ndarray:
        try:
            memory = spare.pop()
        except IndexError:
            memory = placed((size,), np.uint8)
        owner = np.frombuffer(memory.data, dtype)  # every view of the result holds on to this
        weakref.finalize(owner, spare.append, memory).atexit = False
        return owner.reshape(shape)

    return allocate
