"""The statements of a `te.extern`."""

from __future__ import annotations

from dataclasses import replace

from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import Var
from tenloom.ir.stmt import Block
from tenloom.lowering.bounds.inference import Bounds
from tenloom.lowering.emit.binding import View, instantiate
from tenloom.lowering.emit.storage import Storage
from tenloom.schedule.stage import Stage
from tenloom.tensor.extern import ExternOp
from tenloom.tensor.tensor import Tensor


def extern_body(stage: Stage, op: ExternOp, bounds: Bounds, storage: Storage) -> Block:
    interface = bounds.interface

    def view(tensor: Tensor, is_output: bool) -> View:
        # The shape of scratch is held above zero, and would not be seen to equal the tensor's.
        real, shape = storage.windows[tensor].buffer, interface.shape_of(tensor)
        like = Buffer(real.name, real.dtype, shape, strides=real.strides)
        return replace(View.whole(like, is_output), buffer=real)

    views = [view(tensor, False) for tensor in op.inputs]
    views += [view(tensor, True) for tensor in stage.origin_op.outputs]
    declared = op.input_placeholders + op.output_placeholders
    scalars = {param: param for param in interface.params if isinstance(param, Var)}
    return instantiate(
        op.body,
        dict(zip(declared, views, strict=True)),
        bounds.plans[stage].nest.site,
        {**scalars, **interface.sizes},
        f"'{op.name}' ({op.line})",
        op.line,
    )
