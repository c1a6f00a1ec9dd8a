"""The process that workers are forked from. With TVM imported here, a worker starts at once.

It never runs a kernel, so it has no threads that a fork would lose. It leads a session of its own,
which keeps the user's Ctrl-C away, and ends that whole session when its parent is gone.
"""

import gc
import os
import pickle
import resource
import shutil
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path
from typing import NoReturn

from ..errors import explain


def serve(control: Connection, folder: Path, parent: int) -> None:
    """Given a worker's id, end it and answer with its exit code.

    Given None and then a connection, answer with the id of a new worker on that connection.
    """
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _warm()
    control.send(True)  # ready
    while os.getppid() == parent:  # a fork of the parent may keep the socket open after its death
        if not control.poll(0.25):
            continue
        if (pid := control.recv()) is not None:
            os.kill(pid, signal.SIGKILL)
            control.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            continue
        with Connection(recv_handle(control)) as connection:
            if (pid := os.fork()) == 0:
                control.close()
                _work(connection, folder)
        control.send(pid)


def _warm() -> None:
    """Do once what every worker would otherwise do on its first job."""
    gc.disable()  # importing makes nothing to collect
    # TVM imports PyTorch wherever that is installed, which doubles the wait for the first trial.
    sys.modules["torch"] = None  # type: ignore[assignment]
    import tvm  # noqa: F401

    del sys.modules["torch"]

    from ..backend.targets.target import resolve
    from ..workloads.tasks import define
    from .jobs import Bench
    from .options import Measure

    Bench(resolve(), Measure(), None).build(define("matmul:2,2,2")[0].graph, ())
    gc.freeze()  # or each worker's collector would copy every page
    gc.set_threshold(50_000, 50, 100)  # lowering makes many objects, and few cycles
    gc.enable()


def _work(connection: Connection, folder: Path) -> NoReturn:
    """Receive the parent's import path, then a `Bench` class and its arguments, then its jobs."""
    try:
        from .jobs import Bench

        log = os.open(folder / f"{os.getpid()}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(log, 1)
        os.dup2(log, 2)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        signal.signal(signal.SIGSEGV, signal.SIG_DFL)  # TVM's handler can take seconds
        sys.path[:] = connection.recv()
        setup, bench = connection.recv_bytes(), None
        while message := connection.recv_bytes():
            os.ftruncate(log, 0)
            try:
                if bench is None:
                    kind, *arguments = pickle.loads(setup)
                    bench = (kind or Bench)(*arguments)
                job, args = pickle.loads(message)
                connection.send((getattr(bench, job)(*args), None))
            except Exception as error:
                connection.send((None, explain(error)))
    finally:
        os._exit(1)


if __name__ == "__main__":
    try:
        with suppress(ConnectionError, EOFError):
            serve(Connection(int(sys.argv[1])), Path(sys.argv[2]), int(sys.argv[3]))
    except BaseException:
        sys.excepthook(*sys.exc_info())
        sys.stderr.flush()
    finally:
        shutil.rmtree(sys.argv[2], ignore_errors=True)
        os.killpg(0, signal.SIGKILL)
