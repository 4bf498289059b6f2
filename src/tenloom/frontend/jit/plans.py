"""Plans: all that a call does, for arguments of one shape and layout."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import getitem
from typing import Any

import numpy as np

from tenloom.frontend.jit.arrays import FLOATS, PLAIN, allocator, is_array, is_keyed_by_address
from tenloom.frontend.jit.forms import Call, Path
from tenloom.frontend.jit.guards import Guard, Unguarded
from tenloom.frontend.jit.kernels import Kernel, Launch
from tenloom.frontend.jit.tracing import packed
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import Var
from tenloom.ir.index import as_index
from tenloom.runtime.autograd import is_torch
from tenloom.runtime.devices import device
from tenloom.runtime.native import RUN, NativeModule
from tenloom.runtime.ndarray import NDArray, host_view, is_plain
from tenloom.runtime.shapes import SizeSolver, evaluate
from tenloom.runtime.slots import to_slot
from tenloom.runtime.support.shortcut import Node, Shortcut, array_node, shortcut


@dataclass(slots=True, eq=False)
class Plan:
    """There are no `paths` if the kernel takes the arguments as they are.

    The `shortcut` is None until a call has repeated the plan, and empty if there can be none.
    """

    kernel: Kernel
    launch: Launch
    run: Callable[..., None]
    paths: Sequence[Path] | None
    allocators: Sequence[Callable[[], Any]]
    container: type | None
    guard: Guard | None
    requires_grad: bool
    shortcut: Shortcut | None = None

    def inputs(self, args: Sequence[Any]) -> Sequence[Any]:
        """What the kernel takes of a call's arguments."""
        return args if self.paths is None else [reduce(getitem, x, args) for x in self.paths]

    def results(self, inputs: Sequence[Any]) -> list[Any]:
        """Run the kernel, into new arrays."""
        results = [make() for make in self.allocators]
        self.run(*inputs, *results)
        return results


def new_plan(
    kernel: Kernel, call: Call, args: Sequence[Any], guard: Guard | None, reorders: bool
) -> Plan:
    """The plan of `call`. Only if it `reorders` may its results be other than contiguous."""
    traced, inputs = kernel.trace, [reduce(getitem, path, args) for path in call.paths]
    launch = kernel.launch(inputs, reorders and not any(isinstance(x, NDArray) for x in inputs))
    sizes = {traced.variables[name]: size for name, size in call.sizes.items()}
    home = call.devices[0] if call.devices else device(launch.module.device_type)
    allocators = []
    for output, layout in zip(traced.outputs, launch.results, strict=True):
        shape = tuple(max(evaluate(as_index(extent), sizes), 0) for extent in output.shape)
        order = layout.order if layout else None
        allocators.append(allocator(call.arrays, home, shape, output.dtype, order))
    paths = None if call.paths == [(n,) for n in range(len(args))] else call.paths
    requires_grad = any(is_torch(type(x)) and x.requires_grad for x in call.arrays)
    steps = launch.run, paths, allocators, traced.container
    return Plan(kernel, launch, *steps, guard, requires_grad)


def shortcut_for(plan: Plan, args: tuple[Any, ...], results: Sequence[Any]) -> Shortcut:
    """For calls like the one that has just given `results`. It holds none of their arrays."""
    module, inputs = plan.launch.module, plan.inputs(args)
    if not (isinstance(module, NativeModule) and module.library) or module.code.python_calls:
        return ()
    function, given = module.prototype, plan.launch.arguments([*inputs, *results])
    paths = [(n,) for n in range(len(args))] if plan.paths is None else plan.paths

    def array(value: Any, slot: int) -> Node | None:
        base, view = (host_view(x, "an array") for x in (given[slot], value))
        if base is None or view is None or not is_plain(base):
            return None
        return array_node(value, slot, base.ctypes.data - view.ctypes.data, slot >= len(inputs))

    def described(value: Any, path: Path) -> Iterator[Node | None]:
        if isinstance(value, tuple):
            yield Node("tuple", type(value), length=len(value))
            for n, item in enumerate(value):
                yield from described(item, (*path, n))
        elif is_array(value):
            yield array(value, paths.index(path))
        elif isinstance(value, FLOATS) and path in paths:
            yield Node("float", type(value), slot=paths.index(path))
        else:
            yield _constant_node(value)

    first = len(given) - len(results)
    nodes = [*described(args, ()), *(array(x, first + n) for n, x in enumerate(results))]
    if None in nodes or isinstance(plan.guard, Unguarded):
        return ()
    bound = [*zip(function.params, given, strict=True)]
    values = {x: y for x, y in bound if isinstance(x, Var)}
    SizeSolver(function).solve({x: y.shape for x, y in bound if isinstance(x, Buffer)}, values)
    slots = [
        to_slot(values[x], x.dtype) if isinstance(x, Var) else 0
        for x in (*function.params, *function.sizes)
    ]
    pack = plan.container and partial(packed, plan.container)
    pack = plan.container if plan.container in (tuple, list) else pack
    steps = [*filter(None, nodes)], plan.guard, plan.allocators, pack
    return shortcut(module.library[RUN], slots, *steps, module)


def _constant_node(value: Any) -> Node | None:
    if type(value) in PLAIN or isinstance(value, np.integer):
        return Node("equal", type(value), value)
    if isinstance(value, FLOATS):  # Equal ones may differ in the sign of zero.
        return Node("same", type(value), value)
    is_addressed = not isinstance(value, list) and is_keyed_by_address(value)
    return Node("same", type(value), ctypes.c_int64(id(value))) if is_addressed else None
