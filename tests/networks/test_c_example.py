"""The manual's C example, built and run against an exported kernel."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import tvm
from tvm_ffi import libinfo

import ansor_explorer as ax

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "matmul.c"


@pytest.fixture(scope="module")
def program():
    return ax.tune("matmul:4,8,16", trials=2, seed=0, progress=False).best


def test_a_c_program_calls_an_exported_kernel_through_its_header(program, tmp_path):
    program.export(tmp_path / "product.so")
    includes = tmp_path, libinfo.find_include_path(), libinfo.find_dlpack_include_path()
    folders = Path(tvm.__file__).parent / "lib", Path(libinfo.find_libtvm_ffi()).parent
    command = ["cc", "-std=c11", "-Wall", "-Werror", EXAMPLE, "-o", tmp_path / "example"]
    command += [f"-I{folder}" for folder in includes]
    command += [flag for folder in folders for flag in (f"-L{folder}", f"-Wl,-rpath,{folder}")]
    subprocess.run([*command, "-Wl,--no-as-needed", "-ltvm_runtime", "-ltvm_ffi"], check=True)

    printed = subprocess.check_output([tmp_path / "example"], cwd=tmp_path, text=True)
    a, b = np.arange(64).reshape(4, 16) % 5, np.arange(128).reshape(16, 8) % 7
    assert [*map(float, printed.split())] == (a @ b).ravel().tolist()

    (tmp_path / "product.so").unlink()
    missing = subprocess.run([tmp_path / "example"], cwd=tmp_path, capture_output=True, text=True)
    assert missing.returncode == 1 and "product.so" in missing.stderr


def test_a_header_of_the_users_own_is_not_overwritten(program, tmp_path):
    (tmp_path / "product.h").write_text("/* mine */")
    with pytest.warns(UserWarning, match="no header was written"):
        program.export(tmp_path / "product.so")
    assert (tmp_path / "product.h").read_text() == "/* mine */"
