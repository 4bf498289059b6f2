"""Source code that a kernel carries along, to define the C functions that it calls."""

from __future__ import annotations

import os
from pathlib import Path

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir.foreign import Import, Language

PRAGMAS = {"import_llvm": Language.LLVM, "import_c": Language.C}
_SUFFIXES = ".ll", ".bc", ".c", ".h"


def imported(pragma: str, source: object) -> Import:
    """What one of `PRAGMAS` imports, given the code itself or the path of a file of it."""
    if not isinstance(source, str | os.PathLike):
        raise DefinitionError(
            diagnosis(f"{pragma} needs source code or a file's path, but is given {source!r}")
        )
    if isinstance(source, str) and ("\n" in source or not source.endswith(_SUFFIXES)):
        return Import(PRAGMAS[pragma], source)
    try:
        return Import(PRAGMAS[pragma], Path(source).read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        what = f"{pragma} cannot read '{source}' as text"
        raise DefinitionError(diagnosis(what, str(error))) from None
