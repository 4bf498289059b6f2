"""Shared libraries, by the system's C compiler."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from tenloom.driver.c_compiler import run_compiler
from tenloom.errors import ArgumentError, diagnosis
from tenloom.runtime.module import FileName

# The pool's threads outlive every call, so `dlclose` must leave their code in place.
_STAY_LOADED = ["-Wl,-z,nodelete"] if sys.platform == "linux" else []


def create_shared(
    output: FileName,
    objects: FileName | Sequence[FileName],
    options: Sequence[str] | None = None,
    cc: FileName | None = None,
) -> None:
    """Link object files, or compile sources, into a shared library.

    `cc` is the compiler: by default the one that the variable CC names, or else `cc`.
    """
    inputs = [objects] if isinstance(objects, str | os.PathLike) else objects
    inputs, flags = listed("the files to link", inputs), listed("options", options or ())
    if not all(isinstance(x, str | os.PathLike) for x in (output, cc or "")):
        raise ArgumentError(diagnosis(f"cannot link {output!r} with {cc!r}", "Give their names."))
    arguments = ["-shared", "-fPIC", *_STAY_LOADED, "-o", os.path.abspath(output)]
    arguments += [*map(os.path.abspath, inputs), *flags, "-pthread", "-lm"]
    way_around = "export_library(file_name) alone needs none, and load_module reads object files."
    run_compiler(arguments, f"link '{output}'", way_around, cc=cc)


def listed(role: str, words: Any) -> list[Any]:
    """Flags or the names of files. One string would otherwise be taken letter by letter."""
    if isinstance(words, Iterable) and not isinstance(words, str):
        words = list(words)
        if all(isinstance(x, str | os.PathLike) for x in words):
            return [*words]
    raise ArgumentError(diagnosis(f"{role} must be a list of strings, but got {words!r}"))
