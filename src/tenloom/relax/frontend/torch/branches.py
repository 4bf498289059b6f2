"""Which conditions on sizes a module's own code branches on, as it is traced.

An operator asks whether an extent is 1 to choose the strides of its result, which changes no value.
PyTorch records that as a guard, and then records nothing if the module asks the same. So its list
of guards cannot say which of them matter.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any
from unittest import mock

import sympy
import torch
from torch.fx.experimental.sym_node import SymNode
from torch.utils._sympy.functions import Mod, PythonMod

_PYTORCH = os.path.dirname(torch.__file__) + os.sep
# The parts of PyTorch that run a module's code, or are such code.
_MODULE_CODE = tuple(
    _PYTORCH + x for x in ("nn", "functional", os.path.join("_dynamo", "variables"))
)


@contextmanager
def recording_branches() -> Iterator[list[Any]]:
    """A list of the conditions that held where the module branched, within the block."""
    held: list[Any] = []
    decide = SymNode.guard_bool

    def recorded(node: Any, *place: Any) -> Any:
        outcome = decide(node, *place)
        if not _is_in_operator(sys._getframe(1)):
            held.append(node.expr if outcome else sympy.Not(node.expr))
        return outcome

    with mock.patch.object(SymNode, "guard_bool", recorded):
        yield held


def _is_in_operator(frame: FrameType | None) -> bool:
    while frame is not None:
        file = frame.f_code.co_filename
        if not file.startswith(_PYTORCH) or file.startswith(_MODULE_CODE):
            break
        if frame.f_code.co_name in ("__torch_function__", "__torch_dispatch__"):
            return True
        frame = frame.f_back
    return False


def only_chooses_strides(guard: Any) -> bool:
    """Whether an operator's guard says only that an extent, or a number of elements, is not 1.

    Where it also kept a position in range, the kernel checks that itself.
    """
    if isinstance(guard, sympy.Ne):  # Or two strides differ: n != b * n, or n % (b * n) != 0.
        is_remainder = isinstance(guard.lhs, Mod | PythonMod) and guard.rhs == 0
        a, b = guard.lhs.args if is_remainder else guard.args
        return 1 in guard.args or _is_multiple(b, a) or (not is_remainder and _is_multiple(a, b))
    if isinstance(guard, sympy.Lt | sympy.Gt):  # One stride exceeds another: 8 * n < 8 * b * n.
        return bool(guard.lts == 1) or _is_multiple(guard.gts, guard.lts)
    return isinstance(guard, sympy.Ge) and guard.rhs == 2


def _is_multiple(outer: Any, inner: Any) -> bool:
    """Whether one symbolic stride is another times some extents."""
    if not inner.free_symbols:
        return False
    return all(x.is_Symbol for x in sympy.Mul.make_args(sympy.cancel(outer / inner)))
