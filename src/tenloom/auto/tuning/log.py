"""The tuning log: JSON Lines, to which whole lines are only ever appended."""

from __future__ import annotations

import fcntl
import json
import math
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from tenloom.auto.summation import keep_sums_exact
from tenloom.auto.tuning.log_lines import (
    DamagedLineError,
    Record,
    TornLineError,
    is_whole,
    objects_in,
    require_members,
)
from tenloom.auto.tuning.task import TuningTask
from tenloom.driver.cache import cache_folder
from tenloom.errors import ArgumentError, TenloomError, diagnosis
from tenloom.ir.saving.hashing import digest
from tenloom.runtime.support.threads import num_threads
from tenloom.schedule.schedule import Schedule
from tenloom.target import Target
from tenloom.tensor.tensor import Tensor

VERSION = 1
_FORMAT = "tenloom.tuning"
_START = json.dumps({"format": _FORMAT})[:-1]  # Of every line that is written here.

LogName = str | os.PathLike[str] | None


def best_schedule(
    outputs: Any, target: str | Target, path: LogName = None, constants: Iterable[Tensor] = ()
) -> Schedule | None:
    """What `tune` found for an equal definition on this kind of machine, if it beat the rules."""
    if path is None and not os.path.exists(log_path(path)):
        return None
    log = Log(path, TuningTask(outputs, constants), Target(target))
    return log.schedule_of(log.best())


def log_path(name: LogName) -> Path:
    if not isinstance(name, str | os.PathLike | None) or "\0" in str(name):
        raise ArgumentError(diagnosis(f"the tuning log must be a file's name, but is {name!r}"))
    return cache_folder() / "tuning.jsonl" if name is None else Path(os.path.expanduser(name))


class Log:
    """The records that a file has of one definition, on one kind of machine."""

    def __init__(self, name: LogName, definition: TuningTask, target: Target) -> None:
        self.path, self.definition, self.target = log_path(name), definition, target
        self._is_default = name is None
        self._subject = {"program": definition.fingerprint, "machine": _machine(target)}
        self.records = self._read()

    def best(self) -> Record:
        """The latest verdict. It has no steps if the automatic schedule won, or there is none."""
        return next((x for x in reversed(self.records) if x["kind"] == "best"), {})

    def trials(self, setting: str) -> Iterator[tuple[Record, str, float]]:
        """The decisions, fingerprint and ratio of each. That of a failure is infinite."""
        for record in self.records:
            if record["kind"] == "trial" and record.get("setting") == setting:
                yield record["decisions"], record["schedule"], record.get("ratio", math.inf)

    def schedule_of(self, best: Record) -> Schedule | None:
        if best.get("steps") is None:
            return None
        try:
            schedule = self.definition.replayed(json.dumps(best["steps"]))
            keep_sums_exact(schedule)  # The log may be older than that rule.
            return schedule
        except Exception as error:  # Primitives get whatever the log holds, and fail in any way.
            self._warn(f"a tuned schedule that cannot be made again. Tune it anew. {error}")
            return None

    def append(self, kind: str, **fields: Any) -> None:
        record = {"format": _FORMAT, "version": VERSION, "kind": kind, **self._subject, **fields}
        with self._opened() as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
            is_torn = file.read(1) not in (b"", b"\n")
            file.write(b"\n" * is_torn + json.dumps(record).encode() + b"\n")
        self.records.append(record)

    def require_writable(self) -> None:
        with self._opened():
            pass

    @contextmanager
    def _opened(self) -> Iterator[BinaryIO]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a+b") as file:
                yield file
        except OSError as error:
            raise self._unusable(f"It cannot be written: {error.strerror}.") from None

    def _read(self) -> list[Record]:
        """Nobody named the default log, so whatever has become of it must not stop them."""
        try:
            with self.path.open(encoding="utf-8-sig", errors="replace") as file:
                fcntl.flock(file, fcntl.LOCK_SH)  # A line that is being added is not a torn one.
                text = file.read()
        except FileNotFoundError:
            return []
        except OSError as error:
            if not self._is_default:
                raise self._unusable(f"It cannot be read: {error.strerror}.") from None
            self._warn(f"no results that can be read: {error.strerror}.")
            return []
        if not (self._is_default or f'"{_FORMAT}"' in text or _START.startswith(text.strip())):
            raise self._unusable("It is not UTF-8 text that tl.tune wrote. TVM's are not read.")
        records = []
        for number, line in enumerate(text.split("\n"), 1):
            try:
                records += self._records_in(line)
            except TornLineError:
                self._warn(f"a line {number} that is cut short, as by a crash. Delete that line.")
            except DamagedLineError as error:
                if not self._is_default:
                    why = f"Its line {number} is damaged: {error}."
                    raise self._unusable(why, "Mend that line, or delete it.") from None
                self._warn(f"a damaged line {number}, which is not used: {error}.")
        return records

    def _records_in(self, line: str) -> list[Record]:
        if is_whole(line) and self.definition.fingerprint not in line:
            return []  # Parsing those of other definitions would slow every build.
        records = []
        for record in objects_in(line):
            if (version := record.get("version")) != VERSION and isinstance(version, int):
                self._warn(f"results in version {version} of its format. Install a newer tenloom.")
                continue
            require_members(record)
            if all(record[key] == value for key, value in self._subject.items()):
                records.append(record)
        return records

    def _warn(self, what: str) -> None:
        warnings.warn(f"the tuning log '{self.path}' has {what}", stacklevel=1)

    def _unusable(self, why: str, advice: str = "Name another file.") -> TenloomError:
        what = f"cannot use '{self.path}' as a tuning log"
        return ArgumentError(diagnosis(what, why, advice))


def _machine(target: Target) -> Record:
    """All that a measurement depends on, as far as it can be known without a device."""
    if target.is_gpu:
        return {"target": target.built_in}
    if target.kind.is_accelerator:  # What was measured on its base says nothing of it.
        return {"target": str(target)}
    features = digest(target.triple, sorted(target.processor.required))
    kind = target.kind.base
    return {"target": kind, "cpu": target.cpu, "features": features, "threads": num_threads()}
