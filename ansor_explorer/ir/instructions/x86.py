"""The instructions of x86 processors."""

import struct

from ..sizes import ceil_div
from .entry import WORD, Instruction, Tile, TileCode

_SIDE = 16  # of one of AMX's eight tile registers, in words

# Linux wants to be asked, once in each process, before it saves the tile registers. Their shapes
# belong to the thread, and another library may have changed them since the last call.
_AMX_HELPERS = """
@ax_amx_allowed = linkonce_odr global i32 0
define linkonce_odr void @ax_amx_configure(ptr %wanted) {
  %found = alloca <8 x i64>, align 64
  %allowed = load atomic i32, ptr @ax_amx_allowed acquire, align 4
  %known = icmp ne i32 %allowed, 0
  br i1 %known, label %look, label %ask
ask:
  %answer = call i64 asm sideeffect "syscall", "={rax},{rax},{rdi},{rsi},~{rcx},~{r11},~{memory}"(
    i64 158, i64 4131, i64 18)
  store atomic i32 1, ptr @ax_amx_allowed release, align 4
  br label %look
look:
  call void @llvm.x86.sttilecfg(ptr %found)
  %old = load volatile <8 x i64>, ptr %found, align 64
  %new = load <8 x i64>, ptr %wanted, align 64
  %differs = icmp ne <8 x i64> %old, %new
  %bits = bitcast <8 x i1> %differs to i8
  %same = icmp eq i8 %bits, 0
  br i1 %same, label %done, label %change
change:
  call void @llvm.x86.ldtilecfg(ptr %wanted)
  br label %done
done:
  ret void
}
"""


class _Amx:
    """Registers 0 to 3 hold the sums, 4 and 5 the rows of `a`, and 6 and 7 the lanes of `b`."""

    def __init__(self, multiply: str) -> None:
        self._multiply = multiply

    def __call__(self, tile: Tile) -> TileCode:
        heights, widths = (
            [min(_SIDE, n - _SIDE * at) for at in range(ceil_div(n, _SIDE))] for n in tile[:2]
        )
        sums = {2 * i + j: (i, j) for i in range(len(heights)) for j in range(len(widths))}
        shapes = {n: (heights[i], widths[j]) for n, (i, j) in sums.items()}
        shapes |= {4 + i: (height, tile.words) for i, height in enumerate(heights)}
        shapes |= {6 + j: (tile.words, width) for j, width in enumerate(widths)}
        rows, words = zip(*(shapes.get(n, (0, 0)) for n in range(16)))
        config = struct.pack("<B15x16H16B", 1, *(WORD * n for n in words), *rows)
        name = "@ax_amx_shapes_{}x{}x{}".format(*tile)
        text = ", ".join(f"i8 {byte}" for byte in config)

        step = []
        for n, (i, j) in sums.items():
            step += [_moved("tileloadd64", 4 + i, "a", "a.pitch", i, 0)] * (j == 0)
            step += [_moved("tileloadd64", 6 + j, "b", "b.pitch", 0, j)] * (i == 0)
            step.append(f"call void @llvm.x86.{self._multiply}(i8 {n}, i8 {4 + i}, i8 {6 + j})")
        loads, stores = (
            "\n".join(_moved(move, n, "sums", "pitch", *place) for n, place in sums.items())
            for move in ("tileloadd64", "tilestored64")
        )
        begin = f"call void @ax_amx_configure(ptr {name})\n{loads}"
        shape = f"{name} = linkonce_odr constant [64 x i8] [{text}], align 64"
        return TileCode(begin, "\n".join(step), stores, (_AMX_HELPERS, shape))


def _moved(move: str, register: int, pointer: str, pitch: str, down: int, across: int) -> str:
    return f"""%down{register} = mul i64 %{pitch}, {_SIDE * down}
%offset{register} = add i64 %down{register}, {_SIDE * WORD * across}
%place{register} = getelementptr i8, ptr %{pointer}, i64 %offset{register}
call void @llvm.x86.{move}(i8 {register}, ptr %place{register}, i64 %{pitch})"""


def _amx(name: str, operands: tuple[str, str], feature: str) -> Instruction:
    shape, most = Tile(_SIDE, _SIDE, _SIDE), Tile(2 * _SIDE, 2 * _SIDE, _SIDE)
    return Instruction(name, operands, (feature,), _Amx(name), 16, shape, most)


def _multiply_and_add(lanes: int) -> str:
    """The empty assembly keeps LLVM from adding unrolled steps as a tree, which spills."""
    name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[lanes]
    return f"""%pairs = call {{S}} @llvm.x86.{name}({{A}} %a, {{B}} %b)
%added = add {{S}} %sum, %pairs
%result = call {{S}} asm "", "=v,0"({{S}} %added) nounwind memory(none)"""


def _fused(name: str) -> str:
    return f"%result = call {{S}} @llvm.x86.{name}.{{bits}}({{S}} %sum, {{A}} %a, {{B}} %b)"


_VNNI = "avx512vnni", "avxvnni"

ENTRIES = (
    Instruction("vpmaddwd", ("int16", "int16"), ("avx2",), _multiply_and_add, 0.75, spare=1),
    Instruction("vpdpwssd", ("int16", "int16"), _VNNI, _fused("avx512.vpdpwssd")),
    Instruction("vpdpbusd", ("uint8", "int8"), _VNNI, _fused("avx512.vpdpbusd")),
    Instruction("vdpbf16ps", ("bfloat16",) * 2, ("avx512bf16",), _fused("avx512bf16.dpbf16ps"), 1),
    _amx("tdpbssd", ("int8", "int8"), "amx-int8"),
    _amx("tdpbusd", ("uint8", "int8"), "amx-int8"),
    _amx("tdpbf16ps", ("bfloat16", "bfloat16"), "amx-bf16"),
)
