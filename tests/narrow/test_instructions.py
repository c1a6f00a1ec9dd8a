"""Each instruction of the table: on this processor, under an emulator, or in its assembly."""

import ctypes
import dataclasses
import platform
import re
import shutil
import subprocess
from pathlib import Path
from random import Random

import numpy as np
import pytest
import tvm
import tvm_ffi
from checking import check
from narrow_graphs import convolution, product, with_constants

import ansor_explorer as ax
from ansor_explorer.backend.lowering.build import build
from ansor_explorer.backend.lowering.lower import lower
from ansor_explorer.backend.runtime.exporting import export_library
from ansor_explorer.backend.runtime.opening import compile_kernel
from ansor_explorer.backend.source import source
from ansor_explorer.backend.targets.target import foreign_parts, resolve
from ansor_explorer.ir.instructions import TABLE, TileCode
from ansor_explorer.search.guesses import first_guesses
from ansor_explorer.search.parts import space_of
from ansor_explorer.search.policy import Policy
from ansor_explorer.views.registry import answer
from ansor_explorer.views.scene import Scene

HERE = Path(__file__).parent
X86 = {"kind": "llvm", "mtriple": "x86_64-linux-gnu"}
ARM = {"kind": "llvm", "mtriple": "aarch64-linux-gnu", "num-cores": 1}
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it runs x86 code")


def constructed(graph, hardware, name, variant=0):
    sketches = space_of(graph, hardware, Policy(fusion=False)).sketches
    using = [s for s in sketches if any(getattr(x, "instruction", "") == name for x in s.steps)]
    return max(using, key=lambda each: each.promise).decide({}, Random(0), variant).steps


@pytest.mark.parametrize(
    ("processor", "name", "dtypes"),
    [
        ("haswell", "vpmaddwd", ("int8", "int8")),
        ("alderlake", "vpdpbusd", ("int8", "int8")),
        ("cascadelake", "vpdpwssd", ("int16", "int8")),
        ("znver4", "vdpbf16ps", ("bfloat16", "bfloat16")),
        ("sapphirerapids", "tdpbssd", ("int8", "int8")),
        ("sapphirerapids", "tdpbusd", ("uint8", "int8")),
        ("sapphirerapids", "tdpbf16ps", ("bfloat16", "bfloat16")),
    ],
)
def test_each_processor_gets_its_instruction(processor, name, dtypes):
    graph, machine = (
        with_constants(product(64, 64, 128, *dtypes)),
        resolve(X86 | {"mcpu": processor}),
    )
    assembly = source(graph, constructed(graph, machine.hardware, name), machine, "asm")
    assert re.search(rf"\b{name}\b", assembly)
    assert ("syscall" in assembly) == ("ldtilecfg" in assembly) == name.startswith("t")


def test_the_first_program_for_amx_uses_it():
    hardware = resolve(X86 | {"mcpu": "sapphirerapids"}).hardware
    [(first, *_)] = first_guesses(with_constants(product(256, 512, 512), ["B"]), hardware, 1)
    assert first.instruction == "tdpbssd"


def test_the_tree_says_which_instruction_was_taken_and_why_not_the_others():
    def verdict(tensors, processor):
        hardware = resolve(X86 | {"mcpu": processor}).hardware
        [root, *_] = space_of(with_constants(tensors), hardware, Policy()).leaves[0].path()
        return dict(root.verdicts)["instruction"].reason

    said = verdict(product(64, 64, 128), "cascadelake")
    assert said.startswith("C can use vpdpbusd (1×16×4, uint8 × int8).")
    assert "vpmaddwd (3× the time)" in said
    assert "tdpbssd, tdpbusd (no amx-int8)" in said
    assert "read only once" in verdict(product(1, 64, 128), "haswell")
    assert verdict(product(64, 64, 64, "float32", "float32"), "sapphirerapids").startswith("No m")


@pytest.mark.parametrize("target", ["cpu", X86 | {"mcpu": "haswell"}])
def test_signed_times_signed_is_exact_at_both_ends(target):
    graph, machine = with_constants(product(9, 33, 300)), resolve(target)
    if foreign_parts(machine.config):
        pytest.skip("this processor cannot run that one's code")
    a, b = (np.random.default_rng(0).choice(np.int8([-128, 127]), s) for s in [(9, 300), (300, 33)])
    a[0], a[1], b[:, 0], b[:, 1] = -128, 127, -128, 127
    here = [x for x in TABLE.values() if x.runs_on(machine.hardware) and x.sums == "int32"]
    for entry in here or pytest.skip("this processor has none of the instructions"):
        for swapped in False, True:
            kernel = compile_kernel(graph, (ax.steps.Tensorize("C", entry.name, swapped),), machine)
            np.testing.assert_array_equal(kernel(a, b), a.astype("int32") @ b)


