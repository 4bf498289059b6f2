"""Fourier transforms and linear algebra."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tenloom.relax.op.base import operator
from tenloom.relax.struct_info import Shape
from tenloom.topi import numerical


def _square(shapes: Sequence[Shape], attrs: object) -> Any:
    yield [(0, -2), (0, -1)]


dft = operator("dft")(numerical.dft)
stft = operator("stft", "signal window")(numerical.stft)
mel_weight_matrix = operator("mel_weight_matrix", "-")(numerical.mel_weight_matrix)
det = operator("det", agreement=_square)(numerical.det)
