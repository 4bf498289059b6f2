"""The command line."""

from __future__ import annotations

import argparse
import builtins
import os
import sys
import types
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from tenloom._version import __version__


def main(argv: Sequence[str] | None = None) -> int:
    """Carry out a command, and return its exit code."""
    parser = argparse.ArgumentParser(prog="tenloom", description="A tensor compiler.")
    parser.add_argument("--version", action="version", version=f"tenloom {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser(
        "run",
        help="run a Python script in which 'import tvm' gives tenloom",
        description="Run a script as Python would, with 'import tvm' giving tenloom.",
        usage="tenloom run [-h] script.py [args ...]",
    )
    run.add_argument("script", nargs=argparse.REMAINDER, help="the file, then its own arguments")
    options = parser.parse_args(argv)
    if not options.script:
        run.error("name a script to run")
    try:
        source = Path(options.script[0]).read_bytes()
    except OSError as error:
        run.error(f"cannot open {options.script[0]!r}: {error.strerror}")
    return _run(source, options.script)


def _run(source: bytes, argv: list[str]) -> int:
    """Be `python script.py args`. The script stays `__main__`, for its threads and exit hooks."""
    import_module("tenloom.compat").install()
    script = types.ModuleType("__main__")
    script.__file__ = os.path.abspath(argv[0])
    vars(script)["__builtins__"] = builtins
    sys.modules["__main__"], sys.argv = script, argv
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(argv[0]))
    try:
        exec(compile(source, script.__file__, "exec", dont_inherit=True), vars(script))
    except Exception as error:
        assert error.__traceback__ is not None
        own = error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(own), own)
        return 1
    return 0
