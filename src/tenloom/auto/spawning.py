"""Starting a worker in a fresh interpreter, for building and for tuning."""

from __future__ import annotations

import os
import sys


def worker_command(module: str, *args: int) -> tuple[list[str], dict[str, str]]:
    """The command and the environment that call a module's `serve` with `args`.

    The worker finds modules where this process does, and never imports the user's program.
    """
    command = [sys.executable, "-P", "-c", f"from {module} import serve; serve(*{args})"]
    return command, os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))}
