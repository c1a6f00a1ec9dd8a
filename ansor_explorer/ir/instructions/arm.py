"""The instructions of ARM processors."""

from itertools import product

from .entry import WORD, Instruction, Tile, TileCode

_VECTOR = "<4 x i32>"
_TYPES = "v4i32.v16i8"


def _two_by_two(tile: Tile) -> TileCode:
    """A register holds 2×2 sums, or two words each of two rows of `a` or two lanes of `b`."""
    pairs = [*product(range(0, tile.rows, 2), range(0, tile.lanes, 2))]
    begin, step, end = (list[str]() for _ in range(3))
    for i in range(0, tile.rows, 2):
        step += _square(f"a{i}", "a", "a.pitch", (i, min(i + 1, tile.rows - 1)), 0, "0 1 2 3")
        step.append(f"%a{i}.bytes = bitcast {_VECTOR} %a{i} to <16 x i8>")
    for j in range(0, tile.lanes, 2):
        step += _square(f"b{j}", "b", "b.pitch", (0, 1), j, "0 2 1 3")
        step.append(f"%b{j}.bytes = bitcast {_VECTOR} %b{j} to <16 x i8>")
    for n, (i, j) in enumerate(pairs):
        held, rows = f"%h{n} = getelementptr {_VECTOR}, ptr %held, i64 {n}", (i, i + 1)
        kept = f"%old{n} = load {_VECTOR}, ptr %h{n}, align 4"
        begin += _square(f"c{n}", "sums", "pitch", (i, min(i + 1, tile.rows - 1)), j, "0 1 2 3")
        begin += [held, f"store {_VECTOR} %c{n}, ptr %h{n}, align 4"]
        step += [
            held,
            kept,
            f"%new{n} = call {_VECTOR} @llvm.aarch64.neon.smmla.{_TYPES}({_VECTOR} %old{n},",
            f"<16 x i8> %a{i}.bytes, <16 x i8> %b{j}.bytes)",
            f"store {_VECTOR} %new{n}, ptr %h{n}, align 4",
        ]
        end += [held, kept]
        for half, row in enumerate(rows[: tile.rows - i]):
            name, picks = f"c{n}.{half}", f"<2 x i32> <i32 {2 * half}, i32 {2 * half + 1}>"
            end += _place(name, "sums", "pitch", row, j)
            end.append(f"%{name} = shufflevector {_VECTOR} %old{n}, {_VECTOR} poison, {picks}")
            end.append(f"store <2 x i32> %{name}, ptr %{name}.at, align 4")
    return TileCode(*map("\n".join, (begin, step, end)))  # type: ignore[arg-type]


def _square(
    name: str, pointer: str, pitch: str, rows: tuple[int, int], column: int, order: str
) -> list[str]:
    """Two neighbouring words from each of two rows."""
    lines = []
    for half, row in enumerate(rows):
        lines += _place(f"{name}.{half}", pointer, pitch, row, column)
        lines.append(f"%{name}.{half} = load <2 x i32>, ptr %{name}.{half}.at, align 1")
    halves = f"<2 x i32> %{name}.0, <2 x i32> %{name}.1"
    picks = ", ".join(f"i32 {pick}" for pick in order.split())
    return [*lines, f"%{name} = shufflevector {halves}, {_VECTOR} <{picks}>"]


def _place(name: str, pointer: str, pitch: str, row: int, column: int) -> list[str]:
    return [
        f"%{name}.down = mul i64 %{pitch}, {row}",
        f"%{name}.offset = add i64 %{name}.down, {WORD * column}",
        f"%{name}.at = getelementptr i8, ptr %{pointer}, i64 %{name}.offset",
    ]


_SDOT = f"%result = call {{S}} @llvm.aarch64.neon.sdot.{_TYPES}({{S}} %sum, {{A}} %a, {{B}} %b)"

ENTRIES = (
    Instruction("sdot", ("int8", "int8"), ("dotprod",), _SDOT),
    Instruction(
        "smmla", ("int8", "int8"), ("i8mm",), _two_by_two, 0.5, Tile(2, 2, 2), Tile(8, 12, 2)
    ),
)
