"""The kernels of a module, and their definitions."""

from __future__ import annotations

import operator
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import dropwhile
from typing import Any

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import function as loops
from tenloom.ir.callees import GlobalVar
from tenloom.ir.expr import FloatImm, IntImm
from tenloom.ir.saving.equality import structural_equal
from tenloom.ir.stmt import Check
from tenloom.ir.text.expressions import identifier
from tenloom.ir.visit import expressions, walk
from tenloom.lowering.block_form import create_prim_func
from tenloom.lowering.lifting import lifted
from tenloom.relax.expr import Call, Expr, Tuple, describe
from tenloom.relax.kernels.definitions import Definition, operations
from tenloom.relax.op.base import as_placeholder, info_of
from tenloom.relax.op.calls import call_tir
from tenloom.relax.struct_info import ShapeStructInfo, TupleStructInfo
from tenloom.tensor.scan import ScanOp
from tenloom.tensor.tensor import PlaceholderOp, Tensor, as_tensors

INDEX_BITS = "tir.index_bits"  # The attribute of a kernel that `narrowed` has been through.
TOO_LARGE = "has 32-bit indices, which cannot hold"  # What the checks that it adds say.

_definitions: weakref.WeakKeyDictionary[loops.Function, Definition | None]
_definitions = weakref.WeakKeyDictionary()


def definition_of(kernel: loops.Function) -> Definition | None:
    """What a kernel computes, unless it has a schedule or is too irregular to be given one."""
    if kernel not in _definitions:
        _definitions[kernel] = _lifted(kernel)
    return _definitions[kernel]


def _lifted(kernel: loops.Function) -> Definition | None:
    if INDEX_BITS in kernel.attrs:  # Whatever schedules it puts the checks on its sizes back.
        kernel = kernel.with_body(tuple(dropwhile(_limits_a_size, kernel.body)))
    args = lifted(kernel)
    if args is None:
        return None
    tensors = [x for x in args if isinstance(x, Tensor)]
    inputs = [x for x in tensors if isinstance(x.op, PlaceholderOp)]
    scalars = [x for x in args if not isinstance(x, Tensor)]
    definition = Definition(
        tuple(inputs), tuple(x for x in tensors if x not in inputs), (*scalars,)
    )
    return definition if all(map(operator.is_, definition.args, args)) else None


def _limits_a_size(stmt: object) -> bool:
    return isinstance(stmt, Check) and TOO_LARGE in str(stmt.message[0])


class Functions(dict[str, Any]):
    """The functions of a module that is growing. No new one takes a name in `reserved`."""

    def __init__(self, functions: Mapping[str, Any]) -> None:
        super().__init__(functions)
        self.reserved: set[str] = set()
        self._added: dict[object, list[str]] = defaultdict(list)
        self._counts: Counter[str] = Counter()

    def add(self, function: Any, hint: str) -> GlobalVar:
        """Name a function, unless an equal one has been added with the same `hint`."""
        name = stem = identifier(str(hint))
        alike = self._added[stem, fingerprint(function)]
        for earlier in alike:
            if structural_equal(function, self[earlier], map_free_vars=True):
                return GlobalVar(earlier, self[earlier])
        while name in self or name in self.reserved:
            self._counts[stem] += 1
            name = f"{stem}{self._counts[stem]}"
        alike.append(name)
        self[name] = named(function, name)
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
        kernel = replace(create_prim_func(definition.args), is_private=True).with_attr(attrs or {})
        if any(INDEX_BITS in self[name].attrs for name in replaced):
            kernel = kernel.with_attr(INDEX_BITS, 32)
        _definitions[kernel] = None if kernel.attrs.get("tir.is_scheduled") else definition
        outputs = definition.outputs if is_tuple else definition.outputs[0]
        return call_tir(self.add(kernel, hint), Tuple(args), info_of(outputs), definition.scalars)


def fingerprint(function: Any) -> object:
    """Something that equal functions share, and few others do."""
    if not isinstance(function, loops.Function):
        return tuple(getattr(function, "callees", ()))
    extents = [extent for buffer in function.buffers for extent in buffer.shape]
    nodes = walk(*extents, *expressions(function.body))
    return frozenset(node for node in nodes if isinstance(node, IntImm | FloatImm))


def named(function: Any, name: str) -> Any:
    if not isinstance(function, loops.Function) or function.name == name:
        return function
    renamed = replace(function, name=name)
    if function in _definitions:
        _definitions[renamed] = _definitions[function]
    return renamed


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
    ops = operations(outputs)
    states = [x for op in ops if isinstance(op, ScanOp) for x in op.state_placeholder]
    for op in ops:
        if isinstance(op, PlaceholderOp) and op.output(0) not in {*tensors.values(), *states}:
            what = f"'{name}' reads the placeholder '{op.name}', which is no value of the graph"
            raise DefinitionError(diagnosis(what, "Pass each tensor that it reads as an argument."))
    if not outputs:
        raise DefinitionError(diagnosis(f"'{name}' gives no tensor"))
    definition = Definition.of(list(tensors.values()), outputs)
    return functions.call(definition, list(tensors), name, len(outputs) > 1, attrs=attrs)
