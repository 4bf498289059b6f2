"""A whole function from hand-written statements: `tir.PrimFunc(params, body)`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tenloom.analysis.context import entry_facts
from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import Var
from tenloom.ir.function import Function, Level
from tenloom.lowering.bounds.frames import Frame
from tenloom.lowering.emit.binding import View, instantiate
from tenloom.lowering.pipeline import normalization, run_passes
from tenloom.tensor.handwritten.builder import BufferVar, as_block
from tenloom.tensor.handwritten.declared import DeclaredBuffer


def prim_func(
    params: Sequence[Any],
    body: Any,
    ret_type: None = None,
    buffer_map: Mapping[Var, DeclaredBuffer] | None = None,
    attrs: Mapping[str, Any] | None = None,
) -> Function:
    """A function of declared buffers and scalar variables, to `build`.

    `buffer_map` says which variables stand for buffers. The function returns nothing.
    """
    if ret_type is not None:
        raise DefinitionError(diagnosis("a PrimFunc returns nothing", "Write to a buffer."))
    given = [x.asobject() if isinstance(x, BufferVar) else x for x in params]
    given = [(buffer_map or {}).get(x, x) if isinstance(x, Var) else x for x in given]
    for param in given:
        if not isinstance(param, Var | DeclaredBuffer):
            advice = "List buffers from tir.decl_buffer, and scalars from te.var."
            raise DefinitionError(diagnosis(f"a PrimFunc cannot take {param!r}", advice))
    if len(set(given)) < len(given):
        raise DefinitionError(diagnosis("a parameter of the PrimFunc is listed twice"))
    declared = [x for x in given if isinstance(x, DeclaredBuffer)]
    real = {x: Buffer(x.name, x.dtype, x.storage.shape) for x in declared}
    views = {x: View.whole(buffer, is_output=True) for x, buffer in real.items()}
    own = tuple(x if isinstance(x, Var) else real[x] for x in given)
    function = Function("main", own, (), level=Level.WRITTEN).with_attr(attrs or {})
    known = {x: x for x in (*own, *function.sizes) if isinstance(x, Var)}
    block = as_block(body, "the body of a PrimFunc")
    block = instantiate(block, views, Frame(entry_facts(own)), known, "the PrimFunc")
    passes = normalization(is_text=False, has_typed_sizes=True)
    return run_passes(replace(function, body=block), passes, Level.LOOPS)[-1].function
