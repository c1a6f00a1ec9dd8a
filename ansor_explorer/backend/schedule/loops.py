"""A program as a TVM schedule.

The steps are not replayed one by one. Ansor tiles a stage and then attaches it, but TVM's
`compute_at` makes the loops of the block anew, which would lose the tiling. So the stages are added
first (`stages`), and then each is given the loops of the final nest, consumers first.
"""

from typing import Any

from msgspec.structs import replace

from ...errors import StepError
from ...ir.bounds import Bounds
from ...ir.graph import Graph
from ...ir.hardware import UNROLLED_VECTORS, Hardware
from ...ir.layout import layout, stored_shape
from ...ir.nest import BINDINGS, Loop, Stage
from ...ir.steps import Rewriting, Steps, replay
from ..definitions.te import to_prim_func
from .obstacles import LooseBounds, moving_loops_around, obstacles
from .script import Code, Script
from .stages import SPARE, Block, add_stages

PRECOMPUTED = "meta_schedule.layout_rewrite_preproc"
"""Marks the blocks that depend on constants alone."""


def scheduled(graph: Graph, steps: Steps, hardware: Hardware) -> Script:
    """No primitive changes the arithmetic, so it starts from the definition as rewritten."""
    bounds = LooseBounds(replay(graph, steps))
    if obstacle := next(obstacles(bounds), None):
        raise StepError(f"A TVM schedule cannot say this program: {obstacle}.")
    rewritten = replay(graph, [step for step in steps if isinstance(step, Rewriting)])
    graph = replace(graph, nodes=tuple(stage.node for stage in rewritten.stages))
    script = Script(to_prim_func(graph))
    scheduler = _Scheduler(
        script, bounds, hardware, add_stages(script, graph, bounds, steps, hardware)
    )
    for action in scheduler.place, scheduler.lay_out, scheduler.mark, scheduler.start_reduction:
        for stage in reversed(bounds.nest.computed):
            action(stage)
    return script


