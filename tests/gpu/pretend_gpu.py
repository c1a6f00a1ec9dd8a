"""An environment in which TVM's own CUDA runtime finds a device: the stand-in of pretend_cuda/."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import tvm

HERE = Path(__file__).parent


def environment(folder):
    """Build the stand-in in this folder, and return the variables under which it is used."""
    driver = (HERE / "pretend_cuda" / "driver.cc").read_text()
    runtime = (Path(tvm.__file__).with_name("lib") / "libtvm_runtime_cuda.so").read_bytes()
    wanted = {name.decode() for name in re.findall(rb"\0(cu(?:da)?[A-Z]\w+)(?=\0)", runtime)}
    unused = [name for name in wanted if f" {name}(" not in driver]
    source = driver + "".join(f'extern "C" void {name}() {{ abort(); }}\n' for name in unused)
    (folder / "versions").write_text("libcudart.so.13 { global: cu*; };")
    for name, code, flags in (
        ("libcudart.so.13", source, ["-Wl,--version-script=versions"]),
        ("libcuda.so.1", "", ["-Wl,--no-as-needed", "./libcudart.so.13"]),
    ):
        command = ["g++", "-shared", "-fPIC", f"-Wl,-soname,{name}", *flags, "-o", name]
        subprocess.run([*command, "-x", "c++", "-"], input=code, text=True, cwd=folder, check=True)
    # The driver with no runtime beside it, as on a machine with no CUDA toolkit.
    (folder / "driver").mkdir()
    command = ["g++", "-shared", "-fPIC", "-o", "driver/libcuda.so.1", "-x", "c++", "-"]
    stubs = "".join(f'extern "C" void {name}() {{}}' for name in wanted if name[2].isupper())
    subprocess.run(command, input=stubs, text=True, cwd=folder, check=True)
    script = [sys.executable, "-S", str(HERE / "pretend_cuda" / "nvcc.py"), str(folder)]
    (folder / "nvcc").write_text(f"#!/bin/sh\nexec {shlex.join(script)}\n")
    (folder / "nvcc").chmod(0o755)
    return os.environ | {
        "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}",
        "LD_LIBRARY_PATH": str(folder),
        "PYTHONPATH": os.pathsep.join([str(HERE), str(HERE.parent), str(HERE.parents[1])]),
        "TVM_CUDA_COMPILE_MODE": "nvcc",
        "PRETEND_FAULT": str(folder / "fault"),
    }
