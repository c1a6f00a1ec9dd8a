"""The leaves of a sketch tree, as users hold them."""

import random
from collections.abc import Callable, Sequence
from html import escape
from typing import Any, overload

from ..errors import Error
from ..ir import printing
from ..ir.steps import Steps
from ..space import sketch as space_sketch
from ..views.scene import Scene
from .options import whole_number
from .program import Program
from .setting import Setting


class Sketch:
    """A loop structure whose tile sizes and annotations are still to be decided."""

    def __init__(self, task: str, sketch: space_sketch.Sketch, scene: Scene, setting: Setting):
        self.task, self.name = task, sketch.name
        self._sketch, self._scene, self._setting = sketch, scene, setting

    @property
    def steps(self) -> Steps:
        """The steps that the rules took, with blanks for the sizes."""
        return self._sketch.steps

    def sample(self, n: int = 1, seed: int | None = None) -> list[Program]:
        """`n` valid programs, with their blanks filled in at random."""
        n = whole_number("n", n, least=0)
        chance = random.Random(None if seed is None else whole_number("seed", seed, least=0))
        candidates = self._sketch.sample(n, chance) if n else []
        return [Program(self.task, self._setting, candidate=each) for each in candidates]

    def __str__(self) -> str:
        return printing.text(self._sketch.nest)

    def __repr__(self) -> str:
        return f"<Sketch {self.name} of {self.task}>"

    def _repr_mimebundle_(self, **_: object) -> Any:
        from ..views.picture import derivation_html
        from ..views.questions.derivation import derivation
        from ..views.questions.tree import drawn

        task = [track.task for track in self._scene.tracks].index(self.task)
        node = [node.sketch for node, _ in drawn(self._scene.track(task))].index(self.name)
        title = f"<p><b>{self.name}</b> of {escape(self.task)}</p>"
        reasons = derivation_html(derivation(self._scene, task, node))
        return {"text/html": title + reasons, "text/plain": str(self)}


class Sketches(Sequence[Sketch]):
    """A workload's sketches, by position or by name. In a notebook it displays as their tree."""

    def __init__(self, sketches: Sequence[Sketch], scene: Scene, widget: Callable) -> None:
        self._sketches, self._scene, self._widget = list(sketches), scene, widget

    @overload
    def __getitem__(self, key: int | str) -> Sketch: ...
    @overload
    def __getitem__(self, key: slice) -> list[Sketch]: ...
    def __getitem__(self, key: int | str | slice) -> Sketch | list[Sketch]:
        if not isinstance(key, str):
            return self._sketches[key]
        named = [sketch for sketch in self._sketches if sketch.name == key]
        if len(named) != 1:
            raise Error(f"{len(named)} of these sketches are named {key!r}: {self!r}")
        return named[0]

    def __len__(self) -> int:
        return len(self._sketches)

    def __repr__(self) -> str:
        return repr(self._sketches)

    def _repr_mimebundle_(self, **_: object) -> Any:
        from ..views.picture import tree_text

        scene = self._scene
        data, metadata = self._widget(scene=scene)._repr_mimebundle_() or ({}, {})
        text = "\n\n".join(tree_text(scene, task) for task in range(len(scene.tracks)))
        return data | {"text/html": f"<pre>{escape(text)}</pre>", "text/plain": text}, metadata
