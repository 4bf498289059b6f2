"""LLVM IR from C and C++, for the pragma "import_llvm"."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

import llvmlite.binding as llvm

from tenloom.errors import TargetError, diagnosis

__all__ = ["create_llvm", "find_clang"]

_ERROR_LINES = 20


def find_clang(required: bool = True) -> list[str]:
    """The clangs on the PATH. Finding none is an error if one is `required`."""
    versions = range(llvm.llvm_version_info[0], 6, -1)
    found = [
        path for x in ("", *(f"-{n}" for n in versions)) if (path := shutil.which(f"clang{x}"))
    ]
    if required and not found:
        raise TargetError(
            diagnosis(
                "there is no clang on the PATH",
                "Install it. Or give the C itself to the pragma 'import_c', and build for 'c'.",
            )
        )
    return found


def create_llvm(
    inputs: str | Sequence[str],
    output: str | os.PathLike[str] | None = None,
    options: Sequence[str] | None = None,
    cc: str | None = None,
) -> str:
    """The IR of source files, or of C++ given as text. It is written to `output` too, if given."""
    command = [cc or find_clang()[0], "-S", "-emit-llvm", "-o", "-", "-O2", *(options or ())]
    sources = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    if not sources:
        raise TargetError(diagnosis("create_llvm is given no source"))
    text, *others = (_compiled(command, source) for source in sources)
    if others:
        text = _linked(text, others)
    if output:
        Path(output).write_text(text, encoding="utf-8")
    return text


def _linked(first: str, others: Sequence[str]) -> str:
    try:
        module = llvm.parse_assembly(first)
        for other in others:
            module.link_in(llvm.parse_assembly(other))
    except RuntimeError as error:
        details = str(error).splitlines()[:_ERROR_LINES]
        raise TargetError(diagnosis("cannot link the sources", *details)) from None
    return str(module)


def _compiled(command: list[str], source: str) -> str:
    is_file = os.path.isfile(source)
    try:
        result = subprocess.run(
            [*command, *([os.path.abspath(source)] if is_file else ["-x", "c++", "-"])],
            input="" if is_file else str(source),
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise TargetError(diagnosis(f"cannot run {command[0]!r}: {error.strerror}")) from None
    if result.returncode:
        details = result.stderr.splitlines()[:_ERROR_LINES]
        raise TargetError(diagnosis(f"{command[0]!r} cannot compile the source", *details))
    return result.stdout
