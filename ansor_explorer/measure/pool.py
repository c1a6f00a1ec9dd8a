"""Worker processes, as their parent sees them. Importing this is quick, so they can start early."""

import atexit
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import Any

import cloudpickle

from ..errors import Error

_POLL_S = 0.05
_SPIN_COUNT = 3000  # TVM's idle threads spin for 300,000 iterations, into the next worker's timing


class Halted(Exception):
    """The search no longer wants the result."""


class JobFailed(Exception):
    """A job raised, or its worker died."""

    def __init__(self, reason: str, died: bool = False, timed_out: bool = False) -> None:
        super().__init__(reason)
        self.died, self.timed_out = died, timed_out


class Server:
    """The process that `server.py` runs. One is shared by all the searches of this process."""

    def __init__(self) -> None:
        if not hasattr(os, "fork"):
            raise Error("Measuring needs Linux or macOS. On Windows, use WSL.")
        self.folder, self.owner = Path(tempfile.mkdtemp(prefix="ansor-workers-")), os.getpid()
        self._control, theirs = Pipe()
        self._lock = threading.Lock()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._ready = False
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path))),
            "TVM_THREAD_POOL_SPIN_COUNT": str(_SPIN_COUNT),
        }
        arguments = map(str, (theirs.fileno(), self.folder, self.owner))
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.server", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                env=environment,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    @property
    def alive(self) -> bool:
        return self.owner == os.getpid() and self._process.poll() is None

    @property
    def ready(self) -> bool:
        """Whether a worker would start at once."""
        return self._ready or self._control.poll()

    def fork(self, theirs: Connection, halt: Callable[[], bool]) -> int:
        while not (self._ready or self._control.poll(_POLL_S)):
            if halt():
                raise Halted
        with self._lock, suppress(EOFError, OSError):
            self._ready = self._ready or self._control.recv()
        if (pid := self._ask(theirs)) is None:
            self._log.seek(0)
            raise Error(f"No worker could be started.\n{self._log.read().decode(errors='replace')}")
        return pid

    def end(self, pid: int) -> int | None:
        """Kill a worker if it still runs, and return its exit code."""
        return self._ask(pid)

    def stop(self) -> None:
        if self.owner != os.getpid():
            return
        if self._process.returncode is None:  # not yet reaped, so the id is still its own
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._control.close()
        self._log.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _ask(self, request: int | Connection) -> int | None:
        with self._lock:
            try:
                self._control.send(request if isinstance(request, int) else None)
                if isinstance(request, Connection):
                    send_handle(self._control, request.fileno(), self._process.pid)
                return self._control.recv()
            except (EOFError, OSError):
                return None
            except BaseException:  # an interrupt: the answer would be taken for the next request's
                self.stop()
                raise


_server: Server | None = None
_starting = threading.Lock()


def warm_up() -> Server:
    """Start the server if it is not running, and return at once."""
    global _server
    with _starting:
        if _server is None or not _server.alive:
            if _server:
                _server.stop()
            _server = Server()
            atexit.register(_server.stop)
        return _server


class Worker:
    """A process with a `jobs.Bench`, made from the arguments in `setup`: one job at a time."""

    def __init__(self, setup: tuple[Any, ...], halt: Callable[[], bool]) -> None:
        self._server = warm_up()
        self._connection, theirs = Pipe()
        with theirs:
            self._pid = self._server.fork(theirs, halt)
        self.alive, self.jobs = True, 0
        self._connection.send(list(map(str, sys.path)))
        self._connection.send_bytes(cloudpickle.dumps(setup))

    def fileno(self) -> int:
        return self._connection.fileno()

    def start(self, job: str, *args: Any) -> None:
        message = cloudpickle.dumps((job, args))
        self.jobs += 1
        with suppress(OSError):  # `result` reports a death
            self._connection.send_bytes(message)

    def result(self, halt: Callable[[], bool]) -> Any:
        finished([self], halt)
        try:
            value, error = self._connection.recv()
        except (EOFError, OSError):
            raise self._death() from None
        if error is not None:
            raise JobFailed(error)
        return value

    def do(self, halt: Callable[[], bool], job: str, *args: Any) -> Any:
        self.start(job, *args)
        return self.result(halt)

    def end(self) -> int | None:
        if not self.alive:
            return None
        self.alive = False
        code = self._server.end(self._pid) if self._server.alive else None
        self._connection.close()
        self._log_path.unlink(missing_ok=True)
        return code

    @property
    def _log_path(self) -> Path:
        return self._server.folder / f"{self._pid}.log"

    def _death(self) -> JobFailed:
        printed = ""
        with suppress(OSError):
            printed = self._log_path.read_text(errors="replace").strip()
        code = self.end()
        if code is None or code >= 0:
            how = "ended" if code is None else f"exited with code {code}"
        else:
            how = f"was killed by {signal.Signals(-code).name} ({signal.strsignal(-code)})"
            how += ", as happens when memory runs out" if code == -signal.SIGKILL else ""
        reason = f"The worker {how}." + (f" It printed:\n{printed}" if printed else "")
        return JobFailed(reason, died=True, timed_out=code == -signal.SIGALRM)


def finished(workers: Sequence[Worker], halt: Callable[[], bool]) -> list[Worker]:
    """Wait until some of these workers have an answer, or have died."""
    while not (ready := wait(workers, _POLL_S)):  # type: ignore[arg-type]
        if halt():
            raise Halted
    return ready  # type: ignore[return-value]
