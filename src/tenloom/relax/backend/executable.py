"""Built graphs, and their stored form."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tenloom.driver.shipping.archive import Record
from tenloom.driver.shipping.records import READERS, restore
from tenloom.ir.dtype import as_dtype
from tenloom.ir.saving.files import load_json, save_json
from tenloom.relax.backend.program import KernelCall, Program, Value
from tenloom.relax.signatures import Demand
from tenloom.runtime.module import Module, Storable
from tenloom.runtime.native import RUN, SOLVE
from tenloom.runtime.ndarray import NDArray
from tenloom.target import Target


class Executable(Storable):
    """What `relax.build` gives, and a `VirtualMachine` runs. Its constants are on the host."""

    def __init__(
        self,
        programs: Sequence[Program],
        kernels: Mapping[str, Module],
        constants: Sequence[NDArray],
        target: str,
    ) -> None:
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
        """The calls that each graph makes, and where each value is kept."""
        lines = []
        for program in self.programs.values():
            lines.append(f"{program.name}:")
            lines += [
                f"  %{n} {x.name}: {x.dtype or 'sizes'}{list(x.shape)}, {x.home} {x.place}"
                for n, x in enumerate(program.values)
            ]
            lines += [
                f"  {x.kernel}({', '.join(f'%{n}' for n in x.values)})" for x in program.steps
            ]
            lines.append(f"  return {program.result}")
        return "\n".join(lines)

    def to_record(self) -> Record:
        parts = self._distinct_kernels
        fields = {
            "target": self.target,
            "kernels": {name: parts.index(kernel) for name, kernel in self.kernels.items()},
            "constants": [[f"{x.dtype}", list(x.shape)] for x in self.constants],
        }
        blobs: dict[str, Any] = {str(n): x.memory for n, x in enumerate(self.constants)}
        blobs["programs"] = save_json(_as_lists(list(self.programs.values()))).encode()
        return Record("graph", 1, fields, blobs, [kernel.to_record() for kernel in parts])

    def __repr__(self) -> str:
        return f"<Executable {', '.join(map(repr, self.programs))}>"


def read_graph(record: Record) -> Executable:
    parts = [restore(part) for part in record.parts]
    constants = [
        NDArray(np.ndarray(shape, as_dtype(dtype).numpy, record.blobs[str(n)]), as_dtype(dtype))
        for n, (dtype, shape) in enumerate(record.fields["constants"])
    ]
    programs = [
        Program(
            name,
            params,
            [Value(*x) for x in values],
            [Demand(*x) for x in demands],
            [KernelCall(*x) for x in steps],
            result,
        )
        for name, params, values, demands, steps, result in load_json(
            bytes(record.blobs["programs"])
        )
    ]
    kernels = {name: parts[n] for name, n in record.fields["kernels"].items()}
    return Executable(programs, kernels, constants, record.fields["target"])


READERS["graph"] = 1, read_graph


def _as_lists(value: Any) -> Any:
    return list(map(_as_lists, value)) if isinstance(value, list | tuple) else value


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
