"""The whole network of a run: compiled from the best programs, checked, raced and exported."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ..backend.runtime.exporting import export_labelled
from ..backend.targets.processor import usable_cores
from ..backend.targets.target import packing_machine
from ..errors import Error
from ..ir.steps import Steps
from ..journal.events import NetworkMeasured, Rival, Untuned
from ..journal.state import RunState
from ..measure.lock import machine_lock, patience
from ..measure.rivals import Call, race
from ..measure.timing import Turn
from ..networks.assembly import assemble
from ..networks.direct import Direct
from ..networks.kernel import NetworkKernel, executable_of, network_kernel
from ..networks.libraries import network_label
from ..networks.model import Network
from ..search.guesses import first_guesses
from ..views.networks import reloading_s
from ..workloads.tasks import Definition
from .driver import Emit
from .fitting import Timed, checked_programs
from .setting import Setting

_GUESSES = 2
_OURS = ""  # its name in the race

Assembled = tuple[dict[str, Steps], Any]  # each task's program, and the executable


class WholeNetwork:
    """The network with the best programs of this moment. It is built and raced once for them."""

    def __init__(self, network: Network, state: RunState, setting: Setting, note: Emit) -> None:
        self._network, self._state, self._setting, self._note = network, state, setting, note
        names = {task.graph: name for name, task in state.tasks.items()}
        self._definitions = definitions = network._definitions()
        if missing := [each.name for each in definitions if each.graph not in names]:
            raise Error(f"This run is of another network: it has no task {missing[0]}.")
        if not state.searches:
            raise Error("The search has not started yet. run.wait() waits for it.")
        search = state.searches[-1]
        self.machine, self._target = setting.here(search, search.target), search.target

        self._timed: dict[str, Timed] = {}
        for each in definitions:
            track = state.tracks.get((names[each.graph], search.target))
            if best := track and track.best:
                state.nest_of(state.trials[best.trial])  # steps from a file are checked there
                self._timed[each.name] = state.steps_of(state.trials[best.trial]), best.latency_s
        self._searched = {name: steps for name, (steps, _) in self._timed.items()}
        self.unreached = [each for each in definitions if each.name not in self._timed]

    @property
    def runs_here(self) -> bool:
        return packing_machine(self.machine) is self.machine

    def export(self, path: Path) -> None:
        """Code for another processor cannot be run here, so only its tasks have been checked."""
        programs, executable = self.raced() if self.runs_here else self._assembled()
        if isinstance(executable, Direct):
            executable = assemble(self._network._parts, programs, self.machine)
        label = network_label(self._network._parts, self.machine)
        export_labelled(executable, label, path, self._setting.measure.compiler)

    def kernel(self, halt: Callable[[], bool] = bool) -> NetworkKernel:
        programs, executable = self.raced(halt)
        return network_kernel(self._network._parts, programs, self.machine, executable)

    def note_without_kernel(self, problem: str) -> None:
        """Its rivals are timed alone."""
        with machine_lock(patience(5)):
            calls, failed = self._rivals()
            timed = race(calls)
        untuned = tuple(Untuned(name=name) for name in self._network.untuned)
        self._record(timed, failed, untuned=untuned, problem=problem)

    def _assembled(self) -> Assembled:
        def guesses(task: Definition) -> list[Steps]:
            return first_guesses(task.graph, self.machine.hardware, _GUESSES)

        self._timed |= checked_programs(self.unreached, guesses, self._setting, self.machine)
        programs = {name: steps for name, (steps, _) in self._timed.items()}
        try:
            parts, shown = self._network._parts, self._setting.progress
            return programs, executable_of(parts, programs, self.machine, shown)
        except (RuntimeError, TypeError, ValueError) as error:
            untuned = ", ".join(self._network.untuned) or "none"
            raise Error(
                f"TVM cannot build the network, whose untuned operators are: {untuned}. {error}"
            ) from error

    def raced(self, halt: Callable[[], bool] = bool) -> Assembled:
        """One that has passed its check."""
        searched, assembled = self._setting.executables.get(self._network, (None, None))
        if searched == self._searched:
            return assembled
        parts, assembled = self._network._parts, self._assembled()
        kernel = NetworkKernel(parts, assembled[1], self.machine)
        with machine_lock(patience(5)):
            error = kernel._check()
            calls, failed = self._rivals()
            ours = partial(kernel, *parts.example.inputs.values())
            timed = kernel._device.run(race, {_OURS: ours, **calls}, halt)
            shares = kernel._untuned_shares() if self._network.untuned else {}
        latency_s = timed[_OURS].seconds
        self._record(
            timed,
            failed,
            untuned_s=latency_s * sum(shares.values()),
            latency_s=latency_s,
            output_error=error,
            untuned=tuple(Untuned(name=name, share=share) for name, share in shares.items()),
        )
        self._setting.executables = {self._network: (self._searched, assembled)}
        return assembled

    def _rivals(self) -> tuple[dict[str, Call], list[Rival]]:
        """The calls that work, and the others with their errors."""
        parts, hardware, calls, failed = self._network._parts, self.machine.hardware, {}, []
        on_gpu = hardware.kind == "gpu"
        for library in filter(None, [parts.framework, self._setting.baseline]):
            name = library.name + " on the CPU" * (on_gpu and library.runs_on_cpu)
            inputs = [array.copy() for array in parts.example.inputs.values()]
            try:
                call = library.prepare(inputs, usable_cores() if on_gpu else hardware.cores)
                call()
                calls[name] = call
            except Exception as error:
                failed.append(Rival(name=name, error=f"{error}" or repr(error)))
        return calls, failed

    def _record(
        self, timed: dict[str, Turn], failed: list[Rival], untuned_s: float = 0.0, **fields: Any
    ) -> None:
        rivals = [Rival(name=n, latency_s=turn.seconds) for n, turn in timed.items() if n != _OURS]
        estimate_s = None
        if (
            len(self._timed) == len(tasks := self._definitions) > 0
            and not self._network._parts.sizes
        ):
            calls = [(each.graph, each.weight, self._timed[each.name][1]) for each in tasks]
            estimate_s = sum(count * seconds for _, count, seconds in calls)
            estimate_s += reloading_s(self._state, self._target, calls) + untuned_s
        self._note(
            NetworkMeasured(
                target=self._target,
                network=self._network._title,
                checked_against=self._network._parts.example.source,
                estimate_s=estimate_s,
                rivals=(*rivals, *failed),
                disturbed=any(turn.disturbed for turn in timed.values()),
                **fields,
            )
        )
