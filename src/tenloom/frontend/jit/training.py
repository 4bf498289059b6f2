"""Calls that PyTorch's autograd differentiates, by kernels that `te.gradient` defines.

A backward kernel takes the call's inputs and then the heads, and computes again what it needs of
the forward pass. It comes from the trace, so it sees the captured values that the call saw.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from tenloom.autodiff.gradient import joint_gradient
from tenloom.frontend.jit.arrays import as_nd, is_array, tensor_allocator
from tenloom.frontend.jit.tracing import Trace
from tenloom.runtime.autograd import is_torch, record_escape
from tenloom.runtime.module import Module
from tenloom.tensor.tensor import placeholder

Positions = tuple[int, ...]


@dataclass(eq=False)
class Kernel:
    """A trace, built for one kind of device, with those of its gradients that were asked for."""

    name: str
    trace: Trace
    build: Callable[[str, Trace], Module]
    _backward: dict[tuple[Positions, Positions], Kernel] = field(default_factory=dict)

    @cached_property
    def module(self) -> Module:
        return self.build(self.name, self.trace)

    def tracked(self, inputs: Sequence[Any], allocators: Sequence[Callable[[], Any]]) -> Any:
        """The outputs of a call, with a node in autograd's graph."""
        record_escape(self.name, [x for x in inputs if not is_torch(type(x))])
        return _function().apply((self, allocators), *inputs)

    def gradients(self, inputs: Sequence[Any], heads: Sequence[Any], needed: Positions) -> Any:
        """Those of the `needed` inputs. A head is None for an output that no gradient reaches."""
        reached = tuple(n for n, head in enumerate(heads) if head is not None)
        if (needed, reached) not in self._backward:
            trace = _backward_trace(self.trace, needed, reached)
            self._backward[needed, reached] = Kernel(f"{self.name}_backward", trace, self.build)
        backward, given = self._backward[needed, reached], [heads[n].contiguous() for n in reached]
        sources = [inputs[n] for n in needed]
        allocators = [tensor_allocator(x.shape, x.dtype, x.device) for x in sources]
        if sys.modules["torch"].is_grad_enabled():  # For a second derivative.
            return backward.tracked([*inputs, *given], allocators)
        return backward.run([*inputs, *given], allocators)

    def run(self, inputs: Sequence[Any], allocators: Sequence[Callable[[], Any]]) -> list[Any]:
        outputs = [make() for make in allocators]
        self.module(*inputs, *outputs)
        return outputs


def _backward_trace(forward: Trace, needed: Positions, reached: Positions) -> Trace:
    outputs, inputs = [forward.outputs[n] for n in reached], list[Any](forward.inputs)
    heads = {x: placeholder(x.shape, x.dtype, f"{x.name}.head") for x in outputs}
    gradients = joint_gradient(heads, [inputs[n] for n in needed])
    return Trace([*inputs, *heads.values()], gradients, tuple, forward.variables)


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
        def forward(context: Any, call: tuple[Kernel, Any], *inputs: Any) -> Any:
            context.kernel, allocators = call
            context.others = {n: _kept(x) for n, x in enumerate(inputs) if not is_torch(type(x))}
            context.save_for_backward(
                *(None if n in context.others else x for n, x in enumerate(inputs))
            )
            context.set_materialize_grads(False)
            return tuple(context.kernel.run(inputs, allocators))

        @staticmethod
        def backward(context: Any, *heads: Any) -> Any:
            inputs = [context.others.get(n, x) for n, x in enumerate(context.saved_tensors)]
            needed = tuple(n for n, wants in enumerate(context.needs_input_grad[1:]) if wants)
            found = {}
            if any(head is not None for head in heads):
                gradients = context.kernel.gradients(inputs, heads, needed)
                found = dict(zip(needed, gradients, strict=True))
            return None, *map(found.get, range(len(inputs)))

    return TenloomJit
