"""The process that workers are forked from. With TVM imported here, a worker starts at once.

It never runs a kernel, so it has no threads that a fork would lose. It leads a session of its own,
which keeps the user's Ctrl-C away, and ends that whole session when its parent is gone.
"""

import gc
import os
import pickle
import resource
import select
import shutil
import signal
import socket
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

from .pool import FORK, MESSAGE


def serve(control: socket.socket, folder: Path, parent: int) -> None:
    """Answer `FORK` with a new worker's id. Given a worker's id, end it and give its exit code."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _warm()
    control.sendall(MESSAGE.pack(0))  # ready
    while os.getppid() == parent:  # a fork of the parent may keep the socket open after its death
        if not select.select([control], [], [], 0.25)[0]:
            continue
        message, descriptors, _, _ = socket.recv_fds(control, MESSAGE.size, 1)
        if not message:
            return
        (request,) = MESSAGE.unpack(message)
        if request != FORK:
            os.kill(request, signal.SIGKILL)
            answer = os.waitstatus_to_exitcode(os.waitpid(request, 0)[1])
        elif (answer := os.fork()) == 0:
            control.close()
            _work(Connection(descriptors[0]), folder)
        else:
            os.close(descriptors[0])
        control.sendall(MESSAGE.pack(answer))


def _warm() -> None:
    """Do once what every worker would otherwise do on its first job."""
    # TVM imports PyTorch wherever that is installed, which doubles the wait for the first trial.
    sys.modules["torch"] = None  # type: ignore[assignment]
    import tvm  # noqa: F401

    del sys.modules["torch"]

    from ..backend.targets.target import resolve
    from ..workloads.tasks import define
    from .jobs import Bench
    from .options import Measure

    Bench(resolve(), Measure(), None).build(define("matmul:2,2,2")[0].graph, ())
    gc.collect()
    gc.freeze()  # or each worker's collector would copy every page


def _work(connection: Connection, folder: Path) -> NoReturn:
    """Receive the parent's import path, then a `Bench` class and its arguments, then its jobs."""
    try:
        from .jobs import Bench, explain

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
        with suppress(ConnectionError):
            serve(socket.socket(fileno=int(sys.argv[1])), Path(sys.argv[2]), int(sys.argv[3]))
    except BaseException:
        sys.excepthook(*sys.exc_info())
        sys.stderr.flush()
    finally:
        shutil.rmtree(sys.argv[2], ignore_errors=True)
        os.killpg(0, signal.SIGKILL)
