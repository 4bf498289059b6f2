"""Worker processes that build kernels side by side.

Threads would take turns, at the GIL and at llvmlite's lock. Where it is safe, a worker is forked:
it starts in milliseconds, and already holds the definitions. Otherwise it is started afresh.
Neither kind imports the user's program, which so needs no `__main__` guard.

A worker reports nothing but clean successes. The caller does again whatever raised, warned or
crashed, so that the user meets it as if there were no workers.
"""

from __future__ import annotations

import gc
import os
import signal
import sys
import warnings
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from typing import NoReturn

from tenloom.auto.building.collector import seldom_collecting
from tenloom.auto.spawning import worker_command
from tenloom.errors import TenloomError

Task = Callable[[], bytes]


def can_fork() -> bool:
    """Another Python thread may hold a lock, or be in OpenBLAS, which a fork then hangs.

    The idle threads of native pools do no harm, since a worker runs only the compiler.
    """
    return len(sys._current_frames()) == 1


def in_workers(tasks: Sequence[Task], count: int) -> Generator[tuple[int, bytes], None, None]:
    """The position and the result of each task that succeeds. They are started in order."""
    waiting, is_forked = iter(range(len(tasks))), can_fork()
    workers: dict[Connection, int] = {}
    running: dict[Connection, int] = {}

    def assign(worker: Connection) -> None:
        for position in waiting:
            with suppress(OSError, TenloomError):  # The worker died, or the task has no saved form.
                worker.send(position if is_forked else tasks[position])
                running[worker] = position
                return

    try:
        with suppress(OSError):  # Fewer will do, if the system has no room for more.
            for _ in range(count):
                ours, theirs = Pipe()
                with theirs:
                    process = (
                        _fork(tasks, theirs, [ours, *workers]) if is_forked else _spawn(theirs)
                    )
                workers[ours] = process
        for worker in workers:
            assign(worker)
        while running:
            for worker in filter(wait(list(running)).__contains__, list(running)):
                position, result = running.pop(worker), b""
                with suppress(EOFError, OSError):
                    result = worker.recv_bytes()
                    assign(worker)
                if result:
                    yield position, result
    finally:
        for worker, process in workers.items():
            with worker, suppress(ChildProcessError, ProcessLookupError):  # Someone reaped it.
                if not os.waitpid(process, os.WNOHANG)[0]:
                    os.kill(process, signal.SIGKILL)
                    os.waitpid(process, 0)


def _fork(tasks: Sequence[Task], parent: Connection, others: Sequence[Connection]) -> int:
    # Python counts the native threads too.
    warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning, __name__)
    if process := os.fork():
        return process
    try:
        for connection in others:
            connection.close()
        for number in filter(lambda x: callable(signal.getsignal(x)), signal.valid_signals()):
            signal.signal(number, signal.SIG_DFL)
        serve(parent.fileno(), tasks)
    finally:
        os._exit(0)  # The program's cleanup is for the parent to run.


def _spawn(parent: Connection) -> int:
    """It takes the connection for its standard input, and prints nothing."""
    command, environment = worker_command(__name__, 0)
    silence = [(os.POSIX_SPAWN_OPEN, n, os.devnull, os.O_WRONLY, 0) for n in (1, 2)]
    files = [(os.POSIX_SPAWN_DUP2, parent.fileno(), 0), *silence]
    return os.posix_spawn(sys.executable, command, environment, file_actions=files)


@seldom_collecting()
def serve(descriptor: int, inherited: Sequence[Task] = ()) -> NoReturn:
    """A worker's main loop, which is sent tasks or their positions. It ends with its parent."""
    parent = Connection(descriptor)
    gc.freeze()  # A collection would copy a forked worker's pages, and finalize inherited garbage.
    while True:
        task, result = parent.recv(), b""
        with suppress(Exception), warnings.catch_warnings(record=True, action="always") as seen:
            result = (inherited[task] if inherited else task)()
        parent.send_bytes(b"" if seen else result)
