"""Temporary folders and C compilers, under the names of `tvm.contrib`."""

from tenloom.contrib import cc, clang, utils

__all__ = ["cc", "clang", "utils"]
