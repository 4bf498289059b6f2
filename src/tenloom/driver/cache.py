"""The disk cache of built kernels.

An entry is one file, which appears whole or not at all, so processes need no lock to read them.
Writers take turns, and keep a ledger of the entries' total size, so that none has to list them.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import re
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import BinaryIO

from tenloom._version import __version__
from tenloom.driver.shipping.archive import Chunk, Record, pack, unpack
from tenloom.errors import ArgumentError, TenloomError, diagnosis
from tenloom.ir.saving.hashing import structural_hash
from tenloom.target import Target

_DEFAULT_MEGABYTES = 256
_FULLNESS_AFTER_TRIM = 0.9  # Trimming lists every entry, so it makes room for many builds.
_LEDGER = "kernels.size"
_OWN_FILE = re.compile(r"[0-9a-f]{64}\.kernel|[0-9a-f]{32}\.draft")


def cache_folder() -> Path:
    """Where tenloom keeps what it can make again. It may not exist yet."""
    if chosen := os.environ.get("TENLOOM_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    import platformdirs

    return platformdirs.user_cache_path("tenloom")


def cache_limit() -> int:
    """How many bytes of kernels are kept."""
    setting = os.environ.get("TENLOOM_CACHE_MB", "").strip() or str(_DEFAULT_MEGABYTES)
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})?", setting):
        what = f"TENLOOM_CACHE_MB must be a number of megabytes, but is {setting!r}"
        raise ArgumentError(diagnosis(what, "Use 0 to keep no kernels."))
    return int(float(setting) * 10**6)


class CacheEntry:
    """The place of a record that is built for `target`. `subject` tells it from all others."""

    def __init__(self, subject: object, target: Target) -> None:
        self.limit = cache_limit()
        machine = target.built_in, target.hints, target.triple, target.cpu, target.features
        intrinsics = [structural_hash(x)[:2] for x in target.kind.intrinsics]
        self._parts = *machine, target.kind.scopes, intrinsics, subject

    @cached_property
    def path(self) -> Path:
        key = hashlib.sha256(ascii([_compiler_stamp(), *self._parts]).encode()).hexdigest()
        return cache_folder() / "kernels" / f"{key}.kernel"

    def read(self) -> Record | None:
        """None if the entry is missing or damaged, or is a copy of another."""
        try:
            entries = unpack(self.path.read_bytes(), f"'{self.path}'") if self.limit else []
        except (OSError, TenloomError):
            return None
        if [entry.fields.get("key") for entry in entries] != [self.path.stem]:
            return None
        with suppress(OSError):
            os.utime(self.path)
        return entries[0].parts[0]

    def write(self, record: Record) -> None:
        if not self.limit:
            return
        entry = pack(Record("cached", fields={"key": self.path.stem}, parts=[record]))
        try:
            # Whoever can write here can run code in this process.
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _store(self.path, entry, self.limit)
        except FileNotFoundError:
            pass  # Another process is clearing the cache.
        except OSError as error:
            advice = "Set TENLOOM_CACHE_DIR to a folder that can be written."
            message = f"cannot keep kernels in '{self.path.parent}': {error.strerror}. {advice}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)


def cached_files() -> dict[str, os.stat_result]:
    """The paths of the entries and the drafts, the least recently used first."""
    found = {}
    with suppress(OSError), os.scandir(cache_folder() / "kernels") as files:
        for file in files:
            if _OWN_FILE.fullmatch(file.name) and file.is_file():
                with suppress(FileNotFoundError):
                    found[file.path] = file.stat()
    return dict(sorted(found.items(), key=lambda item: item[1].st_mtime_ns))


def clear_cache() -> int:
    """Remove the kernels, and nothing else, and say how many there were."""
    paths = cached_files()
    for path in paths:
        Path(path).unlink(missing_ok=True)
    with suppress(OSError):
        (cache_folder() / _LEDGER).unlink()
    return sum(path.endswith(".kernel") for path in paths)


def write_atomically(path: Path, *chunks: Chunk) -> None:
    """A reader sees the old file or the new one, even if this process is killed.

    The old one is replaced and never changed, so whoever has it mapped keeps what it held.
    """
    draft = path.with_name(f"{uuid.uuid4().hex}.draft")
    try:
        with draft.open("wb") as file:
            file.writelines(chunks)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _store(path: Path, entry: bytes, limit: int) -> None:
    """Add an entry if it fits the limit, after making room.

    The ledger also has the folder's time of change. If that differs, something else has changed
    the folder, or a writer was killed, and the entries are counted anew.
    """
    folder, size = path.parent, len(entry) if len(entry) <= limit else 0
    with _locked(folder.with_name(_LEDGER)) as ledger:
        noted = re.fullmatch(rb"%d ([0-9]{1,20})" % folder.stat().st_mtime_ns, ledger.read())
        total = int(noted[1]) if noted else _trim(limit)
        if total + size > limit:
            total = _trim(int(limit * _FULLNESS_AFTER_TRIM) - size)
        if size:
            write_atomically(path, entry)
        ledger.truncate(0)
        ledger.write(b"%d %d" % (folder.stat().st_mtime_ns, total + size))


@contextmanager
def _locked(path: Path) -> Iterator[BinaryIO]:
    with path.open("a+b", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            file.seek(0)
            yield file
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # A child that was forked meanwhile keeps it open.


def _trim(room: int) -> int:
    """Remove the least recently used entries that `room` has no bytes for, and count the rest."""
    files = cached_files()
    total = sum(status.st_size for status in files.values())
    for path, status in files.items():
        if total > room or path.endswith(".draft"):  # Writers take turns, so its own was killed.
            Path(path).unlink(missing_ok=True)
            total -= status.st_size
    return total


@cache
def _compiler_stamp() -> str:
    """The versions, and the source too, since all commits between two releases share a version."""
    import llvmlite

    digest = hashlib.sha256()
    package = Path(__file__).parent.parent
    for path in sorted([*package.rglob("*.py"), *package.rglob("*.ll")]):
        digest.update(path.read_bytes())
    return f"{__version__} {llvmlite.__version__} {digest.hexdigest()}"
