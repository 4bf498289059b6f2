"""Shorthand for writing IR by hand."""

from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INDEX, as_dtype
from tenloom.ir.expr import Load, Ramp
from tenloom.ir.gpu import Launch, LaunchAxis
from tenloom.ir.stmt import For, LoopKind, Store, Thread


def index(value):
    """A number or an integer expression as an index, and a vector of indices as it is."""
    node = ops.convert(value)
    return ops.astype(node, INDEX.with_lanes(node.dtype.lanes))


def indices(at):
    return tuple(map(index, at if isinstance(at, tuple) else (at,)))


def buffer(name, shape, dtype="float32", strides=None):
    return Buffer(name, as_dtype(dtype), indices(shape), strides=strides and indices(strides))


def ramp(base, lanes, stride=1):
    return Ramp(index(base), index(stride), lanes)


def load(source, at, mask=None):
    return Load(source, indices(at), mask)


def store(target, at, value, mask=None):
    where = indices(at)
    lanes = target.dtype.lanes * (where[0].dtype.lanes if where else 1)
    return Store(target, where, ops.astype(value, target.dtype.with_lanes(lanes)), mask)


def loop(var, stop, *body, kind="serial"):
    return For(var, index(0), index(stop), body, LoopKind(kind))


def scratch(name, shape, scope, dtype="float32"):
    return Buffer(name, as_dtype(dtype), indices(shape), scope)


def launch(axes, *body, narrow=False):
    """`axes` maps variables, each named for its axis as in "threadIdx.x", to their extents."""
    listed = [LaunchAxis(Thread(var.name), var, index(extent)) for var, extent in axes.items()]
    return Launch(tuple(listed), body, narrow)
