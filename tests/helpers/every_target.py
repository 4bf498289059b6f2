"""The targets that run on this machine, the C compiler permitting."""

import os
import shutil

import pytest

needs_cc = pytest.mark.skipif(
    not (os.environ.get("CC") or shutil.which("cc")), reason="there is no C compiler"
)
EVERY_TARGET = ["interp", "llvm", pytest.param("c", marks=needs_cc)]
