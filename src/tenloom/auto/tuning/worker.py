"""Worker processes, so that a crash or a hang costs one trial.

An executor's task only talks to one, and can therefore run in a thread or a daemon. A worker is
started afresh and never imports the user's program, which so needs no `__main__` guard.
"""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress

from tenloom.auto.spawning import worker_command
from tenloom.auto.tuning.trial import Bench, Outcome, Problem, Trial
from tenloom.auto.tuning.turns import machine_turn
from tenloom.errors import TenloomError

# Nobody tells a worker on another machine that the search is over, so an idle one ends itself.
_IDLE_LIMIT = 60
_READY = b"!"
_REFUSED = "refused"

_workers: list[_Worker] = []
_listing = threading.Lock()


def run_trial(problem: Problem, trial: Trial) -> Outcome:
    """The task that an executor is given."""
    with _listing:
        for stale in [x for x in _workers if not x.is_busy and not x.is_fresh]:
            stale.close()
        worker = next((x for x in _workers if x.key == problem.key and not x.is_busy), None)
        if worker is not None:
            worker.is_busy = True
    worker = worker or _Worker(problem.key)
    outcome = worker.run(problem, trial)
    with _listing:
        # A faulty kernel may have damaged the worker's memory.
        is_sound = outcome.was_tried and outcome.failure.partition(":")[0] in ("", _REFUSED)
        worker.is_busy, worker.used = False, time.monotonic()
        if not is_sound:
            worker.close()
    return outcome


def stop_workers(problem: Problem, *, idle_too: bool) -> None:
    """End those of this process that are at work on a problem."""
    with _listing:
        for worker in [x for x in _workers if x.key == problem.key]:
            if worker.is_busy:
                worker.process.kill()
            elif idle_too:
                worker.close()


class _Worker:
    def __init__(self, key: str) -> None:
        self.key, self.is_busy, self.used = key, True, 0.0
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        with machine_turn(is_alone=False):  # Starting is work too.
            self.process = self._started()
            with _listing:
                _workers.append(self)
            assert self.process.stdout
            self.process.stdout.read(len(_READY))

    def _started(self) -> subprocess.Popen[bytes]:
        command, environment = worker_command(__name__)
        return subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=environment,
            process_group=0,  # Ctrl-C is for the search, which would take it for a crash.
        )

    @property
    def is_fresh(self) -> bool:
        return time.monotonic() - self.used < _IDLE_LIMIT / 2 and self.process.poll() is None

    def run(self, problem: Problem, trial: Trial) -> Outcome:
        requests, replies = self.process.stdin, self.process.stdout
        assert requests and replies
        try:
            pickle.dump((None if self.used else problem, trial), requests)
            requests.flush()
            return pickle.load(replies)  # type: ignore[no-any-return]
        except (OSError, EOFError, pickle.UnpicklingError):
            code = self.process.wait()
        if code == -signal.SIGALRM:
            return Outcome(failure="out of time")
        self._errors.seek(0)
        last_words = self._errors.read().decode(errors="replace").strip().splitlines()[-1:]
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        return Outcome(failure=": ".join(["crashed", str(cause), *last_words]))

    def close(self) -> None:
        _workers.remove(self)
        with suppress(BrokenPipeError), self._errors, self.process:
            self.process.kill()


def serve() -> None:
    """A worker's main loop. It ends when its parent does."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A kernel may print.
    replies.write(_READY)
    bench = None
    while True:
        replies.flush()
        signal.alarm(_IDLE_LIMIT)
        problem, trial = pickle.load(sys.stdin.buffer)
        signal.alarm(0)
        try:
            bench = bench or Bench(problem, trial)
            outcome = bench.run(trial)
        except Exception as error:
            kind = _REFUSED if isinstance(error, TenloomError) else type(error).__name__
            outcome = Outcome(failure=f"{kind}: {error}", was_tried=bench is not None)
        pickle.dump(outcome, replies)
