"""A kernel that also takes tensors which lie on the CUDA device, from PyTorch, CuPy or JAX."""

from math import prod
from typing import Any

import tvm_ffi

from ...errors import Error
from ...ir.expr import dtype_bytes
from ...ir.graph import Node
from .arrays import check_indices, checked_array, readable
from .device import Tensor
from .dlpack import without_offset
from .kernel import Kernel

_CUDA = 2  # DLPack's number for it
_DEFAULT_STREAM = 1  # asks a tensor's owner to finish its own work on it first
_ALIGNMENT = 16  # of the widest vector that a kernel loads


class CudaKernel(Kernel):
    """`kernel(*inputs, out=None)` returns the output, or a tuple of them, when they are ready.

    Given only NumPy arrays, it copies them to the device and the results back. Given any device
    tensor, it uses those where they lie, and its results are DLPack tensors on the device.
    """

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        given = () if out is None else tuple(out) if isinstance(out, tuple | list) else (out,)
        if len(inputs) != len(self._inputs) or not any(map(_is_on_device, (*inputs, *given))):
            return super().__call__(*inputs, out=out)
        if given and (len(given) != len(self._outputs) or not all(map(_is_on_device, given))):
            names = ", ".join(self._graph.outputs)
            raise Error(f"With tensors on the GPU, `out` needs one there for each of {names}.")

        args = self._template.copy()
        for value, (position, *_, node) in zip(inputs, self._inputs):
            args[position] = (
                _borrowed(value, node, "The input")
                if _is_on_device(value)
                else self._device.upload(readable(checked_array(value, node, "The input")))
            )
        for position, name, limit in self._indices:
            check_indices(name, args[position].numpy(), limit)
        for value, (position, *_, node) in zip(given, self._outputs):
            tensor = _borrowed(value, node, "The output")
            if any(other is not None and _overlap(tensor, other) for other in args):
                raise Error(f"The tensor for the output {node.name} overlaps another argument.")
            args[position] = tensor
        for position, shape, dtype, _ in () if given else self._outputs:
            args[position] = self._device.allocate(shape, dtype.name)
        self._device.call(self._function, args, ())
        results = given or tuple(args[position] for position in self._written)
        return results[0] if len(results) == 1 else results


def _is_on_device(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == _CUDA


def _borrowed(value: Any, node: Node, role: str) -> Tensor:
    expected = f"{role} {node.name} must be {node.dtype} of shape {node.shape}"
    if (index := value.__dlpack_device__()[1]) != 0:
        raise Error(f"{role} {node.name} is on GPU {index}, and the kernel runs on GPU 0.")
    try:
        # Not tvm.runtime's, which insists on an alignment of 64 bytes.
        tensor = tvm_ffi.from_dlpack(without_offset(value.__dlpack__(stream=_DEFAULT_STREAM)))
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"{expected}, as a DLPack tensor: {error}") from None
    if tuple(tensor.shape) != node.shape or str(tensor.dtype) != node.dtype:
        raise Error(f"{expected}, not {tensor.dtype} of shape {tuple(tensor.shape)}.")
    if not tensor.is_contiguous() or tensor.data_ptr() % _ALIGNMENT:
        raise Error(f"{expected}, contiguous and aligned to {_ALIGNMENT} bytes. Pass a copy.")
    return tensor


def _overlap(a: Tensor, b: Tensor) -> bool:
    def end(tensor: Tensor) -> int:
        return tensor.data_ptr() + prod(tensor.shape) * dtype_bytes(str(tensor.dtype))

    return a.data_ptr() < end(b) and b.data_ptr() < end(a)
