"""Sampling a kernel's program counters, in a worker. The kernel itself has no marker or timer.

Its object code is linked with a signal handler. A timer interrupts all threads at the same ticks,
and the line table says which statement each was in.
"""

import ctypes
import os
import platform
import re
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tvm

from ..backend.lowering.build import build
from ..backend.lowering.statements import Origin
from ..backend.targets.target import Machine
from ..backend.tracing import traced, with_line_table
from ..errors import Error
from ..ir.graph import Graph
from ..ir.steps import Steps
from .profile import Samples
from .timing import Sampler, repeat, typical

_PERIOD_NS = 499_979  # a prime, so that no kernel keeps in step with it
_ROOM, _ENOUGH, _FEWEST = 1 << 16, 900, 100  # ticks
_ROUNDS, _ROUND_S = 12, 0.15

# Row 0 holds the ticks so far and the room. Each later row holds a program counter, and the top of
# the stack: in a function such as memcpy, that is the place in the kernel that called it.
_HANDLER = r"""
#define _GNU_SOURCE
#include <signal.h>
#include <time.h>
#include <ucontext.h>
#ifndef sigev_notify_thread_id
#define sigev_notify_thread_id _sigev_un._tid
#endif

static void note(int signal, siginfo_t *info, void *context) {
  long (*rows)[2] = info->si_value.sival_ptr;
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  long tick = rows[0][0] += 1 + info->si_overrun;
  if (tick >= rows[0][1]) return;
  rows[tick][0] = registers[REG_RIP];
  rows[tick][1] = *(long *)registers[REG_RSP];
}

int watch(long thread, void *rows, long start, long period, timer_t *timer) {
  struct sigaction action = {.sa_sigaction = note, .sa_flags = SA_SIGINFO | SA_RESTART};
  struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGPROF};
  struct itimerspec times = {{0, period}, {start / 1000000000, start % 1000000000}};
  event.sigev_value.sival_ptr = rows;
  event.sigev_notify_thread_id = thread;
  return sigaction(SIGPROF, &action, 0) || timer_create(CLOCK_MONOTONIC, &event, timer) ||
         timer_settime(*timer, TIMER_ABSTIME, &times, 0);
}

void unwatch(timer_t *timer) { timer_delete(*timer); }
"""


class Sampled:
    """A program's kernel, as `built`, in a library that can tell where its threads are."""

    def __init__(self, graph: Graph, steps: Steps, machine: Machine) -> None:
        if (sys.platform, platform.machine()) != ("linux", "x86_64"):
            raise Error("Sampling needs Linux on x86-64.")
        if not (shutil.which("cc") and shutil.which("readelf")):
            raise Error("Sampling needs a C compiler (cc) and binutils.")
        self._missed = 0  # ticks
        lowered, self._origins = traced(graph, steps, machine)
        built = build(graph, lowered, machine)
        with TemporaryDirectory() as folder:
            code, library = Path(folder, "kernel.o"), Path(folder, "kernel.so")
            with_line_table(built.module).write_to_file(str(code))
            _run("cc", "-shared", "-fPIC", code, "-xc", "-", "-o", library, "-lrt", given=_HANDLER)
            table = _run("readelf", "--wide", "--debug-dump=decodedline", library)
            symbols = _run("readelf", "--wide", "--dyn-syms", library)
            self.built = replace(built, module=tvm.runtime.load_module(str(library)))
            self._library = ctypes.CDLL(str(library))
        [offset] = re.findall(r": ([0-9a-f]+) .* watch$", symbols, re.M)
        base = (ctypes.cast(self._library.watch, ctypes.c_void_p).value or 0) - int(offset, 16)

        # "-" ends a stretch of code. An instruction at line 0 goes with the one before it.
        rows = re.findall(r"^\S+ +([1-9]\d*|-) +(0x[0-9a-f]+)", table, re.M)
        numbers = {0: 0} | {base + int(at, 16): 0 if n == "-" else int(n) for n, at in rows}
        self._starts = np.array(sorted(numbers))
        self._numbers = np.array([n * (n in self._origins) for _, n in sorted(numbers.items())])

    def samples(self, ours: Sampler, plain: Sampler) -> Samples:
        """`ours` launches `built`, and `plain` the kernel as a search has it."""
        first_s, found, watched, alone = ours(1), list[np.ndarray](), [], []
        while len(found) < _ROUNDS and sum(each.shape[1] for each in found) < _ENOUGH:
            alone += repeat(plain, _ROUND_S / 3, first_s)
            with self._watching(found.append):
                watched += repeat(ours, _ROUND_S, first_s)
        statements = np.concatenate(found, axis=1)
        if (ticks := statements.shape[1]) < _FEWEST:
            raise Error("The machine is too busy for sampling.")
        working, shares = (statements > 0).sum(axis=0), defaultdict[Origin, float](float)
        weights = np.broadcast_to(1 / np.maximum(working, 1) / ticks, statements.shape)
        for number, share in enumerate(np.bincount(statements.ravel(), weights.ravel())):
            if number and share:
                shares[self._origins[number]] += float(share)
        slowdown, disturbed = typical(watched) / typical(alone), self._missed > ticks / 10
        return Samples(dict(shares), float(working.mean()), ticks, slowdown, disturbed)

    @contextmanager
    def _watching(self, report: Callable[[np.ndarray], None]) -> Iterator[None]:
        """Reports each thread's statement, or 0, at the ticks at which all of them had a core."""
        threads = [*map(int, os.listdir("/proc/self/task"))]
        self._rows = rows = np.zeros((len(threads), _ROOM, 2), np.int64)  # a signal may come late
        rows[:, 0, 1], start, timers = _ROOM, time.monotonic_ns() + _PERIOD_NS, []
        try:
            for thread, own in zip(threads, rows):
                timer = ctypes.pointer(ctypes.c_void_p())
                numbers = map(ctypes.c_long, (thread, own.ctypes.data, start, _PERIOD_NS))
                if self._library.watch(*numbers, timer):
                    raise Error("The system gives no timer for sampling.")
                timers.append(timer)
            yield
        finally:
            for timer in timers:
                self._library.unwatch(timer)
        places = rows[:, 1:][:, rows[:, 1:, 0].all(axis=0)]
        self._missed += min(int(rows[:, 0, 0].max()), _ROOM) - places.shape[1]
        found = self._numbers[np.searchsorted(self._starts, np.maximum(places, 0), "right") - 1]
        report(np.where(found[..., 0], found[..., 0], found[..., 1]))


def _run(*command: str | Path, given: str = "") -> str:
    done = subprocess.run(command, input=given, capture_output=True, text=True, check=False)
    if done.returncode:
        raise Error(f"For sampling, {command[0]} failed: {done.stderr.strip()}")
    return done.stdout
