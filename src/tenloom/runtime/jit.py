"""Loading machine code into this process."""

from __future__ import annotations

import ctypes
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, Protocol, TypeVar

T = TypeVar("T")

_names = map("library{}".format, itertools.count())
_loading = threading.RLock()
os.register_at_fork(
    before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release
)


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
    builder = _builder().add_object_img(code)
    for symbol, address in imports.items():
        builder.import_symbol(symbol, address)
    return _link(builder, exports)


def load_support(filename: str, exports: Iterable[str]) -> Library:
    """Compile and load one of the runtime's own files of LLVM IR."""
    text = Path(__file__).with_name(filename).read_text(encoding="utf-8")
    return _link(_builder().add_ir(text), exports)


def procedure(address: int, *argument_types: Any) -> Callable[..., None]:
    """The C function at `address`, which returns nothing, as a Python function."""
    return ctypes.CFUNCTYPE(None, *argument_types)(address)


def _builder() -> Any:
    import llvmlite.binding as llvm

    return llvm.JITLibraryBuilder()


def _link(builder: Any, exports: Iterable[str]) -> Library:
    for symbol in exports:
        builder.export_symbol(symbol)
    with _loading:
        library: Library = builder.add_current_process().link(_linker(), next(_names))
    return library


@once
def _linker() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler()
