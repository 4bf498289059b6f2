"""`tl.compile`."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from tenloom.auto.building.collector import seldom_collecting
from tenloom.errors import ArgumentError, diagnosis
from tenloom.frontend.model.interface import Interface, input_slots, output_slots
from tenloom.frontend.model.model import Model, bound_arguments
from tenloom.frontend.model.sources import Examples, Source, graph_source, marked_axes, onnx_source
from tenloom.frontend.model.state import State
from tenloom.frontend.model.versions import Version, Versions
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import BOOL
from tenloom.ir.expr import SizeVar
from tenloom.ir.function import Function, IRModule
from tenloom.ir.index import as_index
from tenloom.ir.visit import substitute
from tenloom.relax import function as graphs
from tenloom.relax.backend.writing.constants import shared
from tenloom.relax.building import build
from tenloom.relax.frontend.imported import Imported, Known, NeedsInput, Passing
from tenloom.relax.padding.skipping import PADDING_MASK
from tenloom.relax.precision.formats import check_precision
from tenloom.runtime.signature import Signature
from tenloom.target import Target

SUFFIXES = {".onnx": "onnx", ".pt2": "torch"}  # With the package that reads each.
_SOURCES = (
    "Give the path of an .onnx or .pt2 file, a ModelProto, a torch.nn.Module, an ExportedProgram "
    "or an IRModule."
)


@seldom_collecting()
def compile(
    source: Any,
    inputs: Any = None,
    *,
    target: str | Target = "llvm",
    symbolic: Any = None,
    precision: str | None = None,
    padding: str | None = None,
) -> Model:
    """Compile a whole model, into something to call, to profile and to save.

    `source` is the path of an `.onnx` or `.pt2` file, an `onnx.ModelProto`, a `torch.nn.Module`, an
    `ExportedProgram` or an `IRModule`. `inputs` is a tuple or a dict of example inputs, which a
    module needs, and whose sizes are those to plan for. `symbolic` is as for `jit`. `padding` names
    the input that marks the real positions of a batch: only those are computed, and results are
    zero at the others. `precision` is "bfloat16", "int8" or "int4", for the large products and
    their weights. Inputs and results keep their types.
    """
    machine, examples = Target(target), as_examples(inputs)
    check_precision(precision, machine)
    opened = _source(source, examples, symbolic)
    _require_symbolic(opened.interface, symbolic)
    return compiled(settled(with_padding(opened, padding)), machine, examples, precision=precision)


def with_padding(source: Source, padding: str | None) -> Source:
    """A source whose graph is marked to skip the positions that the input `padding` marks."""

    def translate(known: Known) -> Any:
        imported, result = source.translate(known)
        names = [x.name for x in imported.inputs if x.passing != Passing.FIXED]
        if padding not in names:
            what = f"padding={padding!r} names no input of the model"
            raise ArgumentError(diagnosis(what, f"Its inputs are {', '.join(map(repr, names))}."))
        for position in imported.written:
            name = imported.inputs[position].name
            what = f"padding= cannot apply to a model that writes to its input '{name}'"
            raise ArgumentError(diagnosis(what))
        for name in imported.state:
            raise ArgumentError(
                diagnosis(f"padding= cannot apply to a model that writes its '{name}'")
            )
        main = imported.mod["main"].with_attr(PADDING_MASK, names.index(padding))
        return replace(imported, mod=IRModule({**imported.mod, "main": main})), result

    return source if padding is None else source._replace(translate=translate)


def settled(source: Source) -> Source:
    """A source whose one import is done, unless that has to wait for the inputs of a call."""
    try:
        translation = source.translate(Known())
    except NeedsInput:
        return source
    interface = replace(source.interface, inputs=input_slots(translation[0]))
    return Source(interface, lambda _: translation, is_settled=True)


def compiled(
    source: Source,
    target: Target,
    examples: Examples | None,
    sizes: Mapping[str, int] = {},
    precision: str | None = None,
) -> Model:
    """`sizes` are those to plan for where there are no `examples`."""
    interface = source.interface
    arguments = examples and bound_arguments(interface.inputs, interface.bind(*examples))
    builder = partial(_version, source, target, sizes, precision)
    if source.is_settled:  # The model does not keep the builder, which has a copy of the weights.
        versions = Versions(interface.inputs, None, [(((), ()), builder(Known(), arguments))])
    else:
        versions = Versions(interface.inputs, builder)
        if arguments is not None:
            versions.find(arguments)
    state = source.translate(Known())[0].state if source.is_settled else {}
    return Model(interface, versions, State.starting_at(state), target.built_in)


def as_examples(inputs: Any) -> Examples | None:
    """The arguments of a call, from a tuple, a dict or one array."""
    if inputs is None:
        return None
    if isinstance(inputs, Mapping):
        return Examples((), dict(inputs))
    if isinstance(inputs, tuple | list):
        return Examples(tuple(inputs), {})
    if hasattr(inputs, "__dlpack__"):
        return Examples((inputs,), {})
    what = f"inputs must be a tuple or a dict of example inputs, but got a {type(inputs).__name__}"
    raise ArgumentError(diagnosis(what, "Give options by name, as in target='llvm'."))


def _source(source: Any, examples: Examples | None, symbolic: Any) -> Source:
    if isinstance(source, graphs.Function):
        source = IRModule({"main": source})
    if isinstance(source, IRModule):
        return graph_source(source)
    if isinstance(source, str | os.PathLike):
        return file_source(Path(source), examples, symbolic)
    if (onnx := sys.modules.get("onnx")) and isinstance(source, onnx.ModelProto):
        return onnx_source(source, examples, symbolic)
    torch = sys.modules.get("torch")
    if not torch or not isinstance(source, torch.nn.Module | torch.export.ExportedProgram):
        raise ArgumentError(diagnosis(f"cannot compile a {type(source).__name__}", _SOURCES))
    from tenloom.frontend.model import pytorch

    if isinstance(source, torch.nn.Module):
        return pytorch.module_source(source, examples, symbolic)
    return pytorch.program_source(source, symbolic, "program")


def file_source(path: Path, examples: Examples | None, symbolic: Any) -> Source:
    """An `.onnx` or a `.pt2` file."""
    package = SUFFIXES.get(path.suffix.lower())
    if package is None:
        advice = "Open it with tl.load." if path.suffix == ".tenloom" else _SOURCES
        what = f"cannot compile '{path}', which is not named as an .onnx or a .pt2 file is"
        raise ArgumentError(diagnosis(what, advice))
    if find_spec(package) is None:
        what = f"reading '{path}' needs the package {package}, which is not installed"
        raise ArgumentError(diagnosis(what, f"Run: pip install 'tenloom[{package}]'"))
    if package == "onnx":
        return onnx_source(path, examples, symbolic)
    from tenloom.frontend.model import pytorch

    return pytorch.program_source(pytorch.read_program(path), symbolic, path.stem)


def _require_symbolic(interface: Interface, symbolic: Any) -> None:
    for slot, axis in marked_axes(interface, symbolic):
        if slot.shape and isinstance(length := slot.shape[axis], int):
            what = f"symbolic marks axis {axis} of '{slot.name}', which the model fixes at {length}"
            advice = "Leave it unmarked, or find what in the model depends on that length."
            raise ArgumentError(diagnosis(what, advice))


def _version(
    source: Source,
    target: Target,
    sizes: Mapping[str, int],
    precision: str | None,
    known: Known,
    arguments: Sequence[Any] | None,
    older: Iterable[Version] = (),
) -> Version:
    imported, result = source.translate(known)
    typical = sizes if arguments is None else _typical_sizes(imported, arguments)
    built = build(imported.mod, target, sizes=typical, fast_math=True, precision=precision)
    if others := [x for version in older for x in version.built.constants]:
        built.constants = shared(built.constants, others)
    outputs, written = output_slots(imported), tuple(imported.written)
    return Version(built, outputs, result, written, imported.has_seed)


def _typical_sizes(imported: Imported, arguments: Sequence[Any]) -> dict[str, int]:
    """The sizes in a call with `arguments`. Shapes that do not fit are refused before the build."""
    main = imported.mod["main"]
    variables = {var: SizeVar(var.name) for var in main.sizes}
    ports = [x for x in imported.inputs if x.passing != Passing.FIXED]
    buffers = [
        Buffer(x.name, BOOL, tuple(substitute(as_index(y), variables) for y in p.struct_info.shape))
        for x, p in zip(ports, main.params, strict=False)
    ]
    signature = Signature(
        Function("main", tuple(buffers), ()), [f"input '{x.name}'" for x in ports]
    )
    shapes = [getattr(x, "shape", x) for x in arguments if x is not None]
    sizes = signature.sizes_for([(np.dtype(bool), shape) for shape in shapes])
    return {var.name: int(value) for var, value in sizes.items()}
