"""Adding kernels and graphs to a module."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import function as loops
from tenloom.ir.callees import GlobalVar
from tenloom.ir.text.expressions import identifier
from tenloom.lowering.defined_function import DefinedFunction, hash_of, with_definition
from tenloom.lowering.size_limits import INDEX_BITS
from tenloom.relax.expr import Call, Expr, Tuple, describe
from tenloom.relax.kernels.definitions import kernel_definition
from tenloom.relax.op.base import as_placeholder, info_of
from tenloom.relax.op.calls import call_tir
from tenloom.relax.struct_info import ShapeStructInfo, TupleStructInfo
from tenloom.tensor.definition import Definition
from tenloom.tensor.graph import operations
from tenloom.tensor.scan import ScanOp
from tenloom.tensor.tensor import PlaceholderOp, Tensor, as_tensors


class Functions(dict[str, Any]):
    """The functions of a module that is growing. No new one takes a name in `reserved`.

    Each kernel that was written as loops is given its definition here, if it has one.
    """

    def __init__(self, functions: Mapping[str, Any]) -> None:
        super().__init__({name: with_definition(x) for name, x in functions.items()})
        self.reserved: set[str] = set()
        self._added: dict[tuple[str, str], str] = {}
        self._counts: Counter[str] = Counter()

    def add(self, function: Any, hint: str) -> GlobalVar:
        """Name a function, unless an equal one has been added with the same `hint`."""
        key = identifier(str(hint)), hash_of(function).structure
        if key not in self._added:
            self._added[key] = self.add_unique(function, hint).name
        return GlobalVar(self._added[key], self[self._added[key]])

    def add_unique(self, function: Any, hint: str) -> GlobalVar:
        """Give a function a new name. This spares a hash of all the weights that a graph holds."""
        name = stem = identifier(str(hint))
        while name in self or name in self.reserved:
            self._counts[stem] += 1
            name = f"{stem}{self._counts[stem]}"
        self[name] = with_definition(named(function, name))
        return GlobalVar(name, self[name])

    def call(
        self,
        definition: Definition,
        args: Sequence[Expr],
        hint: str,
        is_tuple: bool,
        replaced: Sequence[str] = (),
        attrs: Mapping[str, Any] | None = None,
    ) -> Call:
        """Add the kernel of a definition that is in the caller's sizes, and call it.

        It keeps the limit on sizes of any kernel that it `replaced`.
        """
        own = {"tir.noalias": True, **(attrs or {})}
        if any(INDEX_BITS in self[name].attrs for name in replaced):
            own[INDEX_BITS] = 32
        kernel = DefinedFunction(definition, name=hint, is_private=True).with_attr(own)
        outputs = definition.outputs if is_tuple else definition.outputs[0]
        return call_tir(self.add(kernel, hint), Tuple(args), info_of(outputs), definition.scalars)


def named(function: Any, name: str) -> Any:
    is_other = isinstance(function, loops.Function) and function.name != name
    return function.relabelled(name=name) if is_other else function


def te_call(
    functions: Functions,
    name: str,
    define: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    attrs: Mapping[str, Any] | None,
) -> Call:
    """A call of the kernel that `define` gives for some values of a graph, and other arguments."""
    tensors: dict[Expr, Tensor] = {}

    def converted(arg: Any) -> Any:
        info = arg.struct_info if isinstance(arg, Expr) else None
        if isinstance(arg, GlobalVar):
            raise DefinitionError(diagnosis(f"cannot pass {describe(arg)} to '{name}'"))
        if isinstance(info, ShapeStructInfo):
            return list(info.shape)
        if isinstance(info, TupleStructInfo):
            return [converted(field) for field in arg]
        if info is not None:
            return tensors.setdefault(arg, as_placeholder(arg))
        if isinstance(arg, Mapping):
            return {key: converted(item) for key, item in arg.items()}
        return type(arg)(map(converted, arg)) if type(arg) in (list, tuple) else arg

    result = define(*converted(list(args)), **converted(kwargs))
    outputs = as_tensors(result, f"the results of '{name}'")
    ops = operations(x.op for x in outputs)
    states = [x for op in ops if isinstance(op, ScanOp) for x in op.state_placeholder]
    for op in ops:
        if isinstance(op, PlaceholderOp) and op.output(0) not in {*tensors.values(), *states}:
            what = f"'{name}' reads the placeholder '{op.name}', which is no value of the graph"
            raise DefinitionError(diagnosis(what, "Pass each tensor that it reads as an argument."))
    for var in (x for op in ops for x in op.free_vars if not x.dtype.is_integer):
        what = f"'{name}' uses the {var.dtype} variable '{var.name}', which is no size of the graph"
        raise DefinitionError(diagnosis(what, "Pass it in a tensor with no axes."))
    if not outputs:
        raise DefinitionError(diagnosis(f"'{name}' gives no tensor"))
    definition = kernel_definition(list(tensors.values()), outputs)
    return functions.call(definition, list(tensors), name, len(outputs) > 1, attrs=attrs)
