"""The device's data sheet, as tenloom reads it. All its data is float32.

memories     UB, 128 KiB; L0A and L0B, 32 KiB each
DMA          two-dimensional and asynchronous, with any strides, and padding on all four sides
matrix unit  UB[16, 16] += L0A[16, 16] @ L0B[16, 16]
vector unit  128 lanes in UB, of which a mask keeps the first few
"""

import operator

import tenloom as tl
from tenloom import te, tir

from . import simulator

UB, L0A, L0B = "local.UB", "local.L0A", "local.L0B"
SCOPES = {
    UB: tl.target.Scope(128 << 10, alignment=32),
    L0A: tl.target.Scope(32 << 10, alignment=32),
    L0B: tl.target.Scope(32 << 10, alignment=32),
}
ROUTES = [
    *(("global", scope) for scope in SCOPES),
    *((UB, scope) for scope in ("global", *SCOPES)),
]
TILE, LANES = 16, 128

# In the order of the simulator's operation codes.
BINARY = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "maximum": te.max,
    "minimum": te.min,
    "second": None,
    "divide": operator.truediv,
}
UNARY = {"exp": te.exp, "rsqrt": te.rsqrt, "sigmoid": te.sigmoid, "tanh": te.tanh}
CODES = {name: code for code, name in enumerate(BINARY | UNARY)}
REDUCERS = {"add": te.sum, "maximum": te.max}


def call(name, *args):
    return tir.call_extern("void", f"npu_{name}", *args)


def issue(src, dst, before, after, value):
    route = src.scope(), dst.scope()
    if route not in ROUTES or dst.dtype != "float32" or len(dst.shape) > 2:
        return None  # The outermost loop stays, and the rest is offered again.
    one_row = [tir.const(x, "int64") for x in (0, 1, 0, 0, 0)]
    spans = [one_row, *zip(before, src.shape, after, src.strides, dst.strides, strict=True)]
    pointers = dst.access_ptr("w"), src.access_ptr("r")
    return call("issue", ROUTES.index(route), *pointers, value, *spans[-2], *spans[-1])


def wait(source, destination, pending):
    return call("wait", ROUTES.index((source, destination)), pending)


def declared(result, implement, name, scopes=None, **options):
    """An intrinsic whose tiles may start anywhere in their scopes, with rows any distance apart."""
    tensors = [*result.op.input_tensors, result]
    binds = {
        x: tir.decl_buffer(
            x.shape, strides=[te.var("row", "int64"), 1][-x.ndim :], offset_factor=1, scope=scope
        )
        for x, scope in zip(tensors, scopes or [UB] * len(tensors), strict=True)
    }
    return te.decl_tensor_intrin(result.op, implement, name, binds, **options)


def matrix_unit():
    A, B = te.placeholder((TILE, TILE), name="A"), te.placeholder((TILE, TILE), name="B")
    k = te.reduce_axis((0, TILE), name="k")
    C = te.compute((TILE, TILE), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")

    def instruction(name, *tiles):
        return call(name, *(x for tile in tiles for x in (tile.access_ptr("rw"), tile.strides[0])))

    def implement(ins, outs):
        return None, instruction("clear", *outs), instruction("mma", *outs, *ins)

    return declared(C, implement, "matrix unit", [L0A, L0B, UB])


def vector(name, operation, *operands):
    """One instruction on the lanes of the first operand. The last may be a scalar."""
    lanes = operands[1].valid_shape[-1].astype("int64")
    args = [x.access_ptr("rw") if hasattr(x, "access_ptr") else x for x in operands]
    return call(name, CODES[operation], lanes, *args)


def elementwise():
    A, B = te.placeholder((LANES,), name="A"), te.placeholder((LANES,), name="B")
    scalar = te.var("scalar", "float32")

    def on_vectors(name, cell):
        def implement(ins, outs):
            return vector("vector", name, *outs, ins[0], ins[-1])

        return declared(te.compute((LANES,), cell), implement, f"vector {name}", partial_tiles=True)

    def with_scalar(name, cell, label):
        def implement(ins, outs):
            return vector("vector_scalar", name, *outs, *(ins or outs), scalar)

        options = {"scalar_params": [scalar], "partial_tiles": True}
        return declared(te.compute((LANES,), cell), implement, label, **options)

    yield with_scalar("second", lambda i: scalar, "vector fill")
    for name, function in BINARY.items():
        if function:
            yield on_vectors(name, lambda i, f=function: f(A[i], B[i]))
            yield with_scalar(name, lambda i, f=function: f(A[i], scalar), f"vector {name} scalar")
    for name, function in UNARY.items():
        yield on_vectors(name, lambda i, f=function: f(A[i]))


def reductions(name):
    """One across the lanes, and one that joins a row to the totals of its lanes."""
    Lanes, Row = te.placeholder((LANES,), name="A"), te.placeholder((1, LANES), name="A")
    lane, row = te.reduce_axis((0, LANES), name="k"), te.reduce_axis((0, 1), name="k")
    Total = te.compute((1,), lambda i: REDUCERS[name](Lanes[lane], axis=lane))
    Totals = te.compute((LANES,), lambda i: REDUCERS[name](Row[row, i], axis=row))

    def reset(totals):
        identity = Total.op.body[0].combiner.identity_element[0]
        return vector("vector_scalar", "second", totals, totals, identity)

    def across(ins, outs):
        return None, reset(*outs), vector("reduce", name, *outs, *ins)

    def down(ins, outs):
        return None, reset(*outs), vector("vector", name, *outs, *outs, *ins)

    yield declared(Total, across, f"vector {name} across lanes", partial_tiles=True)
    yield declared(Totals, down, f"vector {name} down rows", partial_tiles=True)


def register(name="npu", base="llvm", wait=wait):
    """Describe the device, and return its name. With the base "c", each kernel is a C file."""
    simulator.library()
    units = [matrix_unit(), *elementwise(), *reductions("add"), *reductions("maximum")]
    tl.target.register(name, base=base, scopes=SCOPES, issue=issue, wait=wait, intrinsics=units)
    return name
