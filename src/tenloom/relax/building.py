"""`build`: from a module of graphs to programs and the kernels that they call."""

from __future__ import annotations

import gc
from collections.abc import Mapping
from numbers import Integral
from typing import Any

from tenloom.auto.building.collector import seldom_collecting
from tenloom.auto.building.kernels import build_kernels
from tenloom.auto.building.packing import laid_out
from tenloom.auto.tuning.log import LogName
from tenloom.auto.typical_sizes import planning_for
from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir.dtype import as_dtype
from tenloom.ir.function import IRModule
from tenloom.ir.transform import Pass, Sequential
from tenloom.relax import transform
from tenloom.relax.backend.executable import Executable, KernelSource
from tenloom.relax.backend.writing.callees import called_kernels
from tenloom.relax.backend.writing.constants import Constants
from tenloom.relax.backend.writing.writer import program_of
from tenloom.relax.function import Function
from tenloom.relax.kernels.members import named
from tenloom.relax.pipeline import lowered, with_tuned_kernels
from tenloom.relax.precision.formats import check_precision
from tenloom.relax.transform.base import by_name, graphs
from tenloom.runtime import ndarray
from tenloom.target import Target

_WORTH_COLLECTING = 1 << 28  # Bytes of weights. Graphs have cycles, which take 0.1 s to find.


def get_pipeline(name: str = "zero") -> Pass:
    """The passes that take operators to fused kernels, for any target."""
    if name not in ("zero", "default", "default_build"):
        advice = "Use 'zero', 'default' or 'default_build', which are the same here."
        raise ArgumentError(diagnosis(f"no pipeline is named {name!r}", advice))
    steps = transform.LegalizeOps, transform.FoldConstant, transform.FuseOps, transform.FuseTIR
    return Sequential([step() for step in steps])


@seldom_collecting()
def build(
    mod: IRModule | Function,
    target: str | Target | None = None,
    params: Mapping[Any, Any] | None = None,
    pipeline: str | Pass | None = "default_build",
    exec_mode: str = "bytecode",
    *,
    log: LogName = None,
    sizes: Mapping[str, int] | None = None,
    fast_math: bool = False,
    precision: str | None = None,
) -> Executable:
    """Compile the public graphs of a module, through whichever passes it has not had yet.

    `params` gives constants for the parameters that it names. A `pipeline` that is a pass runs
    first. `exec_mode` is TVM's, and changes nothing. `log` is where `tune` wrote, if that was not
    the usual place. `sizes` has typical values of symbolic sizes, by name, to plan for. With
    `fast_math`, convolutions may use Winograd's algorithm, which has twice their rounding error,
    and products may take subnormal numbers for zero. `precision` is as for `tl.compile`.
    """
    machine = Target((Target.current() or "llvm") if target is None else target)
    check_precision(precision, machine)
    if isinstance(mod, Function):
        mod = IRModule({mod.attrs.get("global_symbol", "main"): mod})
    if not isinstance(mod, IRModule) or not graphs(mod):
        advice = "Give it a module with an R.function. Kernels alone go to tl.build."
        raise ArgumentError(diagnosis("relax.build found no graph to build", advice))
    entries = [name for name, graph in graphs(mod).items() if not graph.is_private]
    entries = entries or [name for name in graphs(mod) if not mod[name].attrs.get("Primitive")]
    with machine:
        mod = _with_params(mod, entries, by_name(params, "params"))
        if callable(pipeline):
            mod = pipeline(mod)
        elif pipeline is not None:
            get_pipeline(pipeline)
        # A compiled model's kernels are in no default log, and tuned ones would stay wide.
        if not precision and (log is not None or not fast_math):
            mod = with_tuned_kernels(mod, entries, machine, log)
        with planning_for(_typical(mod, by_name(sizes, "sizes"))):
            mod = lowered(mod, entries, machine, fast_math, precision)
    kernels = {name: x for entry in entries for name, x in called_kernels(mod[entry], mod).items()}
    functions = [named(function, name) for name, function in kernels.items()]
    built = dict(zip(kernels, build_kernels(functions, machine, log), strict=True))
    constants = Constants()
    programs = [program_of(name, mod, built, constants) for name in entries]
    modules = {name: kernel.module for name, kernel in built.items()}
    unpacked = [(x.data.memory, packing) for x, packing in constants]
    del mod, constants  # What the passes made of each weight is then freed as it is packed.
    if sum(x.nbytes for x, _ in unpacked) > _WORTH_COLLECTING:
        gc.collect(1)
    arrays = [ndarray.NDArray(copy, as_dtype(copy.dtype)) for copy in laid_out(unpacked)]
    sources = {x: KernelSource(y, built[x].packings) for x, y in zip(built, functions, strict=True)}
    return Executable(programs, modules, arrays, machine.built_in, sources)


def _with_params(mod: IRModule, entries: list[str], params: Mapping[Any, Any]) -> IRModule:
    unused = dict(params)
    for name in entries:
        keys = {key for param in mod[name].params for key in (param, param.name_hint)}
        if own := {key: value for key, value in params.items() if key in keys}:
            mod = transform.BindParams(name, own)(mod)
            unused = {key: value for key, value in unused.items() if key not in own}
    return transform.BindParams(entries[0], unused)(mod) if unused else mod


def _typical(mod: IRModule, sizes: Mapping[str, int]) -> dict[Any, int]:
    own = [var for graph in graphs(mod).values() for var in graph.sizes]
    for name, value in sizes.items():
        if not any(var.name == name for var in own):
            known = ", ".join(dict.fromkeys(repr(var.name) for var in own)) or "none"
            raise ArgumentError(
                diagnosis(f"no graph has a size named {name!r}", f"They have {known}.")
            )
        if not isinstance(value, Integral) or int(value) < 0:
            what = f"the size {name!r} must be an integer that is not negative, but is {value!r}"
            raise ArgumentError(diagnosis(what))
    return {var: int(sizes[var.name]) for var in own if var.name in sizes}
