"""The device's limits. TVM checks none of them, and a driver may skip such a kernel silently."""

from functools import cache

from ...ir.bounds import Bounds
from ...ir.expr import dtype_bytes
from ...ir.hardware import Hardware
from ...ir.nest import BINDINGS
from .. import checks
from ..choices import divisors
from ..sketch import Blame
from .gpu_kernels import VTHREAD, Launch, launches


def fits_the_device(bounds: Bounds, hardware: Hardware) -> str | None:
    for launch in launches(bounds):
        if reason := _misfit(launch, hardware):
            return Blame(reason, [stage.name for stage in bounds.nest.inside(launch.root)])
    return None


def has_plain_vectors(bounds: Bounds, hardware: Hardware) -> str | None:
    """A vector that leaves its row would be stored at an address that the device refuses."""
    for stage in bounds.nest.computed:
        for loop in stage.loops:
            if loop.annotation == "vectorize":
                lanes = bounds.extent(stage.name, loop)
                rows = [bounds.extents[stage.name, a.name] for a in stage.node.axes if a.extent > 1]
                if lanes * dtype_bytes(stage.node.dtype) > hardware.vector_bytes:
                    return f"a vector is wider than {hardware.vector_bytes} bytes"
                if rows and rows[-1] % lanes:
                    return "a vector would cross from one row of a tile into the next"
    return None


def _misfit(launch: Launch, hardware: Hardware) -> str | None:
    marks = {loop.annotation for loop in launch.root.loops}
    if marks.isdisjoint(BINDINGS):
        return "a stage is bound to no block or thread"
    if not launch.agreed:
        return "the stages of one kernel differ in their number of threads"
    if launch.threads > hardware.max_threads_per_block:
        return f"a block has more than {hardware.max_threads_per_block:,} threads"
    if launch.vthreads > hardware.max_vthreads:
        return f"a thread has more than {hardware.max_vthreads} virtual threads"
    few = VTHREAD in marks and launch.threads < hardware.warp_size
    if few and _can_fill_a_warp(launch.root.node.size, hardware):
        return f"a block has fewer threads than a warp of {hardware.warp_size}"
    if launch.shared_bytes > hardware.shared_bytes_per_block:
        return (
            f"a block needs more than {hardware.shared_bytes_per_block >> 10} KiB of shared memory"
        )
    if launch.local_bytes * launch.threads > hardware.local_bytes_per_block:
        return f"a block needs more than {hardware.local_bytes_per_block >> 10} KiB of local memory"
    return None


@cache
def _can_fill_a_warp(elements: int, hardware: Hardware) -> bool:
    warp, most = hardware.warp_size, hardware.max_threads_per_block
    return elements > 2 * warp and any(warp <= count <= most for count in divisors(elements))


CHECKS = (fits_the_device, *checks.COMMON, has_plain_vectors)
