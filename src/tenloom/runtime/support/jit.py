"""Loading machine code into this process."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any, Protocol, TypeVar

T = TypeVar("T")

_loading = threading.RLock()
_held_for_fork: list[ExitStack] = []


def _before_fork() -> None:
    """Wait for other threads to leave LLVM, or the child would wait for them for ever."""
    locks = ExitStack()
    locks.enter_context(_loading)
    _held_for_fork.append(locks)
    if library := getattr(sys.modules.get("llvmlite.binding.ffi"), "lib", None):
        locks.enter_context(library._lock)  # llvmlite has no public way to hold it.


def _after_fork() -> None:
    _held_for_fork.pop().close()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


class Library(Protocol):
    """Loaded code. It is unloaded when this object is collected."""

    def __getitem__(self, symbol: str) -> int:
        """The address of an exported symbol."""


def once(make: Callable[[], T]) -> Callable[[], T]:
    """Cache the result. Unlike `functools.cache` alone, two threads never make one each."""
    cached = cache(make)

    def get() -> T:
        with _loading:
            return cached()

    return get


def load_object(code: bytes, exports: Iterable[str], imports: Mapping[str, int]) -> Library:
    """Link an object file against `imports` and the symbols of the process."""
    import llvmlite.binding as llvm

    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for symbol, address in imports.items():
        builder.import_symbol(symbol, address)
    for symbol in exports:
        builder.export_symbol(symbol)
    # A shared linker would keep 9 KB for every library that it ever loaded. The library holds on
    # to what it needs of this one.
    # JITLink maps an object's sections together. The default loader maps each on its own, and
    # aborts if a large array leaves them further apart than a 32-bit offset reaches.
    with _loading, llvm.create_lljit_compiler(_machine(), use_jit_link=True) as linker:
        library: Library = builder.link(linker, "library")
    return library


def support_text(filename: str) -> str:
    return Path(__file__).with_name(filename).read_text(encoding="utf-8")


def load_support(
    filename: str, exports: Iterable[str], more: str = "", imports: Mapping[str, int] | None = None
) -> Library:
    """Compile and load one of the runtime's own files of LLVM IR, followed by the text `more`."""
    import llvmlite.binding as llvm

    text = support_text(filename) + more
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        return load_object(_machine().emit_object(module), exports, imports or {})


def procedure(address: int, *argument_types: Any) -> Callable[..., None]:
    """The C function at `address`, which returns nothing, as a Python function."""
    return ctypes.CFUNCTYPE(None, *argument_types)(address)


@once
def _machine() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # Optimizing the runtime's code would take four times as long, in every process.
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(opt=0, reloc="pic", codemodel="small")
