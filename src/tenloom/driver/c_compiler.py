"""Running the system's C compiler."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence

from tenloom.errors import TargetError, diagnosis
from tenloom.runtime.module import FileName

_ERROR_LINES = 20


def run_compiler(
    arguments: Sequence[FileName],
    job: str,
    way_around: str,
    *,
    cc: FileName | None = None,
    folder: str | None = None,
) -> None:
    """Run `cc`, or else the compiler that the variable CC names, in `folder`.

    Errors say that it could not do `job`, and give `way_around` to those who have no compiler.
    """
    compiler = os.fspath(cc or os.environ.get("CC", "").strip() or "cc")
    try:
        program, *flags = [compiler] if os.path.isfile(compiler) else shlex.split(compiler)
        if found := shutil.which(program):
            program = os.path.abspath(found)  # A relative name means nothing in `folder`.
        command = [program, *flags, *arguments]
        result = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, errors="replace"
        )
    except (OSError, ValueError) as error:
        raise TargetError(
            diagnosis(
                f"to {job}, tenloom needs a C compiler, but {compiler!r} cannot be run: {error}",
                "Install one, or name one in the variable CC.",
                way_around,
            )
        ) from None
    if result.returncode:
        details = result.stderr.splitlines()[:_ERROR_LINES]
        raise TargetError(diagnosis(f"{compiler!r} cannot {job}", *details))
