"""What a view is given: a run's state, and whatever its front end can do with the run."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from ..errors import Error
from ..ir.hardware import Hardware
from ..journal.events import TreeNode, TrialMeasured
from ..journal.state import RunState, Track
from ..measure.profile import Profile
from ..search.history import restore_sketches
from ..search.policy import restored
from ..space.space import Space

T = TypeVar("T")

COLOURS = (
    "#3b8fd9", "#e8930c", "#12a57a", "#cc6fb0", "#d9542b",
    "#7d6fe0", "#5cc3e8", "#a6a61c", "#9c6b4a", "#8a8f98",
)  # fmt: skip
"""One for each sketch. The first five follow Okabe and Ito's palette for colour-blind readers."""


@dataclass(eq=False)
class Scene:
    """The screen's "task" is a track, and its sketches are numbered within that track."""

    state: RunState
    path: Path | None = None
    root: Path | None = None  # no file outside this folder is opened, if it is given
    driver: Any = None  # of a search in this process
    actions: tuple[str, ...] = ()  # what the front end can do without a driver
    with_tvm: Callable[..., Any] = operator.call  # calls a function that imports TVM
    searched: bool = True  # False for sketches that were only derived
    rivals: list[dict[str, Any]] = field(default_factory=list)  # other runs to draw over this one
    measure_peaks: Callable[[Track], None] | None = None  # where code may be run
    profile: Callable[[int], Profile] | None = None  # likewise, of a trial
    _memory: dict[Any, Any] = field(default_factory=dict, init=False)

    @property
    def id(self) -> str:
        """Changes when what the screen holds no longer counts: a new file, or a new tree."""
        return f"{self.state.id}-{sum(len(track.trees[1:]) for track in self.tracks)}"

    @property
    def tracks(self) -> list[Track]:
        return list(self.state.tracks.values())

    @property
    def timed(self) -> bool:
        """Whether events have times. Where they have none, trial numbers are used."""
        return self.state.elapsed_s > 0 or self.state.is_live

    @property
    def elapsed_s(self) -> float:
        """The search's own clock where there is one, since that also runs between events."""
        if self.driver and self.state.state == "running":
            return self.driver.budget.elapsed_s
        return self.state.elapsed_s

    def track(self, task: int) -> Track:
        if not 0 <= task < len(self.state.tracks):
            raise Error(f"This run has no task number {task}.")
        return self.tracks[task]

    def trial(self, number: int) -> TrialMeasured:
        if not 0 <= number < len(self.state.trials):
            raise Error(f"This run has no trial {number}.")
        return self.state.trials[number]

    def hardware(self, trial: TrialMeasured) -> Hardware | None:
        search = self.state.search_of(trial)
        return search.hardware if search else None

    def sketch_names(self, track: Track) -> dict[str, int]:
        """The number of each sketch: first the tree's leaves, then any others that trials name."""
        names = self.remember(("sketches", track, id(track.tree)), dict[str, int])
        if not names:
            leaves = [node.sketch for node in track.tree if node.sketch]
            names.update({name: number for number, name in enumerate(dict.fromkeys(leaves))})
        return names

    def sketch_name(self, track: Track, trial: TrialMeasured) -> str:
        """A resumed search may derive another tree. The sketches of earlier ones get a prime."""
        later = sum(first > trial.trial for first, _ in track.trees[1:])
        return (trial.sketch or "–") + "′" * later

    def space(self, track: Track, tree: tuple[TreeNode, ...]) -> Space:
        from ..search.parts import space_of

        search = self.state.search_on(track.target)
        if search is None:
            raise Error("The file does not say which machine its programs are for.")
        graph, policy = self.state.graph_of(track.task), restored(search.policy)
        return self.remember(
            ("space", track, id(tree)),
            lambda: restore_sketches(space_of(graph, search.hardware, policy), tree),
        )

    def remember(self, key: object, make: Callable[[], T]) -> T:
        if key not in self._memory:
            self._memory.setdefault(key, make())
        return self._memory[key]


def colour(sketch: int) -> str:
    return COLOURS[sketch % len(COLOURS)]
