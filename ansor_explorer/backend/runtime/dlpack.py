"""DLPack where NumPy's own falls short: bfloat16, and views that start at an offset."""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np
import tvm_ffi

_DATA, _BYTE_OFFSET, _TYPE_CODE = 0, 5, 20  # two words and a byte of a DLTensor
_UNSIGNED, _BFLOAT = 1, 4
_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Capsule:
    def __init__(self, capsule: Any) -> None:
        self.__dlpack__ = lambda **_: capsule


def to_tensor(array: np.ndarray) -> Any:
    """TVM's tensor on the same memory."""
    if array.dtype != "bfloat16":
        return tvm_ffi.from_dlpack(array)
    capsule = array.view(np.uint16).__dlpack__()
    _type_code(capsule).value = _BFLOAT
    return tvm_ffi.from_dlpack(capsule)


def to_array(tensor: Any) -> np.ndarray:
    """NumPy's view of any DLPack tensor in the CPU's memory."""
    if "bfloat16" not in str(getattr(tensor, "dtype", "")):
        return np.from_dlpack(tensor)
    capsule = tensor.__dlpack__()
    _type_code(capsule).value = _UNSIGNED
    return writable(np.from_dlpack(_Capsule(capsule))).view("bfloat16")


def writable(array: np.ndarray) -> np.ndarray:
    """The same memory. DLPack's first version cannot say whether it may be written."""
    interface = {**array.__array_interface__, "data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array)).view(array.dtype)


def taking_bfloat16(function: Any) -> Any:
    """A function of TVM's that also takes NumPy arrays of that type."""
    return lambda *args: function(*(to_tensor(x) if type(x) is np.ndarray else x for x in args))


def without_offset(capsule: Any) -> Any:
    """TVM's kernels read only the pointer."""
    words = ctypes.cast(_address(capsule, b"dltensor"), ctypes.POINTER(ctypes.c_uint64))
    words[_DATA], words[_BYTE_OFFSET] = words[_DATA] + words[_BYTE_OFFSET], 0
    return capsule


def _type_code(capsule: Any) -> ctypes.c_uint8:
    return ctypes.c_uint8.from_address(_address(capsule, b"dltensor") + _TYPE_CODE)
