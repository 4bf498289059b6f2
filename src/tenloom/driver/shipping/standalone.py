"""Object files for a system's linker: functions that C can call, the runtime, and an archive.

The runtime's symbols are weak, so all the objects of a program share one pool of threads.
"""

from __future__ import annotations

import hashlib
import re
from dataclasses import replace
from importlib.resources import files

from tenloom.codegen.llvm import emit_kernel, toolchain
from tenloom.codegen.llvm.values import identifier, memory_type
from tenloom.driver.kernel import target_for
from tenloom.driver.shipping.records import dumps
from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import UINT64
from tenloom.ir.expr import LE, Expr, SizeVar, Var
from tenloom.ir.function import Function
from tenloom.ir.stmt import Check
from tenloom.runtime.module import Module, Storable
from tenloom.runtime.native import NativeModule
from tenloom.runtime.slots import FAILURE_SLOTS
from tenloom.runtime.support.threads import spin_hint
from tenloom.target import Target

_SYSTEMS = "linux", "darwin"  # Each has a file of what `standalone.ll` leaves to it.


def c_name(function: Function) -> str:
    """The prefix keeps a kernel named `main` or `read` from standing in for another function."""
    return f"tl_{identifier(function.name)}"


def why_not_for_c(module: Module) -> str | None:
    """What keeps a C program from calling one function, if anything does."""
    if not isinstance(module, NativeModule):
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


def object_file(stored: Storable) -> bytes:
    """It holds all of `stored` for `load_module`, and as much as C can call."""
    target, archive = object_target(stored), dumps(stored)
    # A linker keeps what is exported, though nothing refers to it.
    name = f"tenloom_archive_{hashlib.sha256(archive).hexdigest()[:16]}"
    texts = [f"@{name} = weak constant {_byte_array(archive)}"]
    if functions := functions_for_c(stored):
        texts += [_exported(function, target) for function in functions.values()]
        texts += _runtime(target)
    machine = toolchain.machine(target.triple, target.cpu, target.features)
    with toolchain.parsed(machine, *texts) as module:
        toolchain.optimize(machine, module)
        return toolchain.object_code(machine, module)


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
    pool, scratch, start, system = (
        files(package).joinpath(name).read_text(encoding="utf-8")
        for package, name in (
            ("tenloom.runtime.support", "pool.ll"),
            ("tenloom.runtime.support", "scratch.ll"),
            ("tenloom.driver.shipping", "standalone.ll"),
            ("tenloom.driver.shipping", f"{target.processor.system}.ll"),
        )
    )
    texts = pool + spin_hint(target.triple), scratch, start + system
    return [re.sub(r"(?m)^define (?!internal)", "define weak ", text) for text in texts]


def _exported(function: Function, target: Target) -> str:
    """A module whose only visible symbol is the function's name in C."""
    source = emit_kernel(replace(function, body=(*_size_checks(function), *function.body)), target)
    entry = _entry(function, source.symbol, source.checks)
    machine = toolchain.machine(target.triple, target.cpu, target.features)
    with toolchain.parsed(machine, source.text, entry) as module:
        for value in (*module.functions, *module.global_variables):
            is_special = value.name == c_name(function) or value.name.startswith("llvm.")
            if not (value.is_declaration or is_special):
                value.linkage = "internal"
        return str(module)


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


def _entry(function: Function, symbol: str, checks: tuple[Check, ...]) -> str:
    """The function that C calls. It words a failure, whose cause counts from -1 in `formats`."""
    values = (*function.params, *function.sizes)
    types = ["ptr" if isinstance(x, Buffer) else memory_type(x.dtype) for x in values]
    params = [f"{kind} %p{n}" for n, kind in enumerate(types)]
    no_memory = _escaped(f"'{function.name}' cannot allocate ") + "%llu bytes of scratch"
    formats = [no_memory, "", *("".join(map(_conversion, x.message)) for x in checks)]
    texts = [text.encode(errors="replace") + b"\0" for text in formats]
    record = f"[{FAILURE_SLOTS} x i64]"
    slots = range(FAILURE_SLOTS)
    return "\n".join(
        [
            *(
                f"@format.{n} = private constant {_byte_array(text)}"
                for n, text in enumerate(texts)
            ),
            f"@format.table = private constant [{len(texts)} x ptr]",
            f"  [{', '.join(f'ptr @format.{n}' for n in range(len(texts)))}]",
            f"define i32 @{c_name(function)}({', '.join(params)}) nounwind {{",
            f"  %failure = alloca {record}",
            f"  store {record} zeroinitializer, ptr %failure",
            "  call void @tenloom_start()",
            f"  %status = call i32 @{symbol}({', '.join([*params, 'ptr %failure'])})",
            "  %failed = icmp ne i32 %status, 0",
            "  br i1 %failed, label %report, label %done",
            "report:",
            f"  %words = load {record}, ptr %failure",
            *(f"  %word{n} = extractvalue {record} %words, {n}" for n in slots),
            "  %number = add i64 %word0, 1",
            "  %row = getelementptr ptr, ptr @format.table, i64 %number",
            "  %format = load ptr, ptr %row",
            "  %message = call ptr @tenloom_last_error()",
            "  call i32 (ptr, i64, ptr, ...) @snprintf(ptr %message, i64 512, ptr %format,",
            f"    {', '.join(f'i64 %word{n}' for n in slots[1:])})",
            "  ret i32 1",
            "done:",
            "  ret i32 0",
            "}",
            "declare void @tenloom_start()",
            "declare ptr @tenloom_last_error()",
            "declare i32 @snprintf(ptr, i64, ptr, ...)",
            f"declare i32 @{symbol}({', '.join([*params, 'ptr'])})",
        ]
    )


def _conversion(part: str | Expr) -> str:
    if isinstance(part, str):
        return _escaped(part)
    return "%llu" if part.dtype == UINT64 else "%lld"


def _escaped(text: str) -> str:
    return text.replace("%", "%%").replace("\0", " ")


def _byte_array(data: bytes) -> str:
    escapes = data.hex("\\")
    return f'[{len(data)} x i8] c"\\{escapes}"'
