"""PyTorch's decompositions, a node at a time.

`ExportedProgram.run_decompositions` traces a whole model again, which takes as long as the export.
Here only a node with no translation is traced, and only one level down.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from tenloom.relax.frontend.torch.branches import only_chooses_strides
from tenloom.relax.frontend.torch.writes.mutation import writes_are_local

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


def decomposition_of(target: Any) -> Callable[..., Any] | None:
    """A function that does what `target` does with other operators, if PyTorch has one."""
    if not isinstance(target, torch._ops.OpOverload):
        return None
    if _COMPOSITE in target.py_kernels or target.has_kernel_for_dispatch_key(_COMPOSITE):
        composite: Callable[..., Any] = target.decompose
        return composite
    found: Callable[..., Any] | None = _core().get(target) or decomposition_table.get(target)
    return found


@cache
def _core() -> Any:
    return core_aten_decompositions()


def traced(
    function: Callable[..., Any], node: torch.fx.Node
) -> tuple[torch.fx.GraphModule, list[Any]]:
    """The graph of `function` from the `all_input_nodes` of `node`, and its guards."""
    inputs = node.all_input_nodes

    def call(*values: Any) -> Any:
        given = dict(zip(inputs, values, strict=True))
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), given.__getitem__)
        result = function(*args, **kwargs)
        if result is NotImplemented:
            raise NotImplementedError("it does not take these arguments")
        return pytree.tree_leaves(result)

    fakes = [x.meta["val"] for x in inputs]
    mode = detect_fake_mode([*fakes, node.meta["val"]])
    with mode, enable_python_dispatcher(), torch.no_grad(), _recording(mode.shape_env) as guards:
        # Two nodes may have one fake tensor, and the tracer tells inputs apart by identity.
        fakes = [x.detach() if isinstance(x, torch.Tensor) else x for x in fakes]
        graph = make_fx(call)(*fakes)
        if not writes_are_local(graph):
            graph = make_fx(dispatch_functionalize(call, FunctionalTensorMode()))(*fakes)
    return graph, [x for x in guards if not only_chooses_strides(x)]


@contextmanager
def _recording(shapes: Any) -> Iterator[list[Any]]:
    """A list that has, once the block ends, the guards that were added in it."""
    added: list[Any] = []
    count, renamed = (len(shapes.guards), dict(shapes.replacements)) if shapes else (0, {})
    yield added
    added += [x.expr.xreplace(renamed) for x in shapes.guards[count:]] if shapes else []
