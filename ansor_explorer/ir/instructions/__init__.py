"""The table of instructions that multiply narrow types and add the products in 32 bits."""

from ...errors import Error
from ..expr import dtype_bytes, is_float
from ..graph import Node
from . import arm, x86
from .entry import WORD, Dot, Instruction, Tile, TileCode

__all__ = ["TABLE", "WORD", "Dot", "Instruction", "Tile", "TileCode"]

_OPERANDS = "int8", "uint8", "int16", "float16", "bfloat16"


def _tensor_core(name: str, dtype: str, terms: int, needs: str) -> Instruction:
    short = dtype.replace("loat", "")
    code = f"mma.sync.aligned.m16n8k{terms}.row.col.f32.{short}.{short}.f32"
    return Instruction(name, (dtype, dtype), (needs,), code, 2, Tile(16, 8, terms // 2), kind="gpu")


BUILT_IN = (
    Instruction("fma", ("float32", "float32")),  # on operands that are widened once
    *x86.ENTRIES,
    *arm.ENTRIES,
    _tensor_core("mma_k8_f16", "float16", 8, "sm_75"),
    _tensor_core("mma_k16_f16", "float16", 16, "sm_80"),
    _tensor_core("mma_k16_bf16", "bfloat16", 16, "sm_80"),
)
TABLE = {entry.name: entry for entry in BUILT_IN}


def add_instruction(entry: Instruction) -> None:
    """Let every later search of this process use it. It replaces an added one of its name."""
    if not isinstance(entry, Instruction):
        raise Error(f"add_instruction takes an ax.rules.Instruction, not {entry!r:.60}.")
    name, operands = str(entry.name), entry.operands
    if not (name.isascii() and name.isidentifier()) or TABLE.get(name) in BUILT_IN:
        raise Error(f"An instruction needs an identifier of its own as its name, not {name!r}.")
    known = isinstance(operands, tuple) and len(operands) == 2 and {*operands} <= {*_OPERANDS}
    if not known or len({(dtype_bytes(each), is_float(each)) for each in operands}) > 1:
        raise Error(
            f"`operands` is a tuple of two dtypes of one size and kind, out of "
            f"{', '.join(_OPERANDS)}, not {operands!r:.60}."
        )
    if not isinstance(entry.needs, tuple) or not entry.cycles > 0:
        raise Error('`needs` is a tuple such as ("avx2",), and `cycles` is above 0.')
    if entry.shape and not (entry.code and (entry.most or entry.kind == "gpu")):
        raise Error("An instruction with a `shape` also needs its `code`, and `most`.")
    TABLE[name] = entry


def instruction_of(node: Node) -> Instruction | None:
    return next((part.instruction for part in node.walk() if isinstance(part, Dot)), None)
