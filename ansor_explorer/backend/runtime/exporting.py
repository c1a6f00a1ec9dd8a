"""A program as a shared library, which needs TVM's runtime and nothing of ours."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tvm_ffi
from tvm.support import cc, tar

from ...errors import Error
from ...ir.graph import Graph
from ...ir.instructions import TABLE
from ...ir.steps import Steps, Tensorize, with_dispatched
from ..lowering import cubins
from ..lowering.build import MAIN, build
from ..lowering.lower import lower
from ..targets.target import Machine, packing_machine
from .c_header import TYPE_CODES, c_type
from .dlpack import to_array
from .feature_guard import guard
from .labels import Label, label_source
from .opening import constant_values, open_device

_INNER = "main_with_constants"
_FINDS_CUDA = r"""
#include <dlfcn.h>
#include <string>
// TVM does not look for CUDA's runtime where pip puts it, and so lacks its own until this runs.
__attribute__((constructor)) static void load_cuda_runtime() {
  Dl_info tvm;
  if (!dladdr(dlsym(RTLD_DEFAULT, "TVMBackendAllocWorkspace"), &tvm)) return;
  std::string folder = tvm.dli_fname;
  folder.erase(folder.rfind('/') + 1);
  std::string runtime = folder + "libtvm_runtime_cuda.so";
  if (dlopen(runtime.c_str(), RTLD_LAZY)) return;
  dlopen((folder + "../../nvidia/cu13/lib/libcudart.so.13").c_str(), RTLD_LAZY);
  dlopen(runtime.c_str(), RTLD_LAZY);
}
"""


def export_library(
    graph: Graph,
    steps: Steps,
    machine: Machine,
    constants: Mapping[str, Any],
    path: Path,
    compiler: str | None = None,
) -> None:
    """Its function `main` takes the graph's parameters, less the constants, which it holds."""
    _check_launchable(machine)
    values = constant_values(graph, constants)
    if graph.constants and machine.hardware.kind != "cpu":
        raise Error("Only a CPU library can hold constants. Tune without `constants` to export.")
    lowered = lower(graph, steps, machine.hardware, infers_sizes=True)
    # A GPU reads a scalar from its own memory, and C has no 16-bit floats: those stay tensors.
    numbers = {
        at: node.dtype
        for at, node in enumerate(map(graph.__getitem__, graph.params))
        if node.scalar and "float16" not in node.dtype and machine.hardware.kind == "cpu"
    }
    used = (
        TABLE[step.instruction] for step in with_dispatched(steps) if isinstance(step, Tensorize)
    )
    checks = guard(used, machine.hardware)
    wrapped = graph.constants or numbers or any(checks)
    built = build(graph, lowered, machine, _INNER if wrapped else MAIN)
    label = Label(machine, graph)
    if not wrapped:
        return export_labelled(built.module, label, path, compiler)
    with tempfile.TemporaryDirectory() as folder:
        packer = packing_machine(machine)
        packing = built
        if packer is not machine and built.packed:
            # Vector maths may use instructions that only one of them has.
            packing = build(graph, lower(graph, steps, packer.hardware, stand_ins=True), packer)
        device = open_device(packer)
        packed = map(
            to_array, packing.pack(device, {n: device.upload(x) for n, x in values.items()})
        )
        held = [*map(values.get, graph.params), *packed]
        wrapper = _write_wrapper(held, numbers, checks, Path(folder))
        headers = tvm_ffi.libinfo.find_include_path(), tvm_ffi.libinfo.find_dlpack_include_path()
        options = [f"-I{place}" for place in headers]
        export_labelled(built.module, label, path, compiler, str(wrapper), options=options)


def export_labelled(
    module: Any, label: Label, path: Path, compiler: str | None, *addons: str, **extra: Any
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "label.cc")).write_text(label_source(label))
        write_library(module, label.machine, path, compiler, addons=[*addons, str(source)], **extra)


def write_library(
    module: Any, machine: Machine, path: Path, compiler: str | None, **extra: Any
) -> None:
    """Link a built module. `compiler` is a cross compiler, for another kind of processor."""
    _check_launchable(machine)
    usual = os.environ.get("CXX", "c++"), "g++", "gcc", "clang++", "clang"
    if not any(map(shutil.which, [compiler] if compiler else usual)):
        wanted = compiler or "a C++ compiler"
        raise Error(f"Writing a shared library needs {wanted}, and there is none on the PATH.")
    try:
        _export(module, machine, path, cc.create_shared, cc=compiler, **extra)
    except RuntimeError as error:
        hint = " Name a cross compiler: ax.Measure(compiler=...)."
        hint *= packing_machine(machine) is not machine and not compiler
        raise Error(f"The library could not be linked.{hint}\n{error}") from None


