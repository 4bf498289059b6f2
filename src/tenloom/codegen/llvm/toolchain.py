"""The calls into LLVM. llvmlite takes a lock around each, so threads may share a machine.

This file imports nothing from tenloom, because `trial` runs it in a process of its own.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import llvmlite.binding as llvm


@cache
def machine(triple: str, cpu: str, features: str, optimizes: bool = True) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    target = llvm.Target.from_triple(triple)
    level = 2 if optimizes else 0
    return target.create_target_machine(cpu, features, level, reloc="pic", codemodel="small")


@contextmanager
def parsed(machine: Any, text: str, *others: str, first_wins: bool = False) -> Iterator[Any]:
    """The texts as one verified module. It has its own context, since a context only ever grows.

    A symbol that two of them define is an error, unless the `first_wins`.
    """
    with llvm.create_context() as context, _parse(machine, text, context) as module:
        for other in others:
            addition = _parse(machine, other, context)
            if first_wins:
                taken = _exported(module)
                for name, value in _exported(addition).items():
                    if name in taken:
                        value.linkage = "weak_any"
            module.link_in(addition)
        yield module


def _exported(module: Any) -> dict[str, Any]:
    """The definitions that clash with another module's of the same name."""
    values = [x for x in (*module.functions, *module.global_variables) if not x.is_declaration]
    return {x.name: x for x in values if x.linkage.name not in ("internal", "private", "appending")}


def _parse(machine: Any, text: str, context: Any) -> Any:
    module = llvm.parse_assembly(text, context)
    try:
        module.verify()
    except RuntimeError:
        module.close()  # The traceback would keep it alive for longer than its context.
        raise
    module.triple = machine.triple
    module.data_layout = str(machine.target_data)
    return module


def optimize(machine: Any, module: Any) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = True
    with llvm.create_pass_builder(machine, options) as builder:
        _run(builder.getModulePassManager(), module, builder)


def object_code(machine: Any, module: Any) -> bytes:
    """An object file, or for NVPTX, which has none, the text that its driver loads."""
    if machine.triple.startswith("nvptx"):
        return str(machine.emit_assembly(module)).encode()
    return bytes(machine.emit_object(module))


def drop_unused(machine: Any, module: Any) -> None:
    """Remove the internal definitions and the declarations that nothing refers to."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    with llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()) as builder:
        _run(passes, module, builder)


def _run(passes: Any, module: Any, builder: Any) -> None:
    passes.run(module, builder)
    # The manager's own `close` frees nothing: an empty method of a base class hides the real one.
    llvm.ffi.lib.LLVMPY_DisposeNewModulePassManger(passes)
    passes.detach()
