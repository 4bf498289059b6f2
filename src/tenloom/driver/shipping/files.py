"""`export_library`, `save` and `load_module`."""

from __future__ import annotations

import os
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tenloom.driver.shipping.records import dumps, loads
from tenloom.errors import ArgumentError, diagnosis
from tenloom.runtime.module import FileName, Module, Storable


def export_library(
    stored: Storable, file_name: FileName, fcompile: Callable[..., Any] | None, **options: Any
) -> Any:
    return _write(file_name, dumps(stored))


def load_module(file_name: FileName) -> Any:
    path = _path(file_name)
    try:
        data = path.read_bytes()
    except OSError as error:
        raise ArgumentError(diagnosis(f"cannot read '{path}': {error.strerror}")) from None
    return loads(data, f"'{path}'")


def write_atomically(path: Path, data: bytes) -> None:
    """A reader sees the old file or the new one, even if this process is killed."""
    draft = path.with_name(f"{uuid.uuid4().hex}.draft")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _write(file_name: FileName, data: bytes) -> None:
    path = _path(file_name)
    try:
        path.write_bytes(data)
    except OSError as error:
        raise ArgumentError(diagnosis(f"cannot write '{path}': {error.strerror}")) from None


def _path(file_name: object) -> Path:
    if not isinstance(file_name, str | os.PathLike) or "\0" in str(file_name):
        raise ArgumentError(diagnosis(f"{file_name!r} is not the name of a file"))
    return Path(file_name)