class _Scheduler:
    def __init__(
        self, script: Script, bounds: Bounds, hardware: Hardware, blocks: dict[str, Block]
    ) -> None:
        self.call, self.script = script.call, script
        self.bounds, self.nest, self.hardware, self.blocks = bounds, bounds.nest, hardware, blocks
        self.loops: dict[tuple[str, str], Any] = {}  # by (stage, part), or (stage, fused loop)
        self._bound: set[tuple[str, Loop]] = set()

    def place(self, stage: Stage) -> None:
        """Move a stage to its site, and split and order its loops."""
        name, block = stage.name, self.blocks[stage.name]
        if stage.scope == "shared":  # TVM sizes its buffer for the threads that it finds bound
            self.script.comment(f"The threads that share {name}")
            for owner, loop in self.nest.loops_around(name):
                if loop.annotation in BINDINGS:
                    self._bind(owner, loop)
        self.script.comment(f"The loops of {name}")
        current = self._attach(stage) if stage.site else block.loops(self.script)
        self.loops.update(((name, axis), loop) for axis, loop in current.items())
        order = list(current)

        for tiling in stage.tilings:
            if not tiling.source:
                first = self.loops[name, order[0]] if order else block.handle
                self.loops[name, tiling.pieces[0]] = self.call("add_unit_loop", first, to="unit")
                order.insert(0, tiling.pieces[0])
                continue
            at = min(order.index(part) for part in tiling.source)
            rest = [part for part in order[at:] if part not in tiling.source]
            self._reorder(name, order, [*order[:at], *tiling.source, *rest])
            extents = [self.bounds.extents[name, piece] for piece in tiling.pieces]
            source = self._fused(name, tiling.source)
            pieces = self.call("split", source, factors=extents, to=list(tiling.pieces))
            self.loops.update(((name, piece), loop) for piece, loop in zip(tiling.pieces, pieces))
            order = [*order[:at], *tiling.pieces, *rest]
        self._reorder(name, order, list(stage.parts))

    def lay_out(self, stage: Stage) -> None:
        block, shape = self.blocks[stage.name], stored_shape(self.bounds, stage)
        dimensions = layout(self.bounds, stage, shape)
        if [dimension.axis for dimension in dimensions] == list(filter(None, block.dimensions)):
            return
        # Each new index is (old dimension, divisor, modulus); 0 stands for no modulus.
        digits = [(at, 1, 0) for at, axis in enumerate(block.dimensions) if axis == SPARE] + [
            (block.dimensions.index(axis), stride, extent * (stride * extent < shape[axis]))
            for axis, stride, extent in dimensions
        ]

        def index_map(*old: Any) -> list[Any]:
            quotients = [
                old[at] // divisor if divisor > 1 else old[at] for at, divisor, _ in digits
            ]
            return [q % modulus if modulus else q for q, (*_, modulus) in zip(quotients, digits)]

        old = ", ".join(f"i{at}" for at in range(len(block.dimensions)))
        new = (f"i{at}{f' // {d}' * (d > 1)}{f' % {m}' * (m > 0)}" for at, d, m in digits)
        text = f"lambda {old}: [{', '.join(new)}]"
        self.script.comment(f"The memory order of {stage.name}")
        self.call(
            "transform_layout",
            block.handle,
            ("write", 0),
            Code(index_map, text),
            assume_injective_transform=True,
        )

    def mark(self, stage: Stage) -> None:
        """Fuse and annotate a stage's loops."""
        name = stage.name
        self.script.comment(f"How the loops of {name} run")
        for loop in stage.loops:
            if loop.annotation in BINDINGS:
                self._bind(name, loop)
                continue
            handle = self.loops[name, loop.name] = self._fused(name, loop.parts)
            if loop.annotation == "vectorize" and self.hardware.kind == "cpu":
                self._vectorize(stage, loop)
            elif loop.annotation:
                self.call(loop.annotation, handle)
        if (limit := self.bounds.unroll_limit(stage)) and stage.loops:
            outermost = self.loops[name, stage.loops[0].name]
            self.call("annotate", outermost, "pragma_auto_unroll_max_step", limit)
            self.call("annotate", outermost, "pragma_unroll_explicit", 1)
        if name in self.nest.precomputed:
            self.call("annotate", self.blocks[name].handle, PRECOMPUTED, True)

    def start_reduction(self, stage: Stage) -> None:
        """Set the accumulators to their start once, rather than test for it in the inner loop."""
        # With the guard of an uneven rfactor TVM refuses.
        reduction = [loop for loop in stage.loops if loop.reduce and not stage.overhangs]
        if reduction and not any(loop.annotation.startswith("threadIdx") for loop in reduction):
            self.script.comment(f"Start the reduction of {stage.name} in loops of its own")
            first = self.loops[stage.name, reduction[0].name]
            self.call("decompose_reduction", self.blocks[stage.name].handle, first)

    def _attach(self, stage: Stage) -> dict[str, Any]:
        """Move a stage to its site, and return its loops by axis."""
        block, around = self.blocks[stage.name], self.nest.loops_around(stage.name)
        if any(each.overhangs for each in self.nest.stages):  # merging needs all in one row loop
            around = moving_loops_around(self.bounds, stage)
        if not around:
            return block.loops(self.script)
        parts = [(owner, part) for owner, loop in around for part in loop.parts]
        site = self.loops[parts[-1]]
        if not stage.overhangs:
            self.call("compute_at", block.handle, site, preserve_unit_loops=True, index=-2)
            return block.loops(self.script, attached=True)
        # `compute_at` would drop the guard on the last step; merging the row loops keeps it.
        self.call("merge", list(block.loops(self.script).values())[len(parts) - 1], site)
        merged = block.loops(self.script)
        self.loops.update(zip(parts, merged.values()))
        rows, first = block.root_loops[: len(parts)], merged[block.root_loops[len(parts)]]
        return merged | {axis: self.call("add_unit_loop", first, to=axis) for axis in rows}

    def _bind(self, stage: str, loop: Loop) -> None:
        """Fuse a loop and give it to the GPU's blocks or threads, unless that has been done."""
        if (stage, loop) not in self._bound:
            self._bound.add((stage, loop))
            handle = self._fused(stage, loop.parts)
            self.loops[stage, loop.name] = self.loops[stage, loop.parts[-1]] = handle
            self.call("bind", handle, loop.annotation.replace("vthread", "vthread.x"))

    def _vectorize(self, stage: Stage, loop: Loop) -> None:
        """LLVM handles one odd or overlong vector badly, and a row of the hardware's own well."""
        handle, extent = self.loops[stage.name, loop.name], self.bounds.extent(stage.name, loop)
        lanes = self.hardware.lanes(stage.node.dtype)
        if extent > lanes:
            outer, handle = self.call("split", handle, [None, lanes], to=["vectors", "lanes"])
            self.loops[stage.name, loop.name] = outer
            if extent <= UNROLLED_VECTORS * lanes:
                self.call("unroll", outer)
        self.call("vectorize", handle)

    def _fused(self, stage: str, parts: tuple[str, ...]) -> Any:
        loops = [self.loops[stage, part] for part in parts]
        return loops[0] if len(loops) == 1 else self.call("fuse", *loops, to="_".join(parts))

    def _reorder(self, stage: str, old: list[str], new: list[str]) -> None:
        if old != new:
            self.call("reorder", *(self.loops[stage, part] for part in new))
