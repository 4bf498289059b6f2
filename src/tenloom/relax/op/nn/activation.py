"""Activations."""

from __future__ import annotations

from typing import Any

from tenloom import topi
from tenloom.relax.expr import Expr, Tuple
from tenloom.relax.op.base import operator
from tenloom.relax.op.elementwise import ones_like
from tenloom.tensor.tensor import Tensor
from tenloom.topi.nn import activation


@operator("nn.relu")
def relu(data: Tensor) -> Any:
    """`max(data, 0)`."""
    return topi.nn.relu(data)


@operator("nn.leakyrelu")
def leakyrelu(data: Tensor, alpha: float = 0.01) -> Any:
    """`data` where it is positive, and `alpha * data` elsewhere."""
    return topi.nn.leaky_relu(data, alpha)


@operator("nn.gelu")
def gelu(data: Tensor) -> Any:
    """`data * (1 + erf(data / sqrt(2))) / 2`."""
    return topi.nn.gelu(data)


@operator("nn.gelu_tanh")
def gelu_tanh(data: Tensor) -> Any:
    """The approximation of `gelu` by `tanh`."""
    return activation.gelu_tanh(data)


@operator("nn.silu")
def silu(data: Tensor) -> Any:
    """`data * sigmoid(data)`."""
    return activation.silu(data)


@operator("nn.softmax")
def softmax(data: Tensor, axis: int = -1) -> Any:
    """`exp(data)` over its sum along an axis. The maximum is subtracted first."""
    return topi.nn.softmax(data, axis)


@operator("nn.safe_softmax")
def safe_softmax(data: Tensor, axis: int = -1) -> Any:
    """`softmax`, but a row of nothing but -inf gives zeros."""
    return activation.safe_softmax(data, axis)


@operator("nn.log_softmax")
def log_softmax(data: Tensor, axis: int = -1) -> Any:
    """The logarithm of `softmax`, without its underflow."""
    return topi.nn.log_softmax(data, axis)


def dropout(data: Any, rate: float = 0.5) -> Expr:
    """As in inference: a tuple of `data` and a mask of ones."""
    return Tuple([data, ones_like(data)])
