"""Tensors that hand-written statements fill."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir.dtype import DType, as_dtype
from tenloom.ir.expr import Expr, Read, Var
from tenloom.ir.stmt import Allocate, Block
from tenloom.ir.visit import expressions, has_load, map_exprs, rewrite, statements
from tenloom.tensor.axis import AxisVar, as_shape
from tenloom.tensor.handwritten.builder import as_block
from tenloom.tensor.handwritten.declared import DeclaredBuffer, decl_buffer
from tenloom.tensor.tags import scoped
from tenloom.tensor.tensor import Operation, Shape, Tensor, as_tensors, one_or_all, tensor_of

Buffers = tuple[DeclaredBuffer, ...]


class ExternOp(Operation):
    """`body` reads all of `inputs` and writes all of the outputs, through the placeholders."""

    def __init__(
        self,
        name: str,
        shapes: tuple[Shape, ...],
        inputs: tuple[Tensor, ...],
        input_placeholders: Buffers,
        output_placeholders: Buffers,
        body: Block,
        tag: str = "",
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(name, tag, attrs)
        self.shapes, self.inputs, self.body = shapes, inputs, body
        self.input_placeholders, self.output_placeholders = input_placeholders, output_placeholders
        self.dtypes = tuple(buffer.dtype for buffer in output_placeholders)

    @property
    def input_tensors(self) -> tuple[Tensor, ...]:
        return tuple(dict.fromkeys(self.inputs))

    @property
    def free_vars(self) -> frozenset[Var]:
        return super().free_vars | self._body_vars

    @cached_property
    def _body_vars(self) -> frozenset[Var]:
        exprs = expressions(self.body)
        exprs += [
            x for s in statements(self.body) if isinstance(s, Allocate) for x in s.buffer.shape
        ]
        declared = [x for b in self.input_placeholders + self.output_placeholders for x in b.layout]
        used = {
            var for x in exprs + declared for var in x.free_vars if not isinstance(var, AxisVar)
        }
        return frozenset(used - {x for x in declared if isinstance(x, Var)})

    def reading(self, replacements: Mapping[Tensor, Tensor]) -> Operation:
        changed = copy.copy(self)
        vars(changed).pop("outputs", None)
        changed.inputs = tuple(replacements.get(tensor, tensor) for tensor in self.inputs)
        return changed


def extern(
    shape: Any,
    inputs: Any,
    fcompute: Callable[[list[DeclaredBuffer], list[DeclaredBuffer]], Any],
    name: str = "extern",
    dtype: Any = None,
    in_buffers: Any = None,
    out_buffers: Any = None,
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """The tensor that the statement `fcompute(input_buffers, output_buffers)` fills.

    With a list of shapes there are several. Their `dtype` is the inputs' unless given.
    """
    has_several = isinstance(shape, Sequence) and any(isinstance(x, list | tuple) for x in shape)
    shapes = tuple(as_shape(x, name) for x in (shape if has_several else [shape]))
    tensors = as_tensors(inputs, f"the inputs of '{name}'")
    if in_buffers is None:
        in_buffers = [decl_buffer(t.shape, t.dtype, t.name) for t in tensors]
    if out_buffers is None:
        names = [name] if len(shapes) == 1 else [f"{name}.v{n}" for n in range(len(shapes))]
        dtypes = _dtypes(dtype, tensors, len(shapes), name)
        out_buffers = list(map(decl_buffer, shapes, dtypes, names))
    ins = _buffers(in_buffers, len(tensors), f"in_buffers of '{name}'")
    outs = _buffers(out_buffers, len(shapes), f"out_buffers of '{name}'")
    if len({*ins, *outs}) < len(ins + outs):
        raise DefinitionError(
            diagnosis(f"'{name}' is given one buffer twice", "Declare one for each tensor.")
        )
    if not callable(fcompute):
        raise DefinitionError(diagnosis(f"the function of '{name}' cannot be called: {fcompute!r}"))
    body = as_block(fcompute(list(ins), list(outs)), f"what the function of '{name}' returns")
    buffers = dict(zip(tensors, ins, strict=True))

    def through_buffer(node: Expr) -> Expr:
        if isinstance(node, Read) and tensor_of(node) in buffers:
            return buffers[tensor_of(node)].vload(node.indices)
        return node

    body = map_exprs(body, lambda expr: rewrite(expr, through_buffer, enter=has_load))
    return one_or_all(ExternOp(name, shapes, tensors, ins, outs, body, scoped(tag), attrs).outputs)


def _dtypes(given: Any, inputs: Sequence[Tensor], count: int, name: str) -> list[DType]:
    if given is None:
        if len({tensor.dtype for tensor in inputs}) != 1:
            raise DefinitionError(
                diagnosis(f"the inputs of '{name}' do not share one dtype", "Give it a dtype.")
            )
        given = inputs[0].dtype
    dtypes = list(given) if isinstance(given, list | tuple) else [given] * count
    if len(dtypes) != count:
        raise DefinitionError(diagnosis(f"'{name}' has {count} shapes, but {len(dtypes)} dtypes"))
    return list(map(as_dtype, dtypes))


def _buffers(given: Any, count: int, role: str) -> Buffers:
    buffers = tuple(given) if isinstance(given, list | tuple) else (given,)
    if len(buffers) != count or not all(isinstance(x, DeclaredBuffer) for x in buffers):
        raise DefinitionError(
            diagnosis(f"{role} must be {count} from tir.decl_buffer, but are {list(buffers)}")
        )
    return buffers
