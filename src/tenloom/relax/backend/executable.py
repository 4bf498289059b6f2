"""Built graphs, and their stored form."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tenloom.codegen.common import foreign_calls
from tenloom.driver.shipping.archive import Record
from tenloom.driver.shipping.records import READERS, restore
from tenloom.driver.shipping.stored_kernels import StoredKernel, stored_kernel
from tenloom.ir.dtype import as_dtype
from tenloom.ir.foreign import Language
from tenloom.ir.function import Function
from tenloom.relax.backend import saving
from tenloom.relax.backend.listing import listing
from tenloom.relax.backend.native import compile_program
from tenloom.relax.backend.program import Program
from tenloom.runtime.module import FileName, Module, Storable
from tenloom.runtime.native import ABI, RUN, SOLVE, NativeModule
from tenloom.runtime.ndarray import NDArray
from tenloom.runtime.support.locks import cached_property
from tenloom.target import Target
from tenloom.target.processor import host_processor

if TYPE_CHECKING:  # A stored graph loads without the compiler.
    from tenloom.auto.building.packing import Packing

VERSION = 3  # Its programs may have state.
_OBJECT = "object of "  # This and a program's name make that of the blob with its machine code.


class KernelSource(NamedTuple):
    """What a kernel was built from, and how it wants the constants at some of its places."""

    function: Function
    packings: Mapping[int, Packing]


class Executable(Storable):
    """What `relax.build` gives, and a `VirtualMachine` runs. Its constants are on the host.

    The `sources` of its kernels, for tuning, are not stored.
    """

    def __init__(
        self,
        programs: Sequence[Program],
        kernels: Mapping[str, Module],
        constants: Sequence[NDArray],
        target: str,
        sources: Mapping[str, KernelSource] = {},
    ) -> None:
        self.sources = dict(sources)
        self.programs = {program.name: program for program in programs}
        self.kernels, self.constants, self.target = dict(kernels), list(constants), target

    @property
    def _distinct_kernels(self) -> list[Module]:
        return list(dict.fromkeys(self.kernels.values()))

    def get_source(self, fmt: str = "") -> str:
        """The code of all the kernels. LLVM IR, CUDA and OpenCL compile as one file."""
        sources = {x.entry_name: x.get_source(fmt) for x in self._distinct_kernels}
        if len(sources) > 1 and all("\ntarget triple = " in text for text in sources.values()):
            return _linked(list(sources.values()))
        if Target(self.target).kind.base in ("cuda", "opencl"):
            # Each source defines the helpers that it needs, and a file may do that only once.
            parts = (x for text in sources.values() for x in re.split(r"\n\n(?=\S)", text.strip()))
            return "\n\n".join(dict.fromkeys(parts)) + "\n"
        return "\n".join(sources.values())

    def as_text(self) -> str:
        """The instructions of each graph: its checks, its kernel calls, and where each value is."""
        return "\n".join(map(listing, self.programs.values()))

    def export_for_c(
        self,
        file_name: FileName,
        *,
        name: str | None = None,
        outputs: Sequence[str] | None = None,
        cc: FileName | None = None,
        options: Sequence[str] | None = None,
    ) -> Path:
        """Write a shared library, or an object file if the name ends in .o, and give its header.

        The function in C is `tl_` and `name`, by default the graph's own, and `outputs` name the
        members of its results. The C compiler `cc` links a library, with the flags `options`.
        """
        from tenloom.relax.backend.c_library import export_for_c

        return export_for_c(self, file_name, name, outputs, cc, options)

    @cached_property
    def native_code(self) -> dict[str, bytes]:
        """The object file of each program that is built for LLVM, and that calls no Python."""
        target = Target(self.target)
        return {
            name: compile_program(program, target)
            for name, program in self.programs.items()
            if target.kind.base == "llvm"
            and not any(_calls_python(self.kernels[x]) for x in program.kernels)
        }

    def runs_natively(self, program: Program) -> bool:
        """Whether a program has a native function, and this machine can run all of it."""
        kernels: list[Any] = [self.kernels[name] for name in program.kernels]
        if program.name not in self.native_code:
            return False
        return all(x.library for x in kernels) if kernels else Target(self.target).runs_here

    def to_record(self) -> Record:
        parts = self._distinct_kernels
        fields = {
            "target": self.target,
            "abi": ABI,
            "triple": Target(self.target).triple,
            "kernels": {name: parts.index(kernel) for name, kernel in self.kernels.items()},
            "plain": [n for n, kernel in enumerate(parts) if _is_plain(kernel)],
            "constants": [[f"{x.dtype}", list(x.shape)] for x in self.constants],
        }
        blobs: dict[str, Any] = {str(n): x.memory for n, x in enumerate(self.constants)}
        blobs |= saving.saved(list(self.programs.values()))
        blobs |= {_OBJECT + name: code for name, code in self.native_code.items()}
        return Record("graph", VERSION, fields, blobs, [kernel.to_record() for kernel in parts])

    def __repr__(self) -> str:
        return f"<Executable {', '.join(map(repr, self.programs))}>"


def read_graph(record: Record) -> Executable:
    """Constants stay where the record has them, and no plain kernel's program is read."""
    fields, blobs = record.fields, record.blobs
    plain = set(fields.get("plain", ()))
    parts = [(stored_kernel if n in plain else restore)(x) for n, x in enumerate(record.parts)]
    kernels = {name: parts[n] for name, n in fields["kernels"].items()}
    constants = [
        NDArray(np.ndarray(shape, as_dtype(dtype).numpy, blobs[str(n)]), as_dtype(dtype))
        for n, (dtype, shape) in enumerate(fields["constants"])
    ]
    if record.version == 1:
        programs = saving.from_version_1(blobs["programs"], kernels)
    else:
        programs = saving.restored(blobs)
    built = Executable(programs, kernels, constants, fields["target"])
    if fields.get("abi") == ABI and fields["triple"] == host_processor().triple:
        names = [name for name in built.programs if _OBJECT + name in blobs]
        built.native_code = {name: bytes(blobs[_OBJECT + name]) for name in names}
    return built


READERS["graph"] = VERSION, read_graph


def _calls_python(kernel: Module) -> bool:
    return isinstance(kernel, NativeModule) and bool(kernel.code.python_calls)


def _is_plain(kernel: Module) -> bool:
    """Whether it is machine code that calls nothing but the runtime."""
    if isinstance(kernel, NativeModule) and kernel.program:
        return not any(
            x.language is not Language.LLVM for x in foreign_calls(kernel.program.function)
        )
    return isinstance(kernel, StoredKernel)


def _linked(sources: Sequence[str]) -> str:
    import llvmlite.binding as llvm

    with llvm.create_context() as context:
        # Every CPU kernel has the same entry points.
        texts = [re.sub(f"@({RUN}|{SOLVE})\\b", f"@\\1.{n}", x) for n, x in enumerate(sources)]
        first, *others = (llvm.parse_assembly(text, context) for text in texts)
        with first:
            for other in others:
                first.link_in(other)
            return str(first)
