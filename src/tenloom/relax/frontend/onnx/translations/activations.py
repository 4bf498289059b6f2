"""Activations, and the forms of softmax."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tenloom.relax import op as R
from tenloom.relax.expr import Expr
from tenloom.relax.frontend.onnx.broadcasting import fitted
from tenloom.relax.frontend.onnx.node import Node
from tenloom.relax.frontend.onnx.table import translates
from tenloom.relax.frontend.onnx.translations.shapes import as_matrix, reshaped
from tenloom.relax.frontend.onnx.values import dtype_of, shape_of
from tenloom.relax.op.elementwise import converted
from tenloom.topi.dtypes import working_type
from tenloom.topi.shapes import check_choice


def _softplus(x: Expr) -> Expr:
    return R.maximum(x, 0.0) + R.log1p(R.exp(-abs(x)))


def _elu(x: Expr, alpha: float) -> Expr:
    return R.where(x < 0.0, R.expm1(x) * alpha, x)


def _hard_sigmoid(x: Expr, alpha: float, beta: float) -> Expr:
    return R.clip(x * alpha + beta, 0.0, 1.0)


def _shrink(x: Expr, lambd: float, bias: float) -> Expr:
    return R.where(x < -lambd, x + bias, R.where(x > lambd, x - bias, 0.0))


def _swish(x: Expr, alpha: float) -> Expr:
    return R.nn.silu(x) if alpha == 1 else x * R.sigmoid(x * alpha)


# Each takes its attributes from a node, or from anything else that has them by name.
FORMULAS: dict[str, Callable[[Any, Expr], Expr]] = {
    "Celu": lambda node, x: R.where(x < 0.0, R.expm1(x / node["alpha"]) * node["alpha"], x),
    "Elu": lambda node, x: _elu(x, node["alpha"]),
    "HardSigmoid": lambda node, x: _hard_sigmoid(x, node["alpha"], node["beta"]),
    "HardSwish": lambda node, x: x * _hard_sigmoid(x, 1 / 6, 0.5),
    "LeakyRelu": lambda node, x: R.nn.leakyrelu(x, node["alpha"]),
    "Mish": lambda node, x: x * R.tanh(_softplus(x)),
    "Selu": lambda node, x: _elu(x, node["alpha"]) * node["gamma"],
    "Shrink": lambda node, x: _shrink(x, node["lambd"], node["bias"]),
    "Softplus": lambda node, x: _softplus(x),
    "Softsign": lambda node, x: x / (abs(x) + 1.0),
    "Swish": lambda node, x: _swish(x, node["alpha"]),
    "ThresholdedRelu": lambda node, x: R.where(x > node["alpha"], x, 0.0),
}


@translates(" ".join(FORMULAS))
def _activation(node: Node, x: Expr) -> Any:
    """16-bit floats are rounded once, at the end."""
    dtype = dtype_of(x)
    work = working_type(dtype) if dtype.is_float else "float64"
    return converted(FORMULAS[node.op_type](node, converted(x, work)), dtype)


@translates("Relu")
def _relu(node: Node, x: Expr) -> Expr:
    return R.nn.relu(x)


@translates("Gelu")
def _gelu(node: Node, x: Expr) -> Expr:
    check_choice("its 'approximate'", node["approximate"], ("none", "tanh"))
    return R.nn.gelu(x) if node["approximate"] == "none" else R.nn.gelu_tanh(x)


@translates("PRelu", since=7)
def _prelu(node: Node, x: Expr, slope: Expr) -> Expr:
    return R.where(x < 0, x * fitted(node, slope, shape_of(x)), x)


def _hardmax(x: Expr, axis: int) -> Expr:
    first = R.one_hot(R.argmax(x, axis), 1, 0, shape_of(x)[axis], axis)
    return R.astype(first, dtype_of(x))


_SOFTMAXES = {"Softmax": R.nn.softmax, "LogSoftmax": R.nn.log_softmax, "Hardmax": _hardmax}


@translates(" ".join(_SOFTMAXES), since=13)
def _softmax(node: Node, x: Expr) -> Expr:
    return _SOFTMAXES[node.op_type](x, node.axis(x))


@translates(" ".join(_SOFTMAXES))
def _softmax_of_rows(node: Node, x: Expr) -> Expr:
    """All axes from `axis` on count as one."""
    shape, axis = shape_of(x), node.axis(x)
    if all(extent == 1 for extent in shape[axis + 1 :]):
        return _softmax(node, x)
    return reshaped(_SOFTMAXES[node.op_type](as_matrix(x, axis), 1), shape)
