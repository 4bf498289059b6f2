"""From a flat function to a module of C, which the system's compiler runs."""

from __future__ import annotations

import ctypes
import re
import tempfile
from pathlib import Path

from tenloom.codegen.c import emit_kernel
from tenloom.codegen.c.foreign import CALL_PYTHON
from tenloom.codegen.llvm import compile_ir
from tenloom.codegen.llvm.entry import emit_entry
from tenloom.driver.c_compiler import run_compiler
from tenloom.errors import TargetError, diagnosis
from tenloom.ir.function import Function
from tenloom.ir.visit import expressions, walk
from tenloom.runtime import Module
from tenloom.runtime.module import source_in
from tenloom.runtime.native import NativeCode, NativeModule
from tenloom.runtime.signature import Signature
from tenloom.runtime.support import callbacks
from tenloom.target import Target

# No OpenMP: libgomp hangs in a forked child. Protected visibility keeps a function of the process
# from standing in for an imported one of the same name. Buffers of any types share a scope.
_FLAGS = ("-std=c11", "-fPIC", "-shared", "-fvisibility=protected", "-fno-strict-aliasing")
# GCC's optimizer takes minutes over one expression of 20,000 operations.
_MOST_NODES_TO_OPTIMIZE = 2000


class CModule(Module):
    """A function as C source, for a target of kind `c`. It is compiled when it is first called."""

    def __init__(self, function: Function, target: Target) -> None:
        super().__init__(function.name)
        self._target = target
        self._signature = Signature(function)
        self._source = emit_kernel(function)
        self._native: Module | None = None

    def __call__(self, *args: object) -> None:
        if self._native is None:
            self._native = self._load()
        self._native(*args)

    def get_source(self, fmt: str = "") -> str:
        return source_in(fmt, {"c": lambda: self._source.text})

    def _load(self) -> Module:
        """Reach the compiled C through the same entry points as any other kernel."""
        source, signature = self._source, self._signature
        library = _compiled(source.text, self.entry_name, _optimization(signature.function))
        if source.python_calls:
            ctypes.c_void_p.in_dll(library, CALL_PYTHON).value = callbacks.CALL_PYTHON
        address = ctypes.cast(library[source.symbol], ctypes.c_void_p).value
        assert address is not None
        text = emit_entry(signature, address, self._target)
        object_code = compile_ir(text, self._target).object_code
        code = NativeCode(self._target.processor, object_code, source.checks, source.python_calls)
        return NativeModule(signature, code, {"c": self.get_source})


def _optimization(function: Function) -> str:
    largest = max((sum(1 for _ in walk(x)) for x in expressions(function.body)), default=0)
    return "-O2" if largest <= _MOST_NODES_TO_OPTIMIZE else "-O0"


def _compiled(text: str, name: str, optimization: str) -> ctypes.CDLL:
    """The source as a library, which stays loaded for the life of the process."""
    with tempfile.TemporaryDirectory(prefix="tenloom-") as folder:
        Path(folder, "kernel.c").write_text(text, encoding="utf-8", errors="replace")
        run_compiler(
            [*_FLAGS, optimization, "kernel.c", "-o", "kernel.so", "-lm"],
            f"compile '{name}'",
            "A build for 'llvm' needs none, and nor does get_source().",
            folder=folder,
        )
        try:
            return ctypes.CDLL(str(Path(folder, "kernel.so")))
        except OSError as error:
            raise _load_error(name, str(error)) from None


def _load_error(name: str, message: str) -> TargetError:
    if missing := re.search(r"undefined symbol: (\w+)", message):
        return TargetError(
            diagnosis(
                f"'{name}' uses the unknown symbol '{missing[1]}'",
                "Define it in C imported with pragma 'import_c', or load a library that has it",
                "with ctypes.CDLL(path, ctypes.RTLD_GLOBAL).",
            )
        )
    return TargetError(diagnosis(f"cannot load the compiled '{name}'", message))
