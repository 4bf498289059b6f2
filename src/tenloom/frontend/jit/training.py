"""Calls that PyTorch's autograd differentiates, by kernels that `te.gradient` defines.

A backward kernel takes the call's inputs and then the heads, and computes again what it needs of
the forward pass. It comes from the trace, so it sees the captured values that the call saw.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from tenloom.autodiff.gradient import joint_gradient
from tenloom.frontend.jit.arrays import as_nd, is_array, tensor_allocator
from tenloom.frontend.jit.kernels import Kernel
from tenloom.frontend.jit.tracing import Trace
from tenloom.runtime.autograd import is_torch, record_escape
from tenloom.tensor.tensor import placeholder

Positions = tuple[int, ...]
Run = Callable[[Sequence[Any]], list[Any]]


def tracked(kernel: Kernel, inputs: Sequence[Any], run: Run) -> Any:
    """The results of `run(inputs)`, which calls `kernel`, with a node in autograd's graph."""
    record_escape(kernel.name, [x for x in inputs if not is_torch(type(x))])
    return _function().apply((kernel, run), *inputs)


def gradients(
    kernel: Kernel, inputs: Sequence[Any], heads: Sequence[Any], needed: Positions
) -> Any:
    """Those of the `needed` inputs. A head is None for an output that no gradient reaches."""
    reached = tuple(n for n, head in enumerate(heads) if head is not None)
    if (needed, reached) not in kernel.gradients:
        trace, name = _backward_trace(kernel.trace, needed, reached), f"{kernel.name}_backward"
        kernel.gradients[needed, reached] = Kernel(name, trace, kernel.build, kernel.reads_views)
    backward = kernel.gradients[needed, reached]

    def run(given: Sequence[Any]) -> list[Any]:
        results = [tensor_allocator(x.shape, x.dtype, x.device)() for x in sources]
        backward.launch(given).run(*given, *results)
        return results

    sources = [inputs[n] for n in needed]
    given = [*inputs, *(heads[n].contiguous() for n in reached)]
    # With gradients enabled, this is for a second derivative.
    return tracked(backward, given, run) if sys.modules["torch"].is_grad_enabled() else run(given)


def _backward_trace(forward: Trace, needed: Positions, reached: Positions) -> Trace:
    outputs, inputs = [forward.outputs[n] for n in reached], list[Any](forward.inputs)
    heads = {x: placeholder(x.shape, x.dtype, f"{x.name}.head") for x in outputs}
    derived = joint_gradient(heads, [inputs[n] for n in needed])
    return Trace([*inputs, *heads.values()], derived, tuple, forward.variables)


def _kept(value: Any) -> Any:
    """Autograd would not notice a write to another library's array, so that is copied."""
    if not is_array(value):
        return value
    array = as_nd(value, "an input")
    return array.copyto(array.device)


@cache
def _function() -> Any:
    function: Any = sys.modules["torch"].autograd.Function

    class TenloomJit(function):  # type: ignore[misc]
        @staticmethod
        def forward(context: Any, call: tuple[Kernel, Run], *inputs: Any) -> Any:
            context.kernel, run = call
            context.others = {n: _kept(x) for n, x in enumerate(inputs) if not is_torch(type(x))}
            context.save_for_backward(
                *(None if n in context.others else x for n, x in enumerate(inputs))
            )
            context.set_materialize_grads(False)
            return tuple(run(inputs))

        @staticmethod
        def backward(context: Any, *heads: Any) -> Any:
            inputs = [context.others.get(n, x) for n, x in enumerate(context.saved_tensors)]
            needed = tuple(n for n, wants in enumerate(context.needs_input_grad[1:]) if wants)
            found = {}
            if any(head is not None for head in heads):
                derived = gradients(context.kernel, inputs, heads, needed)
                found = dict(zip(needed, derived, strict=True))
            return None, *map(found.get, range(len(inputs)))

    return TenloomJit