@on_x86
def test_amx_code_is_right_on_a_tile_unit_in_software(tmp_path):
    library = tmp_path / "unit.so"
    subprocess.run(["gcc", "-shared", "-fPIC", HERE / "tile_unit.c", "-o", library], check=True)
    products = ctypes.c_long.in_dll(ctypes.CDLL(library, ctypes.RTLD_GLOBAL), "products")
    signatures = {"ldtilecfg sttilecfg": "ptr", "tileloadd64 tilestored64": "i8, ptr, i64"}
    signatures["tdpbssd tdpbusd tdpbf16ps"] = "i8, i8, i8"
    declared = [f"declare void @soft_{n}({s})" for x, s in signatures.items() for n in x.split()]

    def in_software(entry):
        def code(tile):
            *parts, helpers = entry.code(tile)
            begin, step, end, *helpers = (
                x.replace("llvm.x86.", "soft_") for x in (*parts, *helpers)
            )
            return TileCode(begin, step, end, (*declared, *helpers))

        return dataclasses.replace(entry, name=f"soft_{entry.name}", needs=(), code=code, cycles=1)

    graphs = {
        "tdpbssd": with_constants(product(45, 40, 130)),
        "tdpbusd": with_constants(convolution("uint8", "int8"), ["W"]),
        "tdpbf16ps": with_constants(product(32, 64, 64, "bfloat16", "bfloat16"), ["B"]),
    }
    for name, graph in graphs.items():
        ax.rules.add_instruction(in_software(TABLE[name]))
        products.value = 0
        outcome = check(graph, constructed(graph, resolve().hardware, f"soft_{name}"))
        assert outcome.status == "ok", outcome.error
        assert products.value > 0
        del TABLE[f"soft_{name}"]


@pytest.mark.skipif(
    not all(map(shutil.which, ["qemu-aarch64", "aarch64-linux-gnu-gcc"])),
    reason="it needs qemu-user and a cross compiler",
)
@pytest.mark.parametrize("name", ["sdot", "smmla"])
def test_arm_code_is_exact_under_an_emulator(name, tmp_path):
    sizes, machine = {"M": 21, "N": 30, "K": 70}, resolve(ARM | {"mcpu": "neoverse-v1"})
    graph = with_constants(product(*sizes.values()))
    steps = constructed(graph, machine.hardware, name)
    module = build(graph, lower(graph, steps, machine.hardware), machine).module
    assert re.search(rf"\b{name}\b", module.inspect_source("asm"))
    module.write_to_file(str(tmp_path / "kernel.o"))
    folders = tvm_ffi.libinfo.find_include_path(), tvm_ffi.libinfo.find_dlpack_include_path()
    options = [*(f"-I{each}" for each in folders), *(f"-D{n}={x}" for n, x in sizes.items())]
    command = ["aarch64-linux-gnu-gcc", "-static", *options, HERE / "arm_main.c", "kernel.o"]
    subprocess.run(command, cwd=tmp_path, check=True)
    emulated = ["qemu-aarch64", "-cpu", "max", tmp_path / "a.out"]
    assert subprocess.run(emulated, capture_output=True, text=True).stdout == "0 wrong\n"


@on_x86
def test_code_for_a_missing_instruction_is_refused_and_never_run(tmp_path):
    graph, machine = with_constants(product(32, 32, 64)), resolve(X86 | {"mcpu": "sapphirerapids"})
    if "amx-int8" not in foreign_parts(machine.config):
        pytest.skip("this processor has AMX")
    steps = constructed(graph, machine.hardware, "tdpbssd")
    with pytest.raises(ax.Error, match=r"cannot run on this machine, which lacks .*amx-int8"):
        compile_kernel(graph, steps, machine)
    with pytest.raises(ax.Error, match="tdpbssd needs amx-int8"):
        compile_kernel(graph, steps, resolve())

    export_library(graph, steps, machine, {}, library := tmp_path / "amx.so")
    with pytest.raises(ax.Error, match="amx-int8"):
        ax.load_kernel(library)
    arrays = [np.zeros(graph[name].shape, graph[name].dtype) for name in graph.params]
    with pytest.raises(RuntimeError, match="needs a processor with amx-int8"):
        tvm.runtime.load_module(str(library))["main"](*arrays)


def test_one_entry_adds_an_instruction_from_outside(tmp_path):
    entry = ax.rules.Instruction("quad", ("int8", "int8"), cycles=0.01)
    ax.rules.add_instruction(entry)
    run = ax.tune(product(12, 32, 64), trials=1, path=tmp_path / "quad.ansor", progress=False)
    assert "+= quad(" in str(run.best)
    a, b = np.full((12, 64), -128, "int8"), np.full((64, 32), 127, "int8")
    assert (run.compile()(a, b) == -128 * 127 * 64).all()

    del TABLE["quad"]
    with pytest.raises(ax.Error, match="quad, which is not in the table"):
        ax.load(run.path).compile()
    with pytest.raises(ax.Error, match="two dtypes of one size"):
        ax.rules.add_instruction(ax.rules.Instruction("odd", ("int8", "int16")))
    with pytest.raises(ax.Error, match="identifier of its own"):
        ax.rules.add_instruction(dataclasses.replace(entry, name="sdot"))


def test_the_views_name_the_instruction():
    run = ax.tune(product(32, 32, 64), trials=1, progress=False)
    if not (used := [s.instruction for s in run.best.steps if isinstance(s, ax.steps.Tensorize)]):
        pytest.skip("this processor has none of the instructions")
    scene = Scene(run._state, measure_peaks=run._measure_peaks)
    assert used[0] in answer(scene, "tiles", {"trial": 0})["answer"]["instruction"]
    assert used[0] in str(answer(scene, "linked", {"trial": 0})["answer"]["lowest"])
    roof, [peaks] = answer(scene, "roofline", {"task": 0})["answer"], run._state.rooflines.values()
    assert roof["peak"] >= peaks.instruction_gops[used[0]] > 0
