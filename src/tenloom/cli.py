"""The command line."""

from __future__ import annotations

import argparse
import builtins
import itertools
import os
import platform
import sys
import textwrap
import types
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path

from tenloom import compat
from tenloom._version import __version__
from tenloom.driver.cache import cache_folder, cache_limit, cached_files, clear_cache
from tenloom.errors import TargetError, TenloomError, user_line
from tenloom.ir.index import INDEX_LIMIT
from tenloom.runtime import cuda, num_threads, opencl
from tenloom.runtime.devices import driver_of
from tenloom.target import Target

_LABEL_WIDTH = 10


def main(argv: Sequence[str] | None = None) -> int:
    """Carry out a command, and return its exit code."""
    parser = argparse.ArgumentParser(prog="tenloom", description="A tensor compiler.")
    parser.add_argument("--version", action="version", version=f"tenloom {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    _add_model_commands(commands)
    run = _command(commands, "run", "run a Python script in which 'import tvm' gives tenloom")
    run.usage = "tenloom run [-h] script.py [args ...]"
    run.add_argument("script", nargs=argparse.REMAINDER, help="the file, then its own arguments")
    _command(commands, "info", "show the versions, the CPU, the devices and the cache")
    cache = _command(commands, "cache", "manage the kernels that jit keeps on disk")
    actions = cache.add_subparsers(dest="action", required=True)
    _command(actions, "clear", "remove the cached kernels, and keep the tuning log")
    options = parser.parse_args(argv)
    if options.command == "run":
        script = options.script[1:] if options.script[:1] == ["--"] else options.script
        if not script:
            run.error("name a script to run")
        try:
            source = Path(script[0]).read_bytes()
        except OSError as error:
            run.error(f"cannot open {script[0]!r}: {error.strerror}")
        return _run(source, script)
    try:
        if options.command == "info":
            for label, text in _facts():
                print(f"{label:{_LABEL_WIDTH}}{text}")
        elif options.command == "cache":
            print(f"Removed {_kernels(clear_cache())} from {cache_folder()}")
        else:
            _run_model_command(options)
    except BrokenPipeError:  # As under `head`. Python would complain as it flushed at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (OSError, MemoryError, TenloomError) as error:
        # No line of Python is the user's here.
        message = str(error).replace(f" ({user_line()})", "") or type(error).__name__
        print(f"tenloom: error: {message}", file=sys.stderr)
        return 1
    return 0


def _add_model_commands(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    build = _command(commands, "compile", "compile a model, for tl.load or for a C program")
    build.add_argument("file", type=Path, help="an .onnx or a .pt2 file")
    build.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="the model file (default: NAME.tenloom)"
    )
    build.add_argument(
        "--library", type=Path, metavar="FILE", help="write a .so or a .o for C, and a .h beside it"
    )
    profile = _command(commands, "profile", "time each kernel of a model")
    profile.add_argument("file", type=Path, help="a model file, or an .onnx or a .pt2 file")
    for command, use in (build, "to plan for"), (profile, "to run on"):
        command.add_argument(
            "--padding", metavar="NAME", help="the input that marks real positions"
        )
        command.add_argument(
            "--precision", choices=["bfloat16", "int8", "int4"], help="of the large products"
        )
        command.add_argument("--target", help="llvm (the default), opencl, cuda, or with options")
        given = command.add_mutually_exclusive_group()
        given.add_argument(
            "--size",
            action="append",
            default=[],
            type=_size,
            metavar="NAME=N",
            help=f"a value of a symbolic size {use}, such as batch=1; give one for each",
        )
        given.add_argument("--inputs", type=Path, metavar="FILE.npz", help=f"the arrays {use}")


def _size(text: str) -> tuple[str, int]:
    name, _, value = text.rpartition("=")
    if not name or not value.isdecimal() or int(value) > INDEX_LIMIT:
        raise argparse.ArgumentTypeError(f"{text!r} is not a name and a length, such as batch=1")
    return name, int(value)


def _run_model_command(options: argparse.Namespace) -> None:
    from tenloom.frontend.model import commands

    shared = options.target, dict(options.size), options.inputs, options.padding, options.precision
    if options.command == "compile":
        commands.compile_file(options.file, options.output, options.library, *shared)
    else:
        commands.profile_file(options.file, *shared)
    sys.stdout.flush()


def _command(
    commands: argparse._SubParsersAction[argparse.ArgumentParser], name: str, purpose: str
) -> argparse.ArgumentParser:
    sentence = f"{purpose[0].upper()}{purpose[1:]}."
    return commands.add_parser(name, help=purpose, description=sentence)


def _facts() -> Iterator[tuple[str, str]]:
    import llvmlite.binding as llvm

    yield "tenloom", __version__
    yield "Python", platform.python_version()
    yield "NumPy", metadata.version("numpy")
    release = ".".join(map(str, llvm.llvm_version_info))
    yield "LLVM", f"{release} (llvmlite {metadata.version('llvmlite')})"
    host = Target("llvm")
    yield "CPU", f"{host.cpu} on {host.triple}, with vectors of {8 * host.vector_bytes} bits"
    lines = textwrap.wrap(" ".join(sorted(host.processor.required)), 70, break_on_hyphens=False)
    yield "Features", f"\n{'':{_LABEL_WIDTH}}".join(lines)
    yield "Threads", str(num_threads())
    for label, kind in ("CUDA", cuda), ("OpenCL", opencl):
        for number in itertools.count():
            try:
                yield label, f"{kind(number)} is {driver_of(kind(number)).name()}"
            except TargetError as error:
                if number == 0:
                    yield label, f"no device: {str(error).splitlines()[0].rpartition(' (')[0]}"
                break
    sizes = [x.st_size for path, x in cached_files().items() if path.endswith(".kernel")]
    yield "Cache", str(cache_folder())
    yield "", f"{_kernels(len(sizes))}, {sum(sizes) / 1e6:.1f} of {cache_limit() / 1e6:g} MB"


def _kernels(count: int) -> str:
    return f"{count} kernel{'s' * (count != 1)}"


def _run(source: bytes, argv: list[str]) -> int:
    """Be `python script.py args`. The script stays `__main__`, for its threads and exit hooks."""
    compat.install()
    script = types.ModuleType("__main__")
    script.__file__ = os.path.abspath(argv[0])
    vars(script)["__builtins__"] = builtins
    sys.modules["__main__"], sys.argv = script, argv
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(argv[0]))
    # A child that `multiprocessing` starts afresh is given this process's path, but not its hooks.
    sys.path.insert(1, str(Path(__file__).with_name("compat") / "for_children"))
    try:
        exec(compile(source, script.__file__, "exec", dont_inherit=True), vars(script))
    except Exception as error:
        assert error.__traceback__ is not None
        own = error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(own), own)
        return 1
    return 0
