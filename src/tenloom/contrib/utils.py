"""Temporary folders."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from pathlib import Path

__all__ = ["TempDirectory", "tempdir", "which"]

which = shutil.which


class TempDirectory:
    """A new folder, which is removed with all in it once nothing refers to this."""

    def __init__(
        self, custom_path: str | os.PathLike[str] | None = None, keep_for_debug: bool | None = None
    ) -> None:
        if custom_path:
            os.mkdir(custom_path)
        self.temp_dir = os.path.abspath(custom_path or tempfile.mkdtemp())
        owner = None if keep_for_debug else os.getpid()
        self._removal = weakref.finalize(self, _remove, self.temp_dir, owner)

    @property
    def path(self) -> Path:
        return Path(self.temp_dir)

    def relpath(self, name: str) -> str:
        """The path of `name` in the folder."""
        return os.path.join(self.temp_dir, name)

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def listdir(self) -> list[str]:
        return os.listdir(self.temp_dir)

    def remove(self) -> None:
        self._removal()

    def __enter__(self) -> TempDirectory:
        return self

    def __exit__(self, *failure: object) -> None:
        self.remove()


def _remove(folder: str, owner: int | None) -> None:
    if owner == os.getpid():  # A forked child must leave it for its parent.
        shutil.rmtree(folder, ignore_errors=True)


tempdir = TempDirectory
