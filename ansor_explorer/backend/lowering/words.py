"""Words of narrow terms, and the instructions that multiply them lane by lane."""

from functools import cache, reduce
from typing import Any

import tvm

from ...ir.expr import Call, Cast, Const, Expr, Op, dtype_bytes, is_float
from ...ir.hardware import Hardware
from ...ir.instructions import TABLE, Instruction
from ...ir.narrow import cast
from .pipeline import SIMD

VIEW = "_as_words"  # after the name of a buffer of narrow elements
_ELEMENTS = {"float16": "half", "bfloat16": "bfloat", "float32": "float"}
_NARROWEST = 4  # lanes


def assembled(word: Expr) -> Expr:
    """By shifts, if it is a word. One that lies in memory has become a read before this."""
    if not (isinstance(word, Call) and word.function == "word"):
        return word
    bits = 32 // len(word.args)
    parts = (
        Call("shift_left", (_bits(term), Const(bits * at, "uint32")), "uint32")
        for at, term in enumerate(word.args)
    )
    return Cast((reduce(lambda a, b: Call("bitwise_or", (a, b), "uint32"), parts),), "int32")


def term_by_term(entry: Instruction, total: Expr, *words: Expr) -> Expr:
    """The stand-in for an instruction on a GPU."""
    bits = 32 // entry.depth

    def term(word: Expr, dtype: str, at: int) -> Expr:
        held = Cast((Call("shift_right", (word, Const(bits * at)), "int32"),), f"uint{bits}")
        return Cast((Call("reinterpret", (held,), dtype),), entry.sums)

    for at in range(entry.depth):
        factors = (term(word, dtype, at) for word, dtype in zip(words, entry.operands))
        total = Op("+", (total, Op("*", tuple(factors), entry.sums)), entry.sums)
    return total


def _bits(term: Expr) -> Expr:
    unsigned = f"uint{8 * dtype_bytes(term.dtype)}"
    held = Call("reinterpret", (term,), unsigned) if is_float(term.dtype) else cast(term, unsigned)
    return cast(held, "uint32")


def call(
    entry: Instruction, hardware: Hardware, widths: tuple[int, ...], sources: dict[str, None]
) -> Any:
    """A function of a sum and two words, for vectors of these widths.

    What a matrix instruction leaves over goes to one that works in lanes, if there is one.
    """
    alike = (each for each in (entry, *TABLE.values()) if each.operands == entry.operands)
    usable = next((each for each in alike if not each.shape and each.runs_on(hardware)), None)

    def called(*args: Any) -> Any:
        for width in widths:
            sources[_definition(entry, usable, width, hardware.lanes(entry.sums))] = None
        return tvm.ir.Call(SIMD, [*args], {"function": entry.name}, ret_ty=entry.sums)

    return called


@cache
def _definition(entry: Instruction, usable: Instruction | None, width: int, most: int) -> str:
    """The arguments fill the first lanes of a vector that the instruction takes."""
    lanes = max(_NARROWEST, 1 << (width - 1).bit_length())
    code = usable.code if usable and lanes <= most else None
    text = code(lanes) if callable(code) else code or _plain(entry, lanes)
    sums = _element(entry.sums)
    a, b = (f"<{lanes * entry.depth} x {_element(dtype)}>" for dtype in entry.operands)
    types = {"S": f"<{lanes} x {sums}>", "A": a, "B": b, "lanes": lanes, "bits": 32 * lanes}

    def given(element: str) -> str:
        return f"<{width} x {element}>" if width > 1 else element

    def resized(value: str, element: str, old: int, new: int) -> str:
        picks = ", ".join(f"i32 {min(n, old - 1)}" for n in range(new))
        vector = f"<{old} x {element}>"
        return f"shufflevector {vector} {value}, {vector} poison, <{new} x i32> <{picks}>"

    lines = []
    for name, element, wanted in ("sum", sums, types["S"]), ("a", "i32", a), ("b", "i32", b):
        lines += [
            f"%{name}.given = bitcast {given(element)} %{name}.in to <{width} x {element}>",
            f"%{name}.wide = {resized(f'%{name}.given', element, width, lanes)}",
            f"%{name} = bitcast <{lanes} x {element}> %{name}.wide to {wanted}",
        ]
    name = f"ax_{entry.name}_{entry.sums}" + f"x{width}" * (width > 1)
    arguments = f"{given(sums)} %sum.in, {given('i32')} %a.in, {given('i32')} %b.in"
    return "\n".join(
        [
            f"define linkonce_odr {given(sums)} @{name}({arguments}) alwaysinline {{",
            *lines,
            str(text).format(**types),
            f"%result.cut = {resized('%result', sums, lanes, width)}",
            f"%result.out = bitcast <{width} x {sums}> %result.cut to {given(sums)}",
            f"ret {given(sums)} %result.out }}",
        ]
    )


def _plain(entry: Instruction, lanes: int) -> str:
    """The stand-in for any instruction: the same words, one term after another."""
    lines, floating = [], is_float(entry.sums)
    for term in range(entry.depth):
        picks = ", ".join(f"i32 {lane * entry.depth + term}" for lane in range(lanes))
        for name, dtype in zip("ab", entry.operands):
            vector, narrow = f"{{{name.upper()}}}", f"<{lanes} x {_element(dtype)}>"
            widen = "fpext" if floating else "zext" if dtype.startswith("u") else "sext"
            lines += [
                f"%{name}{term} = shufflevector {vector} %{name}, {vector} poison,",
                f"<{lanes} x i32> <{picks}>",
                f"%wide.{name}{term} = {widen} {narrow} %{name}{term} to {{S}}",
            ]
        before = f"%sum{term - 1}" if term else "%sum"
        after = "%result" if term == entry.depth - 1 else f"%sum{term}"
        lines.append(f"%product{term} = {'f' * floating}mul {{S}} %wide.a{term}, %wide.b{term}")
        lines.append(f"{after} = {'f' * floating}add {{S}} {before}, %product{term}")
    return "\n".join(lines)


def _element(dtype: str) -> str:
    return _ELEMENTS.get(dtype, f"i{8 * dtype_bytes(dtype)}")
