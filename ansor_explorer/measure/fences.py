"""Arrays beside a page that may not be touched, so that a kernel which strays ends its worker."""

import ctypes
import mmap

import numpy as np

_libc = ctypes.CDLL(None)
_libc.mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def fenced(array: np.ndarray, at_its_end: bool) -> np.ndarray:
    """A copy that ends, or else starts, at such a page."""
    page = mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for offset in 0, page + room:
        _libc.mprotect(memory.ctypes.data + offset, page, 0)
    start = page + (room - array.nbytes) * at_its_end
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
