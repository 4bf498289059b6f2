"""The passes that a user adds to lowering, with the setting "tir.add_lower_pass"."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from tenloom.errors import DefinitionError, InternalError, diagnosis
from tenloom.ir.function import Function, IRModule
from tenloom.ir.stmt import For
from tenloom.ir.support.containers import nested
from tenloom.ir.transform import Pass, PassContext
from tenloom.ir.verify import verify
from tenloom.ir.visit import map_exprs, statements
from tenloom.lowering.program import missing_arguments
from tenloom.passes.normalize.gather_imports import gather_imports
from tenloom.passes.safety.check_ranges import unchecked

LAST_PHASE = 2  # Those with higher numbers run with it, in order.


def user_passes(phase: int) -> list[tuple[str, Callable[[Function], Function]]]:
    """The current context's passes for a phase, with their names."""
    added = PassContext.current().config.get("tir.add_lower_pass", ())
    chosen = sorted((x for x in added if min(x[0], LAST_PHASE) == phase), key=lambda x: x[0])
    return [(f"{x.info.name} (phase {number})", partial(_run, x, phase)) for number, x in chosen]


def _run(step: Pass, phase: int, function: Function) -> Function:
    shown = replace(function, body=nested(function.body))
    (new,) = step(IRModule({function.name: shown})).values()
    new = gather_imports(replace(new, body=map_exprs(new.body, unchecked), level=function.level))
    if phase and any(isinstance(x, For) and x.thread for x in statements(new.body)):
        what = f"the pass {step.info.name} binds a loop to a thread, but kernels are already made"
        raise DefinitionError(diagnosis(what, "Add it in phase 0."))
    try:
        if not missing_arguments(function):
            verify(new)  # LLVM ends the process on some of what this refuses.
    except InternalError as fault:
        raise DefinitionError(diagnosis(f"the pass {step.info.name} made {fault}")) from None
    return new
