"""Stored kernels for native callers, which need only their machine code."""

from __future__ import annotations

from typing import Any

from tenloom.driver.shipping.archive import Record
from tenloom.driver.shipping.records import KERNEL_VERSION, processor_of, restore
from tenloom.runtime.module import Module
from tenloom.runtime.native import ABI, link
from tenloom.runtime.support.locks import cached_property
from tenloom.target.processor import host_processor


def stored_kernel(record: Record) -> Module:
    """The kernel of a record whose code calls nothing but the runtime.

    Code that cannot run here as it is takes the usual way, and is refused or compiled again.
    """
    is_current = record.version <= KERNEL_VERSION and record.fields["machine"]["abi"] == ABI
    if is_current and host_processor().can_run(processor_of(record)):
        return StoredKernel(record)
    module: Module = restore(record)
    return module


class StoredKernel(Module):
    """Linked code, whose program is read only for a call from Python, a message or its source.

    Reading one takes fifty times as long as linking it.
    """

    def __init__(self, record: Record) -> None:
        super().__init__(record.fields["name"])
        self._record = record
        self.library = link(bytes(record.blobs["object"]))

    @cached_property
    def _module(self) -> Any:
        return restore(self._record)

    code = property(lambda self: self._module.code)
    program: Any = property(lambda self: self._module.program)

    def __call__(self, *args: object) -> None:
        self._module(*args)

    def get_source(self, fmt: str = "") -> str:
        return str(self._module.get_source(fmt))

    def to_record(self) -> Record:
        return self._record
