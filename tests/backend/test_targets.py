import pytest
import tvm

from ansor_explorer.backend.runtime.opening import open_device
from ansor_explorer.backend.targets import target
from ansor_explorer.backend.targets.processor import usable_cores
from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.errors import Error

X86 = {"kind": "llvm", "mtriple": "x86_64-linux-gnu"}
ARM = {"kind": "llvm", "mtriple": "aarch64-linux-gnu"}


def test_plain_llvm_means_this_cpus_own_instructions_on_every_core():
    for name in ("cpu", "llvm", {"kind": "llvm"}, tvm.target.Target("llvm")):
        label, config, hardware = resolve(name)
        assert (label, config["mcpu"]) == ("cpu", tvm.target.codegen.llvm_get_system_cpu())
        assert hardware.cores == usable_cores()


@pytest.mark.parametrize(
    ("config", "vector_bytes", "registers"),
    [
        (X86 | {"mcpu": "skylake-avx512"}, 64, 32),
        (X86 | {"mcpu": "haswell"}, 32, 16),
        (X86 | {"mcpu": "nehalem"}, 16, 16),
        (ARM | {"mcpu": "cortex-a53"}, 16, 32),
    ],
)
def test_vectors_and_registers_follow_the_named_processor(config, vector_bytes, registers):
    hardware = resolve(config | {"num-cores": 4}).hardware
    assert (hardware.vector_bytes, hardware.vector_registers) == (vector_bytes, registers)
    assert hardware.cores == 4


def test_code_for_another_processor_is_refused_before_it_can_crash():
    machine = resolve({"kind": "llvm", "mtriple": "riscv64-linux-gnu", "mcpu": "sifive-u74"})
    with pytest.raises(Error, match="lacks riscv64"):
        open_device(machine)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (("llvm -mcpu=skylake",), "its dict"),
        ((X86 | {"mcpu": "pentium9"},), "no x86_64 processor 'pentium9'"),
        (({"kind": "llvm", "mtriple": "toaster"},), "toaster"),
        (({"kind": "llvm", "cores": 2},), "does not accept"),
        (("cpu", 0), "threads must be a whole number"),
    ],
)
def test_a_bad_target_is_refused_with_the_reason(args, words):
    with pytest.raises(Error, match=words):
        resolve(*args)


def test_another_ffi_release_is_named_with_the_command_that_fixes_it(monkeypatch):
    monkeypatch.setattr(target, "version", lambda name: "0.1.15")
    with pytest.raises(Error, match=r"0\.1\.15.*pip install apache-tvm-ffi==0\.1\.14"):
        resolve()
