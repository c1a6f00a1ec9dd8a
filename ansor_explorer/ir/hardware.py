"""What the search knows about the machine that it tunes for."""

from typing import Literal

import msgspec

from .expr import dtype_bytes

PAGE = 4096
"""Addresses this far apart compete for one set of a CPU's L1 cache."""

UNROLLED_VECTORS = 16
"""A vector loop of more than so many of the hardware's vectors stays a loop."""


class Hardware(msgspec.Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """Plain numbers, so that a run file can carry them and rules can reason about them."""

    kind: Literal["cpu", "gpu"]
    cores: int  # CPU threads that a kernel may use; multiprocessors on a GPU
    name: str = ""  # the device, in its maker's words
    vector_bytes: int = 32
    vector_registers: int = 16
    cache_line_bytes: int = 64
    l1_bytes: int = 32 << 10  # data cache, for each core
    l2_bytes: int = 512 << 10  # for each core
    l3_bytes: int = 8 << 20  # shared
    warp_size: int = 0
    max_threads_per_block: int = 0
    max_vthreads: int = 0
    shared_bytes_per_block: int = 0
    local_bytes_per_block: int = 0
    features: tuple[str, ...] = ()  # in LLVM's words; on CUDA, the architectures that it includes

    @property
    def fetches_panels(self) -> bool:
        """Whether a vector is a whole cache line. Tiles then have to ask for their panels ahead."""
        return self.vector_bytes >= self.cache_line_bytes

    def lanes(self, dtype: str) -> int:
        """How many elements one vector register holds."""
        return max(1, self.vector_bytes // dtype_bytes(dtype))
