"""Object files for a system's linker: functions that C can call, the runtime, and an archive.

The runtime's symbols are weak, so all the objects of a program share one pool of threads.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.resources import files

from tenloom.codegen.llvm import emit_kernel, toolchain
from tenloom.codegen.llvm.values import identifier, memory_type
from tenloom.driver.kernel import target_for
from tenloom.driver.shipping.archive import Chunk
from tenloom.driver.shipping.embedding import Embedded
from tenloom.driver.shipping.reporting import format_of, reporting
from tenloom.driver.shipping.stored_kernels import StoredKernel
from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import LE, SizeVar, Var
from tenloom.ir.function import Function
from tenloom.ir.stmt import Check
from tenloom.runtime.module import Module, Storable
from tenloom.runtime.native import NativeModule
from tenloom.runtime.support.threads import processor_functions
from tenloom.target import Target

_SYSTEMS = "linux", "darwin"  # Each has a file of what `standalone.ll` leaves to it.


def c_name(function: Function) -> str:
    """The prefix keeps a kernel named `main` or `read` from standing in for another function."""
    return f"tl_{identifier(function.name)}"


def why_not_for_c(module: Module) -> str | None:
    """What keeps a C program from calling one function, if anything does."""
    if not isinstance(module, NativeModule | StoredKernel):
        return "Only what is built for 'llvm' can be called from C."
    if module.code.python_calls:
        return f"It calls the Python function '{module.code.python_calls[0].name}'."
    if module.code.processor.system not in _SYSTEMS:
        return "The runtime needs POSIX threads, as on Linux and macOS."
    return None


def functions_for_c(stored: Storable) -> dict[str, Function]:
    """The functions that an object file exports, by their names in C."""
    found: dict[str, Function] = {}
    for module in _functions(stored):
        if module.program and not why_not_for_c(module):
            function = module.program.function
            if (first := found.setdefault(c_name(function), function)) is not function:
                names = f"'{first.name}' and '{function.name}'"
                what = f"{names} would both be named {c_name(function)} in C"
                raise ArgumentError(
                    diagnosis(what, "Give each a name of ASCII letters of its own.")
                )
    return found


def object_target(stored: Storable) -> Target:
    natives = [x for x in _functions(stored) if isinstance(x, NativeModule)]
    return target_for(natives[0].code.processor) if natives else Target("llvm")


def object_file(stored: Storable) -> list[Chunk]:
    """It holds all of `stored` for `load_module`, and as much as C can call."""
    target = object_target(stored)
    texts = [_exported(function, target) for function in functions_for_c(stored).values()]
    return object_of(Embedded(stored.to_record()), texts, target)


def object_of(archive: Embedded, texts: Sequence[str], target: Target) -> list[Chunk]:
    """An object file of an archive and some modules of IR, with the runtime if there are any."""
    modules = [archive.definition(target), *texts, *(_runtime(target) if texts else ())]
    machine = toolchain.machine(target.triple, target.cpu, target.features)
    with toolchain.parsed(machine, *modules) as module:
        toolchain.optimize(machine, module)
        return archive.filled_in(toolchain.object_code(machine, module))


def exporting(names: Mapping[str, str], texts: Sequence[str], target: Target) -> str:
    """The modules as one, whose only visible symbols are the keys of `names`, under its values."""
    machine = toolchain.machine(target.triple, target.cpu, target.features)
    with toolchain.parsed(machine, *texts) as module:
        for value in (*module.functions, *module.global_variables):
            if value.name in names:
                value.name = names[value.name]
            elif not (value.is_declaration or value.name.startswith("llvm.")):
                value.linkage = "internal"
        return str(module)


def bitcode(module: Module) -> bytes:
    """What `get_source("ll")` gives, in LLVM's binary form."""
    target = object_target(module)
    machine = toolchain.machine(target.triple, target.cpu, target.features)
    if len(module.functions) > 1:
        raise ArgumentError(
            diagnosis(f"cannot save all of {module!r} as bitcode", "Save module[name] for each.")
        )
    with toolchain.parsed(machine, module.get_source("ll")) as parsed:
        return bytes(parsed.as_bitcode())


def _functions(stored: Storable) -> list[Module]:
    return [*stored.functions.values()] if isinstance(stored, Module) else []


def _runtime(target: Target) -> list[str]:
    pool, scratch, workspace, start, system = (
        files(package).joinpath(name).read_text(encoding="utf-8")
        for package, name in (
            ("tenloom.runtime.support", "pool.ll"),
            ("tenloom.runtime.support", "scratch.ll"),
            ("tenloom.runtime.support", "workspace.ll"),
            ("tenloom.driver.shipping", "standalone.ll"),
            ("tenloom.driver.shipping", f"{target.processor.system}.ll"),
        )
    )
    texts = pool + processor_functions(target.triple), scratch, workspace, start + system
    return [re.sub(r"(?m)^define (?!internal)", "define weak ", text) for text in texts]


def _exported(function: Function, target: Target) -> str:
    """A module whose only visible symbol is the function's name in C."""
    source = emit_kernel(replace(function, body=(*_size_checks(function), *function.body)), target)
    values = (*function.params, *function.sizes)
    types = ["ptr" if isinstance(x, Buffer) else memory_type(x.dtype) for x in values]
    params = [f"{kind} %p{n}" for n, kind in enumerate(types)]
    formats = {cause: format_of(check.message) for cause, check in enumerate(source.checks, 1)}
    no_memory = format_of([f"'{function.name}' cannot allocate "]) + "%llu bytes of scratch"
    entry = reporting(c_name(function), params, source.symbol, formats, no_memory)
    declaration = f"declare i32 @{source.symbol}({', '.join([*params, 'ptr'])})"
    names = {c_name(function): c_name(function)}
    return exporting(names, [source.text, f"{entry}\n{declaration}"], target)


def _size_checks(function: Function) -> list[Check]:
    """What the kernel assumes of its sizes, and an array in Python would guarantee."""
    extents = {extent for buffer in function.buffers for extent in buffer.shape}
    return [
        Check(
            LE(ops.const(0, var.dtype), var),
            (f"the size '{var.name}' of '{function.name}' must not be negative, but is ", var),
        )
        for var in (*function.params, *function.sizes)
        if isinstance(var, SizeVar) or (isinstance(var, Var) and var in extents)
    ]
