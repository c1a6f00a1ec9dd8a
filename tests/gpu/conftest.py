import pytest

from ansor_explorer.backend.runtime.opening import open_device
from ansor_explorer.backend.targets import cuda_compiler
from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.errors import Error

# A real GPU's limits, so that the programs which run on PoCL are those that a GPU would get.
OPENCL = {"kind": "opencl", "max_num_threads": 1024, "max_shared_memory_per_block": 48 << 10}


def _or_skip(find):
    try:
        return find()
    except Error as error:
        pytest.skip(str(error.__cause__ or error))


@pytest.fixture(scope="session")
def opencl():
    machine = resolve(OPENCL)
    _or_skip(lambda: open_device(machine))
    return machine


@pytest.fixture(scope="session")
def cuda():
    machine = resolve("cuda")
    _or_skip(lambda: open_device(machine))
    return machine


@pytest.fixture(scope="session")
def compiler():
    return _or_skip(cuda_compiler.find)
