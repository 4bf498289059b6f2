"""Shared libraries, by the system's C compiler."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
from collections.abc import Sequence

from tenloom.errors import TargetError, diagnosis
from tenloom.runtime.module import FileName

_ERROR_LINES = 20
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
    compiler = os.fspath(cc or os.environ.get("CC", "").strip() or "cc")
    try:
        command = [compiler] if os.path.isfile(compiler) else shlex.split(compiler)
        command += ["-shared", "-fPIC", *_STAY_LOADED, "-o", os.path.abspath(output)]
        command += [*map(os.path.abspath, inputs), *(options or ()), "-pthread", "-lm"]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except (OSError, ValueError) as error:
        raise TargetError(
            diagnosis(
                f"linking '{output}' needs a C compiler, but {compiler!r} cannot be run: {error}",
                "Install one, or name one in the variable CC.",
                "export_library(file_name) alone needs none, and load_module reads object files.",
            )
        ) from None
    if result.returncode:
        details = result.stderr.splitlines()[:_ERROR_LINES]
        raise TargetError(diagnosis(f"{compiler!r} cannot link '{output}'", *details))