def write_archive(module: Any, machine: Machine, path: Path) -> None:
    """The module's object files, for a remote device to link."""
    _export(module, machine, path, tar.tar)


def _check_launchable(machine: Machine) -> None:
    if machine.config["kind"] == "opencl":
        raise Error("TVM's runtime cannot launch OpenCL. Export a program's source, as a .cl file.")


def _export(module: Any, machine: Machine, path: Path, link: Any, **options: Any) -> None:
    def link_for_cuda(output: str, files: list[str], **options: Any) -> None:
        for file in files:
            cubins.unpack(Path(file))
        (finder := Path(files[0]).with_name("finds_cuda.cc")).write_text(_FINDS_CUDA)
        link(output, [*files, str(finder)], **options)

    on_cuda = machine.config["kind"] == "cuda"
    module.export_library(str(path), fcompile=link_for_cuda if on_cuda else link, **options)


def _write_wrapper(
    held: list[Any], numbers: Mapping[int, str], checks: tuple[list[str], list[str]], folder: Path
) -> Path:
    """C++ for a `main` that calls the built function. `held` has each fixed argument, or None.

    `numbers` has the dtype of each argument that may be given as a number.
    """
    data, calls, given = [], [], 0
    for n, array in enumerate(held):
        if array is None:
            calls.append(f"all[{n}] = args[{given}];")
            calls += _as_tensor(n, numbers[n]) if n in numbers else ()
            given += 1
            continue
        array.tofile(file := folder / f"{n}.bin")
        dtype = f"{{{TYPE_CODES[array.dtype.kind]}, {8 * array.itemsize}, 1}}"
        data += [
            f'asm(".data\\n.balign 64\\nheld{n}:\\n.incbin \\"{file}\\"\\n.text");',
            f'extern char data{n}[] asm("held{n}") __attribute__((visibility("hidden")));',
            f"static int64_t shape{n}[] = {{{', '.join(map(str, (*array.shape, 0)))}}};",
            f"static DLTensor tensor{n} = {{data{n}, {{kDLCPU, 0}},",
            f"{array.ndim}, {dtype}, shape{n}}};",
        ]
        calls.append(f"all[{n}].type_index = kTVMFFIDLTensorPtr; all[{n}].v_ptr = &tensor{n};")
    signature = "(void* self, const TVMFFIAny* args, int32_t count, TVMFFIAny* result)"
    lines = [
        "#include <tvm/ffi/c_api.h>",
        *checks[0],
        *data,
        f'extern "C" int __tvm_ffi_{_INNER}{signature};',
        f'extern "C" int __tvm_ffi_{MAIN}{signature} {{',
        *checks[1],
        f"if (count != {given}) {{",
        f'TVMFFIErrorSetRaisedFromCStr("TypeError", "{MAIN} takes {given} arguments");',
        "return -1; }",
        f"TVMFFIAny all[{len(held)}] = {{}};",
        *calls,
        f"return __tvm_ffi_{_INNER}(self, all, {len(held)}, result); }}",
    ]
    (wrapper := folder / "wrapper.cc").write_text("\n".join(lines))
    return wrapper


def _as_tensor(n: int, dtype: str) -> list[str]:
    """C++ that makes of argument n, if it is a number, the tensor that the built function reads."""
    kind, bits = np.dtype(dtype).kind, 8 * np.dtype(dtype).itemsize
    real = f"all[{n}].type_index == kTVMFFIFloat" if kind == "f" else "false"
    whole = f"all[{n}].type_index == kTVMFFIInt || all[{n}].type_index == kTVMFFIBool"
    return [
        f"{c_type(dtype)} number{n};",
        f"DLTensor scalar{n} = {{&number{n}, {{kDLCPU, 0}}, 0,",
        f"{{{TYPE_CODES[kind]}, {bits}, 1}}}};",
        f"if ({real} || {whole}) {{",
        f"if ({real}) number{n} = all[{n}].v_float64; else number{n} = all[{n}].v_int64;",
        f"all[{n}].type_index = kTVMFFIDLTensorPtr; all[{n}].v_ptr = &scalar{n}; }}",
    ]
