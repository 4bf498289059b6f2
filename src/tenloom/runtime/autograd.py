"""Telling PyTorch's autograd what a call does, so that `backward` is right or an error.

A write raises the tensor's version counter, by which autograd sees that a value it saved is gone.
A built kernel has no derivative, so an output that should carry a gradient gets a node that raises.
`torch.ll` does the first of these natively, and calls `record_call` only for the second.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import Any, NoReturn

from tenloom.errors import ArgumentError, diagnosis, user_line


def is_torch(kind: type) -> bool:
    """Whether `kind` is a type of PyTorch tensor. This never imports PyTorch."""
    return (torch := sys.modules.get("torch")) is not None and issubclass(kind, torch.Tensor)


def tensor_of(value: object) -> Any:
    """The PyTorch tensor that `value` is, or whose memory it shares, or else None."""
    tensor = getattr(value, "lender", value)
    return tensor if is_torch(type(tensor)) else None


def record_call(name: str, inputs: Iterable[object], outputs: Sequence[Any]) -> None:
    """Note that the function `name` writes the arrays `outputs`, from `inputs`."""
    if (torch := sys.modules.get("torch")) is None:
        return
    written = [*map(tensor_of, outputs)]
    if tensors := [x for x in written if x is not None]:
        torch.autograd.graph.increment_version(tensors)
    if not torch.is_grad_enabled():
        return
    sources = _needing_gradients(inputs)
    for output, tensor in zip(outputs, written, strict=True):
        if tensor is None:
            if sources and "float" in str(getattr(output, "dtype", "float")):
                record_escape(name, sources)
        elif (sources or tensor.requires_grad) and tensor.is_floating_point():
            _attach(name, sources, tensor)


def record_escape(name: str, inputs: Iterable[object]) -> None:
    """Note that `name` makes floats from `inputs` in an array that autograd cannot follow.

    They may come back as a tensor, so the next `backward` to reach what they depend on raises.
    """
    if (sources := _needing_gradients(inputs)) and sys.modules["torch"].is_grad_enabled():
        hooks = _hooks()
        for tensor in _with_leaves([x for x in sources if x not in hooks]):
            if tensor not in hooks:
                refuse = partial(_refuse_once, name, user_line())
                sys.modules["torch"].utils.hooks.unserializable_hook(refuse)
                hooks[tensor] = tensor.register_hook(refuse)


def _needing_gradients(values: Iterable[object]) -> list[Any]:
    return [x for x in map(tensor_of, values) if x is not None and x.requires_grad]


def _attach(name: str, sources: list[Any], output: Any) -> None:
    """Give `output` the history of an in-place operation that cannot be differentiated."""
    base = output if output._base is None else output._base
    if base.is_leaf and base.requires_grad:  # An optimizer's step: a leaf takes no history.
        record_escape(name, [x for x in sources if x is not base and x._base is not base])
        return
    try:
        _undifferentiable().apply(output, (name, user_line()), *sources)
    except RuntimeError:  # Nor does one of the views from `split`, or an inference tensor.
        record_escape(name, [*sources, base])


def _with_leaves(tensors: list[Any]) -> list[Any]:
    """`tensors`, and the leaves of the graph behind them."""
    found, waiting, seen = [*tensors], [x.grad_fn for x in tensors], {None}
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
            if (leaf := getattr(node, "variable", None)) is not None and leaf.requires_grad:
                found.append(leaf)
    return found


@cache
def _hooks() -> Any:
    """The handle of the hook that `record_escape` has put on each tensor."""
    return sys.modules["torch"].utils.weak.WeakTensorKeyDictionary()


def _refuse_once(name: str, line: str, gradient: object) -> NoReturn:
    """The hooks go, or a parameter could never be trained again."""
    hooks = _hooks()
    for handle in [*hooks.values()]:
        handle.remove()
    hooks.clear()
    _refuse(name, line)


def _refuse(name: str, line: str) -> NoReturn:
    raise ArgumentError(
        diagnosis(
            f"backward needs the gradient of '{name}', which PyTorch cannot differentiate",
            "The call took a tensor that requires grad, and a kernel has no derivative.",
            "If no gradient should pass through it, call it under torch.no_grad() or pass",
            "x.detach(). Otherwise use a function under tl.jit that returns PyTorch tensors, with",
            "no out=, or call the kernel in a torch.autograd.Function.",
            line=line,
        )
    )


@cache
def _undifferentiable() -> Any:
    function: Any = sys.modules["torch"].autograd.Function

    class TenloomKernel(function):  # type: ignore[misc]
        @staticmethod
        def forward(context: Any, output: Any, call: tuple[str, str], *sources: Any) -> Any:
            context.call = call
            context.mark_dirty(output)
            return output

        @staticmethod
        def backward(context: Any, gradient: object) -> NoReturn:
            _refuse(*context.call)

    return TenloomKernel
