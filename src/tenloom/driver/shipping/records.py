"""Modules as records, and any kind of record as what it stands for.

To give a new kind of built thing `export_library`, `load_module` and pickling:

1. Derive it from `runtime.module.Storable`, and have `to_record` return
   `Record("graph", 1, fields={...JSON}, blobs={name: bytes}, parts=[kernel.to_record(), ...])`.
2. Write `read_graph(record)`, which gets each part back with `restore(part)`. A blob is then a
   read-only view of the file.
3. Add it to `READERS`, and a saved sample to tests/data.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from mmap import mmap
from typing import Any

from tenloom.codegen.common import foreign_calls
from tenloom.driver.build import compile_flat, flat_function
from tenloom.driver.kernel import reload_function
from tenloom.driver.shipping.archive import Record, damaged, pack, too_new, unpack
from tenloom.errors import ArgumentError, TenloomError, diagnosis
from tenloom.ir.expr import ZERO, Load
from tenloom.ir.function import Function
from tenloom.ir.saving.files import load_json, save_json
from tenloom.ir.stmt import Store
from tenloom.ir.support.registry import Registry
from tenloom.ir.transform import PassContext
from tenloom.runtime.module import Module, ModuleGroup, Program
from tenloom.runtime.native import ABI, NativeCode, NativeModule, require_runnable
from tenloom.runtime.support.locks import cached_property
from tenloom.target import Target
from tenloom.target.processor import Processor

KERNEL_VERSION = 2  # A kernel that has its flat function is still written as version 1.

# Each kind's newest version, and the function that reads every version of it.
READERS: Registry[tuple[int, Callable[[Record], Any]]] = Registry()


def dumps(stored: Any) -> bytes:
    """The archive of anything that has `to_record`."""
    return pack(stored.to_record())


def loads(data: bytes | mmap, what: str = "this pickle") -> Any:
    """What `data` holds. Several archives, as in a library of several objects, make a group."""
    records = unpack(data, what)
    if not records:
        raise ArgumentError(
            diagnosis(
                f"cannot load {what}, in which tenloom stored nothing",
                "Give a file from save or export_library, or a library linked from saved objects.",
                "An .onnx or a .pt2 file goes to tl.compile. Files that TVM saved are not read.",
            )
        )
    if len(records) == 1:
        return restore(records[0], what)
    try:
        return restore(Record("group", parts=records), what)
    except ArgumentError as error:
        raise ArgumentError(f"cannot load {what} as one module: {error}") from None


def restore(record: Record, what: str = "this file") -> Any:
    newest, read = READERS.find(record.kind) or (0, None)
    if read is None or record.version > newest:
        raise too_new(what, f"It holds a {record.kind!r} in version {record.version}.")
    try:
        return read(record)
    except TenloomError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as fault:
        raise damaged(what, f"Its {record.kind} is malformed: {fault!r}.") from fault


def module_record(module: Module) -> Record:
    if isinstance(module, ModuleGroup):
        return Record("group", parts=[x.to_record() for x in module.functions.values()])
    if module.program is None:
        raise ArgumentError(
            diagnosis(f"cannot store {module!r} on its own", "Store the module that build gave.")
        )
    if isinstance(module.program, _DeferredProgram):
        return module.program.record
    return kernel_record(module.program, module.code if isinstance(module, NativeModule) else None)


def kernel_record(program: Program, code: NativeCode | None = None) -> Record:
    fields: dict[str, Any] = {"name": program.function.name, "target": program.target}
    saved: dict[str, Any] = {"function": program.function}
    blobs = {}
    if code:
        processor = code.processor
        fields["machine"] = {
            "abi": ABI,
            "triple": processor.triple,
            "cpu": processor.cpu,
            "attributes": processor.features,
            "features": sorted(processor.required),
        }
        saved |= {"checks": code.checks, "python_calls": code.python_calls}
        blobs["object"] = code.object_code
    return Record("kernel", 1, fields, {"program": save_json(saved).encode(), **blobs})


def deferred_record(program: Program, code: NativeCode | None, loops: Function) -> Record:
    """A kernel whose function is made only if someone asks for more than a call.

    A stub that writes the same outputs takes the function's place. The `loops` that lower to it
    are kept too, since they take a tenth of the time to save.
    """
    function = program.function
    if code is None or foreign_calls(function):
        return kernel_record(program, code)
    writes = tuple(Store(x, (ZERO,), Load(x, (ZERO,))) for x in function.outputs)
    record = kernel_record(Program(replace(function, body=writes), program.target), code)
    blobs = {**record.blobs, "function": save_json(loops).encode()}
    return replace(record, version=KERNEL_VERSION, blobs=blobs)


class _DeferredProgram(Program):
    record: Record

    def __init__(self, record: Record) -> None:
        vars(self).update(record=record, target=record.fields["target"])

    def _lowered(self) -> Function:
        with PassContext():  # No kernel is cached that a user's own passes changed.
            return flat_function(
                load_json(bytes(self.record.blobs["function"])), Target(self.target)
            )

    function: Any = cached_property(_lowered)


def read_group(record: Record) -> Module:
    return ModuleGroup([restore(part) for part in record.parts])


def processor_of(record: Record) -> Processor:
    """What the machine code in a kernel's record was made for."""
    machine = record.fields["machine"]
    features = frozenset(machine["features"])
    return Processor(machine["triple"], machine["cpu"], machine["attributes"], features)


def read_kernel(record: Record) -> Module:
    saved = load_json(bytes(record.blobs["program"]))
    program = Program(saved["function"], record.fields["target"])
    if "function" in record.blobs:
        program = _DeferredProgram(record)
    if "machine" not in record.fields:
        return compile_flat(program.function, Target(program.target))
    processor = processor_of(record)
    require_runnable(record.fields["name"], processor)
    if record.fields["machine"]["abi"] != ABI:
        # The code expects another runtime than this one, so it is made again from the program.
        return compile_flat(program.function, Target("llvm"))
    object_code = bytes(record.blobs["object"])
    code = NativeCode(processor, object_code, saved["checks"], saved["python_calls"])
    return reload_function(saved["function"], code, program)


READERS.update(kernel=(KERNEL_VERSION, read_kernel), group=(1, read_group))
