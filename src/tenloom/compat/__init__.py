"""Programs written for TVM, run as they are. Nothing here changes what `tenloom` does."""

import sys

from tenloom.compat.importer import Importer
from tenloom.errors import TenloomError, diagnosis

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
