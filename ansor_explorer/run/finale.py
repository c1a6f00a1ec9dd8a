"""The end of a search for networks: each is compiled, checked and raced, within the budget."""

from collections.abc import Callable

from ..errors import explain
from ..journal.state import RunState
from ..measure.rivals import race_s
from ..networks.model import Network
from ..search.budget import Budget
from ..views.units import counted
from .driver import Emit
from .setting import Setting

_LARGEST_SHARE = 0.3  # of the budget
_ASSEMBLY = 1.5  # a network's build, with the packing of its weights, against its programs' builds
_LATER = "run.compile() builds, checks and races it."


class Finale:
    def __init__(self, state: RunState, setting: Setting, budget: Budget) -> None:
        self._state, self._setting, self._budget = state, setting, budget
        self._trials, self._cost_s = -1, 0.0

    def kept_s(self) -> float:
        """What the search leaves of its budget. If compiling needs too much, only rivals run."""
        rivals_s = len(self._setting.networks) * race_s(0, 1)
        most_s = _LARGEST_SHARE * (self._budget.seconds or 0)
        return self._needed_s() if self._needed_s() <= most_s else min(rivals_s, most_s)

    def __call__(self, emit: Emit, halt: Callable[[], bool]) -> None:
        from .network import WholeNetwork

        budget = self._budget
        left_s = budget.seconds_left + self.kept_s()
        for network in self._setting.networks:
            whole = WholeNetwork(network, self._state, self._setting, emit)
            if halt() or not whole.runs_here:
                return
            if whole.unreached:
                tasks = counted(len(whole.unreached), "task")
                whole.note_without_kernel(f"The search has no program for {tasks}. {_LATER}")
            elif network.tasks and left_s < self._needed_s() / 2:
                whole.note_without_kernel(f"The budget was too short to compile it. {_LATER}")
            else:
                try:
                    whole.kernel(halt)
                except Exception as error:  # the trials stand, and `compile` raises it again
                    whole.note_without_kernel(explain(error))

    def _needed_s(self) -> float:
        if self._trials != len(self._state.trials):  # the search asks far more often than that
            self._trials = len(self._state.trials)
            self._cost_s = sum(map(self._network_s, self._setting.networks))
        return self._cost_s

    def _network_s(self, network: Network) -> float:
        """Its programs are built again, one after another, and then it runs a few dozen times."""
        state, build_s, latency_s = self._state, 0.0, 0.0
        for name, each in self._setting.definitions.items():
            track = state.tracks.get((name, state.searches[-1].target))
            if network in each.networks and track and track.best:
                build_s += state.trials[track.best.trial].build_s or 0
                latency_s += each.weight * track.best.latency_s
        return (
            _ASSEMBLY * build_s
            + race_s(latency_s, 2 + bool(self._setting.baseline))
            + 3 * latency_s
        )
