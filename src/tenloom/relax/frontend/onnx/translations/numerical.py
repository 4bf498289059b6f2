"""Fourier transforms and determinants."""

from __future__ import annotations

from typing import Any

from tenloom.relax import op as R
from tenloom.relax.expr import Expr
from tenloom.relax.frontend.onnx.node import Node
from tenloom.relax.frontend.onnx.table import translates
from tenloom.relax.frontend.onnx.values import dtype_of, plain_type, shape_of
from tenloom.relax.sizes import are_equal
from tenloom.topi.shapes import refuse


def _length(node: Node, value: Expr, role: str) -> Any:
    if len(sizes := node.sizes(value)) != 1:
        refuse(f"its {role} must be one number, but has the shape {shape_of(value)}")
    return sizes[0]


@translates("DFT")
def _dft(node: Node, x: Expr, length: Expr | None = None, axis: Expr | None = None) -> Any:
    at = node.get("axis", -2) if axis is None else node.scalar(axis, "axis")
    size = None if length is None else _length(node, length, "dft_length")
    return R.dft(x, at, size, bool(node["inverse"]), bool(node["onesided"]))


@translates("STFT")
def _stft(
    node: Node, signal: Expr, step: Expr, window: Expr | None = None, length: Expr | None = None
) -> Any:
    size = None if length is None else node.scalar(length, "frame_length")
    if window is None:
        window = R.ones([shape_of(signal)[1] if size is None else size], dtype_of(signal))
    elif size is not None and are_equal(size, shape_of(window)[0]) is False:
        refuse(f"its frame_length is {size}, but its window has the shape {shape_of(window)}")
    return R.stft(signal, window, node.scalar(step, "frame_step"), bool(node["onesided"]))


@translates("MelWeightMatrix")
def _mel_weight_matrix(node: Node, *inputs: Expr) -> Any:
    numbers = [
        node.scalar(x, role.name) for x, role in zip(inputs, node.schema.inputs, strict=True)
    ]
    return R.mel_weight_matrix(*numbers, plain_type(node["output_datatype"]))


@translates("Det")
def _det(node: Node, x: Expr) -> Any:
    return R.det(x)
