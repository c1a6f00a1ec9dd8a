"""A C header for an exported kernel: plain pointers in, with TVM's calling convention hidden."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from string import Template

import numpy as np

from ...ir.expr import Const, Expr, Op, Var, show
from ...ir.graph import Graph
from ..definitions.names import identifier

TYPE_CODES = {"i": "kDLInt", "u": "kDLUInt", "f": "kDLFloat", "b": "kDLBool", "V": "kDLBfloat"}
_C_TYPES = {"float32": "float", "float64": "double", "bool": "uint8_t"}
_C_TYPES |= {"float16": "uint16_t", "bfloat16": "uint16_t"}

_MARK = "/* Written by Ansor Explorer."
_HEADER = Template(f"""{_MARK} Link with libtvm_runtime and libtvm_ffi.
 *
 *   ${{name}}_kernel kernel;
 *   if (${{name}}_open("./${{name}}.so", &kernel) || ${{name}}_run(kernel, ...))
 *     puts(${{name}}_error());
 *
 * Each function returns 0 if it succeeds. Arrays are row-major, and outputs overlap no others.
 */
#pragma once
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <tvm/ffi/c_api.h>

typedef struct {{ TVMFFIAny library, function; }} ${{name}}_kernel;

static inline int ${{name}}_runtime(const char* name, TVMFFIAny* args, int n, TVMFFIAny* result) {{
  TVMFFIByteArray key = {{name, strlen(name)}};
  TVMFFIObjectHandle function = NULL;
  int status = TVMFFIFunctionGetGlobal(&key, &function);
  if (status == 0) status = TVMFFIFunctionCall(function, args, n, result);
  TVMFFIObjectDecRef(function);
  return status;
}}

static inline int ${{name}}_open(const char* path, ${{name}}_kernel* kernel) {{
  TVMFFIAny args[3];
  memset(args, 0, sizeof args);
  memset(kernel, 0, sizeof *kernel);
  args[0].type_index = kTVMFFIRawStr;
  args[0].v_c_str = path;
  if (${{name}}_runtime("ffi.ModuleLoadFromFile", args, 1, &kernel->library)) return -1;
  args[0] = kernel->library;
  args[1].type_index = kTVMFFIRawStr;
  args[1].v_c_str = "main";
  args[2].type_index = kTVMFFIBool;
  return ${{name}}_runtime("ffi.ModuleGetFunction", args, 3, &kernel->function);
}}

static inline int ${{name}}_run(
    ${{name}}_kernel kernel,
$parameters) {{
$shapes
  DLTensor tensors[] = {{
$tensors
  }};
  TVMFFIAny args[$count + 1];
  memset(args, 0, sizeof args);
  for (int n = 0; n < $count; n++) {{
    args[n].type_index = kTVMFFIDLTensorPtr;
    args[n].v_ptr = &tensors[n];
  }}
  return TVMFFIFunctionCall(kernel.function.v_obj, args, $count, &args[$count]);
}}

static inline void ${{name}}_close(${{name}}_kernel kernel) {{
  TVMFFIObjectDecRef(kernel.function.v_obj);
  TVMFFIObjectDecRef(kernel.library.v_obj);
}}

/* Why the last call failed. The text lasts until this is called again. */
static inline const char* ${{name}}_error(void) {{
  static char text[1024];
  TVMFFIObjectHandle error = NULL;
  TVMFFIErrorMoveFromRaised(&error);
  if (error == NULL) return "";
  TVMFFIByteArray message = ((TVMFFIErrorCell*)((char*)error + sizeof(TVMFFIObject)))->message;
  snprintf(text, sizeof text, "%.*s", (int)message.size, message.data);
  TVMFFIObjectDecRef(error);
  return text;
}}
""")


def c_type(dtype: str) -> str:
    return _C_TYPES.get(dtype, f"{dtype}_t")


def _in_c(formula: Expr, names: Mapping[str, str], nested: bool = False) -> str:
    """What a formula divides is never negative, so C's division will do."""
    if not isinstance(formula, Op):
        return names[formula.name[1:]] if isinstance(formula, Var) else show(formula)
    a, b = (_in_c(arg, names, True) for arg in formula.args)
    if formula.op in ("min", "max"):
        return f"({a} {'<' if formula.op == 'min' else '>'} {b} ? {a} : {b})"
    return f"({a} {formula.op[0]} {b})" if nested else f"{a} {formula.op[0]} {b}"


def write_header(graph: Graph, library: Path) -> None:
    """Beside the library, under its name. A header that somebody else wrote is left alone."""
    path = library.with_suffix(".h")
    if path.exists() and not (path.is_file() and path.read_bytes().startswith(_MARK.encode())):
        return warnings.warn(
            f"{path} exists and is not ours, so no header was written.", stacklevel=3
        )
    names = {size.name: f"size_{identifier(size.name)}" for size in graph.sizes}
    parameters, shapes, tensors = [f"    int64_t {name}" for name in names.values()], [], []
    for at, node in enumerate(graph[name] for name in graph.params if name not in graph.constants):
        dtype = np.dtype(node.dtype)
        name = f"{'in' if node.is_input else 'out'}_{node.name}"  # so that it is no keyword
        lengths = [_in_c(axis.formula or Const(axis.extent), names) for axis in node.axes]
        if node.scalar:
            parameters.append(f"    {c_type(node.dtype)} {name} /* {node.dtype} */")
            name = f"&{name}"
        else:
            pointer = "const " * node.is_input + c_type(node.dtype)
            parameters.append(f"    {pointer}* {name} /* {node.dtype}[{', '.join(lengths)}] */")
        shapes.append(f"  int64_t shape{at}[] = {{{', '.join(lengths) or 1}}};")
        element = f"{{{TYPE_CODES[dtype.kind]}, {8 * dtype.itemsize}, 1}}"
        fields = f"(void*){name}, {{kDLCPU, 0}}, {len(node.shape)}, {element}, shape{at}, NULL, 0"
        tensors.append(f"    {{{fields}}},")
    text = _HEADER.substitute(
        name=identifier(library.stem),
        parameters=",\n".join(parameters),
        shapes="\n".join(shapes),
        tensors="\n".join(tensors),
        count=len(tensors),
    )
    path.write_text(text, encoding="ascii")
