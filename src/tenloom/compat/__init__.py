"""Programs written for TVM, run as they are. Its older spellings live here alone."""

import os
import sys

from tenloom import register_func
from tenloom.compat.importer import Importer
from tenloom.compat.members import add_members
from tenloom.compat.packed import REGISTERED
from tenloom.errors import TenloomError, diagnosis
from tenloom.target import register
from tenloom.target.target import SYNONYMS

__all__ = ["install"]


def install() -> None:
    """Make `import tvm`, its submodules and `import topi` give tenloom, in this process.

    A real TVM that is installed is passed over. One that is already imported is an error.
    """
    if any(isinstance(finder, Importer) for finder in sys.meta_path):
        return
    for name in "tvm", "topi":
        if name in sys.modules:
            raise TenloomError(
                diagnosis(
                    f"cannot stand in for '{name}', which is already imported",
                    "Call tl.compat.install() first. In a notebook, restart the kernel.",
                )
            )
    sys.meta_path.insert(0, Importer())
    add_members()
    register("stackvm", base="llvm")
    SYNONYMS["target"] = "mtriple"
    for name, function in REGISTERED.items():
        register_func(name, function, override=True)
    if threads := os.environ.get("TVM_NUM_THREADS"):
        os.environ.setdefault("TENLOOM_NUM_THREADS", threads)
