"""A stand-in for nvcc: it builds kernels.cu for the CPU, and gives that library's path."""

import re
import subprocess
import sys
import uuid
from pathlib import Path

source = Path("kernels.cu").read_text()
source = source[source.index('extern "C" __global__') :]
for name, params in dict(re.findall(r"(\w+)\(([^()]*)\) \{\n", source)).items():
    if "kernel" in name:
        types = [param.partition("*")[0] for param in params.split(",")]
        arguments = ", ".join(f"*({kind}**)a[{n}]" for n, kind in enumerate(types))
        source += (
            f'extern "C" int launch_{name}(unsigned blocks, unsigned threads, void** a) {{\n'
            f"return run(blocks, threads, a, [](void** a) {{ {name}({arguments}); }}); }}\n"
        )
library = Path(sys.argv[1], f"{uuid.uuid4().hex}.so")
flags = ["-shared", "-fPIC", "-w", "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
header = Path(__file__).with_name("device.h")
command = ["g++", *flags, "-include", header, "-x", "c++", "-", "-o", library]
subprocess.run(command, input=source, text=True, check=True)
Path("kernels.cubin").write_text(f"library {library}")
