"""An intrinsic for any computation, written as plain loops, that reports each call."""

from contextlib import ExitStack

import tenloom as tl
from tenloom import te, tir
from tenloom.ir.expr import Read
from tenloom.ir.visit import rewrite, substitute
from tenloom.tensor.tensor import reads_in

PARTS = "body", "reset", "update"


def strided(tensor, **options):
    strides = [te.var("stride") for _ in tensor.shape]
    options = {"strides": strides, "offset_factor": 1, **options}
    return tir.decl_buffer(tensor.shape, tensor.dtype, tensor.name, **options)


def in_loops(tensor, parts=PARTS, binds=None, **options):
    """Each call appends its part and its output's valid shape to the list from `recorded_calls`."""
    op, formula = tensor.op, tensor.op.formula
    binds = {t: strided(t) for t in (*op.input_tensors, *op.outputs)} | (binds or {})

    def extent(axis):
        """The valid extent of the first buffer that `axis` alone indexes."""
        for read in (tensor(*op.axis), *reads_in(*formula.values)):
            for n, index in enumerate(read.indices):
                if index is axis.var.astype("index"):
                    return binds[read.tensor].valid_shape[n]
        return axis.dom.extent

    def code(part, outs):
        ib, values = tir.ir_builder.create(), {}
        ib.emit(tir.call_packed("record_call", PARTS.index(part), *outs[0].valid_shape))

        def loaded(expr):
            def load(x):
                return binds[x.tensor].vload(x.indices) if isinstance(x, Read) else x

            return rewrite(substitute(expr, values), load)

        def store(results):
            for out, result in zip(outs, [ib.let("value", x) for x in results], strict=True):
                ib.emit(out.vstore([values[axis.var] for axis in op.axis], result))

        with ExitStack() as loops:
            for axis in op.axis:
                values[axis.var] = loops.enter_context(ib.for_range(0, extent(axis)))
            if not formula.combiner:
                store(map(loaded, formula.values))
            elif part != "update":
                store(formula.init or formula.combiner.identity_element)
            if formula.combiner and part != "reset":
                for axis in op.reduce_axis:
                    values[axis.var] = loops.enter_context(ib.for_range(0, extent(axis)))
                loops.enter_context(ib.if_scope(loaded(formula.where)))
                totals = [out.vload([values[axis.var] for axis in op.axis]) for out in outs]
                store(formula.combiner(totals, list(map(loaded, formula.values))))
        return ib.get()

    def implement(ins, outs):
        if not formula.combiner:
            return code("body", outs)
        return [code(part, outs) if part in parts else None for part in PARTS]

    return te.decl_tensor_intrin(op, implement, "unit", binds, **options)


def recorded_calls():
    calls = []
    tl.register_func(
        "record_call", lambda n, *shape: calls.append((PARTS[n], *shape)), override=True
    )
    return calls
