"""Sources of models, each behind one interface. Those of PyTorch are in `pytorch`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tenloom.errors import ArgumentError, diagnosis
from tenloom.frontend.jit.marks import Marks
from tenloom.frontend.model import trees
from tenloom.frontend.model.arrays import argument
from tenloom.frontend.model.interface import Interface, Slot, input_slots
from tenloom.frontend.model.trees import Branch, Tree
from tenloom.ir.function import IRModule
from tenloom.relax import expr as graph
from tenloom.relax.bindings import BindingBlock, SeqExpr, VarBinding
from tenloom.relax.frontend.imported import Dimensions, Imported, Known, Passing, Port
from tenloom.relax.function import Function
from tenloom.relax.struct_info import TupleStructInfo
from tenloom.relax.transform.base import graphs


class Examples(NamedTuple):
    """The arguments of a typical call."""

    args: tuple[Any, ...]
    named: dict[str, Any]


class Source(NamedTuple):
    """`translate` gives the import and the structure of its result. It may raise `NeedsInput`."""

    interface: Interface
    translate: Callable[[Known], tuple[Imported, Tree]]
    is_settled: bool = False  # Whether it never does.


def onnx_source(source: Any, examples: Examples | None, symbolic: Any) -> Source:
    """A path or a `ModelProto`. The axes that `symbolic` marks replace the declared ones."""
    from tenloom.relax.frontend.onnx import OnnxModel

    model = OnnxModel(source)
    name = source.stem if isinstance(source, Path) else source.graph.name or "model"
    slots = [Slot(key, dtype=dtype, shape=shape) for key, (dtype, shape) in model.inputs.items()]
    parameters: dict[str, Tree] = {x.name: n for n, x in enumerate(slots)}
    marks = Marks(symbolic, name, parameters)
    if examples and any(x.shape is None for x in slots):
        values = Interface(name, parameters, slots).bind(*examples)
        slots = [_with_rank(x, value, marks) for x, value in zip(slots, values, strict=True)]
    slots = [x._replace(shape=_marked(x, marks)) for x in slots]
    shapes = {
        x.name: x.shape for x in slots if x.shape is not None and x.shape != model.inputs[x.name][1]
    }

    def translate(known: Known) -> tuple[Imported, Tree]:
        imported = model.translate(Known({**shapes, **known.shapes}, known.values))
        count = len(imported.outputs)
        return imported, 0 if count == 1 else Branch("tuple", range(count))

    return Source(Interface(name, parameters, slots), translate)


def _with_rank(slot: Slot, example: Any, marks: Marks) -> Slot:
    """An input that has marks but no declared shape takes its other axes from its example."""
    if slot.shape is None and marks.of_axes(slot.name, shape := argument(slot, example).shape):
        return slot._replace(shape=shape)
    return slot


def _marked(slot: Slot, marks: Marks) -> Dimensions | None:
    if slot.shape is None:
        return None
    shape: Any = tuple(slot.shape)
    marked = marks.of_axes(slot.name, shape)
    if not marked:
        return slot.shape
    unnamed = {axis: x if isinstance(x, str) else None for axis, x in enumerate(shape)}
    names = {axis: unnamed[axis] if mark is True else mark for axis, mark in marked.items()}
    return [names.get(axis, extent) for axis, extent in enumerate(shape)]


def graph_source(mod: IRModule) -> Source:
    """The graph "main" of a module, or its only public one, with its tuples taken apart."""
    public = [name for name, x in graphs(mod).items() if not x.is_private] or [*graphs(mod)]
    if "main" not in graphs(mod) and len(public) != 1:
        what = f"tl.compile needs one graph, but the module has {', '.join(public) or 'none'}"
        raise ArgumentError(diagnosis(what, "Name one 'main'. Kernels alone go to tl.build."))
    name = "main" if "main" in graphs(mod) else public[0]
    flat, parameters, result = _flattened(mod[name])
    others = {key: x.without_attr("global_symbol") for key, x in graphs(mod).items()}
    members = {key: others.get(key, x) for key, x in mod.items() if key != name}
    inputs = [_port(x.name_hint, x.struct_info) for x in flat.params]
    outputs = [_port(f"output_{n}", x) for n, x in enumerate(flat.ret_struct_info.leaves)]
    imported = Imported(IRModule({**members, "main": flat}), inputs, outputs)
    return Source(Interface(name, parameters, input_slots(imported)), lambda _: (imported, result))


def _port(name: str, info: Any) -> Port:
    return Port(name, Passing.TENSOR if info.dtype else Passing.SHAPE)


def _flattened(function: Function) -> tuple[Function, Mapping[str, Tree], Tree]:
    params: list[graph.Var] = []
    results: list[graph.Expr] = []

    def taken(name: str, info: Any) -> tuple[graph.Expr, Tree]:
        if not isinstance(info, TupleStructInfo):
            params.append(graph.Var(name, info))
            return params[-1], len(params) - 1
        fields = [taken(f"{name}[{n}]", x) for n, x in enumerate(info.fields)]
        return graph.Tuple([x for x, _ in fields]), Branch("tuple", [x for _, x in fields])

    def given(value: graph.Expr) -> Tree:
        if not isinstance(info := value.struct_info, TupleStructInfo):
            results.append(value)
            return len(results) - 1
        fields = [graph.TupleGetItem(value, n) for n in range(len(info.fields))]
        return Branch("tuple", [*map(given, fields)])

    parameters: dict[str, Tree] = {}
    bindings = []
    for param in function.params:
        name = param.name_hint + f"_{len(parameters)}" * (param.name_hint in parameters)
        value, parameters[name] = taken(name, param.struct_info)
        bindings.append(VarBinding(param, value))
    result = given(function.body.body)
    blocks = [BindingBlock(bindings), *function.body.blocks]
    body = SeqExpr(blocks, graph.Tuple(results))
    flat = Function(params, body, attrs={**function.attrs, "global_symbol": "main"})
    return flat, parameters, result


def marked_axes(interface: Interface, symbolic: Any) -> Iterator[tuple[Slot, int]]:
    """The axes that `symbolic` lists one by one. A plain True asks only for what can be had."""
    marks = Marks(symbolic, interface.name, interface.parameters)
    for parameter, tree in interface.parameters.items():
        if symbolic is not True and not marks.is_variable(parameter):
            for slot in (interface.inputs[n] for n in trees.leaves(tree)):
                shape: Sequence[Any] | None = slot.shape
                if slot.passing == Passing.TENSOR and shape is not None:
                    yield from ((slot, axis) for axis in marks.of_axes(parameter, tuple(shape)))
