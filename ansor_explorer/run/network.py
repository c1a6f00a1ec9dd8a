"""The whole network of a run: compiled from the best programs, checked, timed and exported."""

from contextlib import closing
from pathlib import Path
from time import perf_counter

from ..backend.runtime.exporting import write_library
from ..backend.targets.target import packing_machine
from ..errors import Error
from ..ir.steps import Steps
from ..journal.events import NetworkMeasured
from ..journal.state import RunState
from ..measure.lock import machine_lock, patience
from ..measure.timing import repeat, typical
from ..networks.assembly import assemble
from ..networks.kernel import NetworkKernel
from ..networks.model import Network
from ..search.guesses import first_guesses
from ..workloads.tasks import Definition
from .driver import Emit
from .setting import Setting

_TIMING_S = 0.5
_GUESSES = 2

Timed = tuple[Steps, float]


class AssembledNetwork:
    def __init__(self, network: Network, state: RunState, setting: Setting, note: Emit) -> None:
        self._network, self._setting, self._note = network, setting, note
        names = {task.graph: name for name, task in state.tasks.items()}
        definitions = network._definitions()
        if missing := [each.name for each in definitions if each.graph not in names]:
            raise Error(f"This run is of another network: it has no task {missing[0]}.")
        if not state.searches:
            raise Error("The search has not started yet. run.wait() waits for it.")
        search = state.searches[-1]
        self.machine, self._target = setting.here(search, search.target), search.target

        timed: dict[str, Timed] = {}
        for each in definitions:
            track = state.tracks.get((names[each.graph], search.target))
            if best := track and track.best:
                state.nest_of(state.trials[best.trial])  # steps from a file are checked there
                timed[each.name] = state.steps_of(state.trials[best.trial]), best.latency_s
        timed |= self._constructed([each for each in definitions if each.name not in timed])
        self._estimate_s = sum(timed[each.name][1] * each.weight for each in definitions)
        programs = {name: steps for name, (steps, _) in timed.items()}
        self.executable = assemble(network._parts, programs, self.machine)

    def export(self, path: Path) -> None:
        """Code for another processor cannot be run here, so only its tasks have been checked."""
        if packing_machine(self.machine) is self.machine:
            self.checked()
        write_library(self.executable, self.machine, path, self._setting.measure.compiler)

    def checked(self) -> NetworkKernel:
        kernel = NetworkKernel(self._network._parts, self.executable, self.machine)
        inputs = self._network._parts.example.inputs.values()

        def sample(number: int) -> float:
            start = perf_counter()
            for _ in range(number):
                kernel(*inputs)
            return (perf_counter() - start) / number

        with machine_lock(patience(5)):
            error = kernel._check()
            latency_s = typical(repeat(sample, _TIMING_S, sample(1)))
        self._note(
            NetworkMeasured(
                target=self._target,
                latency_s=latency_s,
                estimate_s=self._estimate_s,
                output_error=error,
            )
        )
        return kernel

    def _constructed(self, definitions: list[Definition]) -> dict[str, Timed]:
        """For tasks that the search did not reach. A worker checks each before it runs here."""
        found: dict[str, Timed] = {}
        if not definitions:
            return found

        def passing(task: str, programs: list[Steps]) -> list[Timed]:
            outcomes = list(measurer.measure(task, programs, None, bool))
            return [(steps, o.latency_s) for steps, o in zip(programs, outcomes) if o.latency_s]

        with closing(self._setting.measurer(definitions, self.machine)) as measurer:
            for each in definitions:
                guesses = first_guesses(each.graph, self.machine.hardware, _GUESSES)
                with machine_lock():
                    good = passing(each.name, guesses) or passing(each.name, [()])
                if not good:
                    raise Error(f"No program of {each.name} works, not even the untuned one.")
                found[each.name] = min(good, key=lambda timed: timed[1])
        return found
