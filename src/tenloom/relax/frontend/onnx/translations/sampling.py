"""Random numbers. They are new at each call, unless the node has a `seed`."""

from __future__ import annotations

from typing import Any

import numpy as np

from tenloom.relax import op as R
from tenloom.relax.expr import Expr, const
from tenloom.relax.frontend.onnx.node import Node
from tenloom.relax.frontend.onnx.table import Takes, translates
from tenloom.relax.frontend.onnx.values import dtype_of, plain_type, shape_of
from tenloom.relax.op.elementwise import converted
from tenloom.topi.dtypes import working_type
from tenloom.topi.shapes import refuse


def _drawn(node: Node, distribution: Any, shape: Any, dtype: Any) -> Any:
    if node.scope.may_repeat:
        refuse("random numbers in the body of a loop are not supported")
    if node["seed"] is not None:
        return distribution(const(np.float64(node["seed"]).view(np.int64)), shape, dtype)
    importer = node.scope.importer
    importer.draws += 1
    return distribution(importer.seed, shape, dtype, importer.draws)


@translates("RandomNormal RandomNormalLike RandomUniform RandomUniformLike", takes=Takes.ANYTHING)
def _random(node: Node, like: Any = None) -> Any:
    shape = node["shape"] if like is None else shape_of(like)
    dtype = dtype_of(like) if node["dtype"] is None else plain_type(node["dtype"])
    if "Uniform" in node.op_type:
        return (
            _drawn(node, R.random_uniform, shape, dtype) * (node["high"] - node["low"])
            + node["low"]
        )
    return _drawn(node, R.random_normal, shape, dtype) * node["scale"] + node["mean"]


@translates("Bernoulli")
def _bernoulli(node: Node, chances: Expr) -> Any:
    dtype = dtype_of(chances) if node["dtype"] is None else plain_type(node["dtype"])
    work = working_type(dtype_of(chances))
    uniform = _drawn(node, R.random_uniform, shape_of(chances), work)
    return converted(uniform < converted(chances, work), dtype)


@translates("Dropout", since=7)
def _dropout(node: Node, x: Expr, ratio: Any = None, training: Any = None) -> Any:
    node.ignore("seed", "ratio")
    if training is None or not node.scalar(training, "training_mode"):
        return (x, R.ones_like(x, "bool" if node.opset >= 10 else None)) if node.wants(1) else x
    work = working_type(dtype_of(x))
    rate = const(0.5, work) if ratio is None else converted(R.reshape(ratio, ()), work)
    is_kept = _drawn(node, R.random_uniform, shape_of(x), work) >= rate
    return converted(R.where(is_kept, converted(x, work) / (1.0 - rate), 0.0), dtype_of(x)), is_kept
