import time
import zlib

import pytest

import ansor_explorer as ax
from ansor_explorer.search.measurer import Outcome, Race


@pytest.fixture(scope="session")
def tuned(tmp_path_factory):
    """One real search, which many tests look at and none changes."""
    path = tmp_path_factory.mktemp("tuned") / "mm.ansor"
    return ax.tune("matmul:32,48,64", trials=10, seed=0, path=path, progress=False)


@pytest.fixture
def pretend(monkeypatch):
    """Replaces the workers by a measurer that builds nothing, so that long searches are quick."""

    class Pretend:
        trial_s = 0.0  # how long a trial takes
        spans = []  # noqa: RUF012  when each was under way

        def __init__(self, *_):
            pass

        @staticmethod
        def outcome(task, steps):
            return Outcome("ok", Pretend.latency(steps), 0.01)

        @staticmethod
        def latency(steps):
            return 1e-3 * (1 + zlib.crc32(repr(steps).encode()) / 2**30)

        def measure(self, task, programs, best_s, halt, cuts=False):
            for steps in programs:
                if halt():
                    return
                began = time.monotonic()
                time.sleep(self.trial_s)
                self.spans.append((began, time.monotonic(), task))
                yield Pretend.outcome(task, steps)

        def expect(self, task):
            pass

        def resume(self, task, best, steady_s):
            pass

        def race(self, task, programs, seconds, halt, wait_s=0):
            return Race(self.retime(task, programs, seconds, halt))

        def retime(self, task, programs, seconds, halt):
            return [Pretend.outcome(task, steps).latency_s for steps in programs]

        def baselines(self, task, seconds, halt):
            return []

        def roofline(self, halt):
            return None

        def close(self):
            pass

    monkeypatch.setattr("ansor_explorer.measure.local.LocalMeasurer", Pretend)
    return Pretend
