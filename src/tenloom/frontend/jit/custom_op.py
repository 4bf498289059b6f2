"""A call under `jit` as one operator in a graph of `torch.compile`.

Dynamo traces `traced_call`, which takes the arguments apart. Tensors and numbers are the operator's
operands. All else is kept here as a `_Site`, and the operator has the key to that.
"""

from __future__ import annotations

import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tenloom.frontend.jit.forms import Array, Form, Nested, Size
from tenloom.frontend.jit.tracing import packed
from tenloom.frontend.jit.training import gradients
from tenloom.ir import expr as e
from tenloom.ir.dtype import as_dtype
from tenloom.ir.index import as_index
from tenloom.ir.numerics.fold import INTEGER_RESULTS
from tenloom.runtime.shapes import evaluate

_OPERANDS = "str site, Tensor[] tensors, SymInt[] integers, float[] floats"
_TENSOR, _INTEGER, _FLOAT, _CONSTANT = range(4)


@dataclass
class _Site:
    """`layout` has the kind of each argument, or for a container its type and its items' kinds."""

    function: Any
    names: tuple[str, ...]
    layout: tuple[Any, ...]
    constants: tuple[Any, ...]
    container: type | None = None  # What the results come in, once the function is traced.

    def arguments(self, *operands: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(_assembled(self.layout, [*map(iter, (*operands, self.constants))]))


_SITES: dict[str, _Site] = {}


def traced_call(function: Any, args: tuple[Any, ...], names: tuple[str, ...], out: Any) -> Any:
    """`function(*args, out=out)`, where the last arguments have the keywords `names`."""
    tensors, integers, floats, constants = parts = [[], [], [], []]  # type: ignore[var-annotated]
    layout = _taken_apart(args, parts)
    site = _new_site(function, names, layout, *constants)
    results = torch.ops.tenloom.call(site, tensors, integers, floats)
    if out is not None:
        given = out if isinstance(out, (list, tuple)) else [out]
        results = [x if y is None else y.copy_(x) for x, y in zip(results, given, strict=True)]
    container = _container(site)[0]
    if container is None:
        return results[0]
    return container(results) if container in (list, tuple) else tuple.__new__(container, results)


def _taken_apart(values: Sequence[Any], parts: list[list[Any]]) -> tuple[Any, ...]:
    layout: list[Any] = []
    for value in values:
        if isinstance(value, (list, tuple)):
            layout.append((type(value), _taken_apart(value, parts)))
            continue
        if isinstance(value, (torch.Tensor, np.ndarray)):
            kind, value = _TENSOR, torch.as_tensor(value)
        elif isinstance(value, float):
            kind = _FLOAT
        else:
            kind = _INTEGER if isinstance(value, int) and not isinstance(value, bool) else _CONSTANT
        layout.append(kind)
        parts[kind].append(value)
    return tuple(layout)


def _assembled(layout: Sequence[Any], parts: Sequence[Iterator[Any]]) -> list[Any]:
    return [
        next(parts[x]) if isinstance(x, int) else packed(x[0], _assembled(x[1], parts))
        for x in layout
    ]


@torch.compiler.assume_constant_result
def _new_site(function: Any, names: Any, layout: Any, *constants: Any) -> str:
    """PyTorch keeps graphs on disk by their text, so no other process may ever use this key."""
    key = uuid.uuid4().hex
    _SITES[key] = _Site(function, names, layout, constants)
    return key


@torch.compiler.assume_constant_result
def _container(site: str) -> tuple[Any]:
    return (_SITES[site].container,)


@torch.library.custom_op("tenloom::call", mutates_args=(), schema=f"({_OPERANDS}) -> Tensor[]")
def _call(key: str, *operands: Any) -> Any:
    site = _SITES[key]
    plan, inputs = site.function._planned(site.arguments(*operands), site.names)
    return [*map(torch.as_tensor, plan.results(inputs))]


@_call.register_fake
def _empty_results(key: str, tensors: Any, integers: Any, floats: Any) -> Any:
    """The function is traced for the sizes of this call. Only those marked symbolic stay so."""
    site = _SITES[key]
    samples = [*map(_sample, tensors)], [*map(_hint, integers)], floats
    forms, trace = site.function._forms_and_trace(site.arguments(*samples), site.names)
    site.container = trace.container
    sizes: dict[str, Any] = {}
    for form, value in zip(forms, site.arguments(tensors, integers, floats), strict=True):
        _bind(form, value, sizes)
    known = {trace.variables[name]: size for name, size in sizes.items()}
    return [
        torch.empty(
            [torch.sym_max(_symbolic(as_index(extent), known), 0) for extent in x.shape]
            + [x.dtype.lanes] * (x.dtype.lanes > 1),
            dtype=getattr(torch, x.dtype.numpy.name),
            device=tensors[0].device if tensors else None,
        )
        for x in trace.outputs
    ]


def _hint(size: Any) -> int:
    """What a size is in the call that is being compiled. Asking this way adds no guard."""
    return int(size if isinstance(size, int) or size.node.hint is None else size.node.hint)


def _sample(tensor: Any) -> Any:
    dtype = as_dtype(str(tensor.dtype).removeprefix("torch."))
    return np.broadcast_to(np.zeros((), dtype.numpy), [*map(_hint, tensor.shape)])


def _bind(form: Form | int, value: Any, sizes: dict[str, Any]) -> None:
    """Note the value of each variable. Where the trace has a constant, `int` makes that a guard."""
    match form:
        case Nested(_, items):
            for item, part in zip(items, value, strict=True):
                _bind(item, part, sizes)
        case Array(_, shape):
            for extent, given in zip(shape, value.shape, strict=True):
                _bind(extent, given, sizes)
        case Size(name):
            torch._check(sizes.setdefault(name, value) == value)
        case _ if isinstance(value, torch.SymInt):
            int(value)


def _symbolic(extent: e.Expr, sizes: Mapping[e.Var, Any]) -> Any:
    match extent:
        case (e.Var() as var) | e.Cast(_, e.Var() as var):
            return sizes[var]
        case e.Add(a, b) | e.Sub(a, b) | e.Mul(a, b):
            return INTEGER_RESULTS[type(extent)](_symbolic(a, sizes), _symbolic(b, sizes))
        case e.FloorDiv(a, e.IntImm(_, divisor)) if divisor > 0:
            return _symbolic(a, sizes) // divisor
    return evaluate(extent, {var: int(sizes[var]) for var in extent.free_vars})


@torch.library.custom_op(
    "tenloom::backward",
    mutates_args=(),
    schema=f"({_OPERANDS}, Tensor?[] heads, int[] needed) -> Tensor[]",
)
def _backward(key: str, tensors: Any, integers: Any, floats: Any, heads: Any, needed: Any) -> Any:
    site = _SITES[key]
    plan, inputs = site.function._planned(site.arguments(tensors, integers, floats), site.names)
    places = [n for n, x in enumerate(inputs) if isinstance(x, torch.Tensor)]
    with torch.no_grad():
        return gradients(plan.kernel, inputs, heads, tuple(places[n] for n in needed))


@_backward.register_fake
def _empty_gradients(key: str, tensors: Any, *rest: Any) -> Any:
    return [tensors[n].new_empty(tensors[n].shape) for n in rest[-1]]


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.key, tensors, *ctx.numbers = inputs
    ctx.needed = [n for n, x in enumerate(tensors) if x.requires_grad]
    ctx.is_float = [x.is_floating_point() for x in output]
    ctx.save_for_backward(*tensors)


def _differentiate(ctx: Any, heads: Any) -> Any:
    tensors = [*ctx.saved_tensors]
    heads = [x if is_float else None for x, is_float in zip(heads, ctx.is_float, strict=True)]
    derived = torch.ops.tenloom.backward(ctx.key, tensors, *ctx.numbers, heads, ctx.needed)
    found = dict(zip(ctx.needed, derived, strict=True))
    # PyTorch takes an empty list of numbers for one of tensors.
    return None, [*map(found.get, range(len(tensors)))], *(None if x else [] for x in ctx.numbers)


_call.register_autograd(_differentiate, setup_context=_save)
