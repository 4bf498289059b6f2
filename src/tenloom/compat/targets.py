"""TVM's functions that make targets."""

from __future__ import annotations

from collections.abc import Sequence

import llvmlite.binding as llvm

from tenloom.target import Target

__all__ = ["cuda", "llvm_version_major", "rocm"]

Options = str | Sequence[str] | None


def _target(kind: str, options: Options, *more: str) -> Target:
    return Target(
        " ".join([kind, *more, *([options] if isinstance(options, str) else options or ())])
    )


def cuda(model: str = "unknown", arch: str | None = None, options: Options = None) -> Target:
    return _target("cuda", options, f"-model={model}", f"-arch={arch}" if arch else "")


def rocm(model: str = "unknown", options: Options = None) -> Target:
    return _target("rocm", options, f"-model={model}")


def llvm_version_major(allow_none: bool = False) -> int:
    return int(llvm.llvm_version_info[0])
