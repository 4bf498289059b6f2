"""From a graph of TorchDynamo's, through AOTAutograd, to compiled forward and backward graphs."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from torch._dynamo.backends.common import aot_autograd
from torch._subclasses.fake_tensor import unset_fake_temporarily

from tenloom.errors import ArgumentError, diagnosis
from tenloom.frontend.dynamo.partition import ORIGINAL, partitioned
from tenloom.frontend.dynamo.subgraph import Subgraph
from tenloom.relax.frontend.torch.unsupported import Refusal, Unsupported


def backend(
    module: torch.fx.GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """`torch.compile(module, backend="tenloom")`. Its one option is a CPU's `target`."""
    settings = dict(options or {})
    target = settings.pop("target", "llvm")
    if mode or settings:
        what = f"tenloom has no {f'mode {mode!r}' if mode else f'option {min(settings)!r}'}"
        raise ArgumentError(diagnosis(what, "Its only option is 'target'."))
    compiler = partial(_compiled, target=target, warned=set())
    stages = {"fw_compiler": compiler, "bw_compiler": compiler}
    return aot_autograd(**stages, partition_fn=min_cut_rematerialization_partition)(module, inputs)


def _compiled(
    module: torch.fx.GraphModule, inputs: Sequence[Any], target: str, warned: set[str]
) -> Callable[[list[Any]], Any]:
    """A functional graph of ATen's operators, with all that can be translated compiled."""
    left: dict[torch.fx.Node, Refusal] = {}
    while True:
        try:
            with unset_fake_temporarily():  # The graph's constants are real tensors.
                outer = partitioned(module, left.keys(), Subgraph)
            break
        except Unsupported as fault:
            left |= {x.owner.meta[ORIGINAL]: x for x in fault.refusals}
    for subgraph in outer.children():
        if isinstance(subgraph, Subgraph):
            subgraph.build(target)
    reasons = {str(x.node.target): x.reason for x in left.values()}
    # A call under `jit` runs a kernel of its own.
    reasons = {name: why for name, why in reasons.items() if not name.startswith("tenloom.")}
    if lines := [f"\n  {name}: {why}." for name, why in reasons.items() if name not in warned]:
        warnings.warn(f"tenloom leaves these operators to PyTorch:{''.join(lines)}", stacklevel=1)
    warned.update(reasons)
    boxed: Callable[[list[Any]], Any] = make_boxed_func(outer.forward)
    return boxed
