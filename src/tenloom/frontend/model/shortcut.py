"""The usual call of a model on a CPU, with no work in Python that it does not need.

The graph checks its own arguments. So NumPy arrays or PyTorch tensors go straight to it, and any
other call, or one that the graph refuses, is left to `Model.__call__`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from tenloom.errors import ArgumentError
from tenloom.frontend.model.arrays import as_tensor
from tenloom.frontend.model.interface import Interface
from tenloom.frontend.model.state import State
from tenloom.frontend.model.trees import unflatten
from tenloom.frontend.model.versions import Version
from tenloom.relax.frontend.imported import Passing, is_narrow
from tenloom.runtime.autograd import is_torch
from tenloom.runtime.devices import Device

Shortcut = Callable[[Sequence[Any], Mapping[str, Any]], Any]


def shortcut(
    interface: Interface, version: Version, state: State, device: Device
) -> Shortcut | None:
    """A function of a call's arguments, which gives the result or else `NotImplemented`."""
    names, result = [*interface.parameters], version.result
    is_flat = [*interface.parameters.values()] == [*range(len(interface.inputs))]
    slots = *interface.inputs, *version.outputs
    are_tensors = all(x.passing == Passing.TENSOR and not is_narrow(f"{x.dtype}") for x in slots)
    if not (names and is_flat and are_tensors) or version.written or version.has_seed:
        return None
    run = version.on(device, interface).run
    if state.first:
        run = partial(_with_state, run, state, state.on(device))
    pack: Any = itemgetter(result) if isinstance(result, int) else partial(unflatten, result)

    def call(args: Sequence[Any], named: Mapping[str, Any]) -> Any:
        if len(args) + len(named) != len(names):
            return NotImplemented
        if named:
            args = [*args, *map(named.get, names[len(args) :])]
        kind = type(args[0])
        is_numpy = kind is np.ndarray
        if not (is_numpy or is_torch(kind)):
            return NotImplemented
        for x in args:
            if type(x) is not kind or (not is_numpy and x.requires_grad):
                return NotImplemented
        try:
            results = run(*args)
        except ArgumentError:
            return NotImplemented
        return pack(results if is_numpy else [*map(as_tensor, results)])

    return call


def _with_state(run: Callable[..., Any], state: State, arrays: Sequence[Any], *args: Any) -> Any:
    with state.lock:
        return run(*args, *arrays)
