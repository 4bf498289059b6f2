"""Alias analysis: which operators that work in place can be read as ones that do not.

A tracer sends the later readers of a tensor to the node that wrote it. So `x += y` is `x + y`, as
long as nothing else shares the memory of `x`. Any other write needs PyTorch's functionalization,
which traces the whole graph again.
"""

from __future__ import annotations

from collections.abc import Set
from contextlib import ExitStack
from functools import cache
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch.utils import _pytree as pytree

from tenloom.relax.frontend.torch.nodes import all_nodes, arguments_of, operator_name

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_MAY_COPY = "contiguous", "reshape", "reshape_as", "flatten.using_ints", "ravel"


def writes_are_local(module: torch.fx.GraphModule, state: Set[torch.fx.Node] = frozenset()) -> bool:
    """Whether each write is to a tensor that nothing else can see.

    The graph must have made it, or else it is the whole of a placeholder among the `state`.
    """
    return all(_is_local(node, state) for node in all_nodes(module) if _writes(node))


def writes_depend_on_strides(module: torch.fx.GraphModule) -> bool:
    """Whether what another tensor sees of a write depends on whether `contiguous` had to copy."""
    for node in (x for x in all_nodes(module) if _writes(x) and x.args):
        written: Any = node.args[0]
        while isinstance(getattr(written, "target", None), torch._ops.OpOverload) and _may_alias(
            written
        ):
            if operator_name(written.target) in _MAY_COPY and not _is_local(node, frozenset()):
                return True
            written = written.args[0]
    return False


def last_write(tensor: torch.fx.Node) -> torch.fx.Node:
    """The node that has the final value of a tensor whose writes are local."""
    names = [tensor]
    for name in names:
        names += [x for x in name.users if x.args[:1] == (name,) and _is_its_operand(x)]
    return max([tensor, *filter(_writes, names)])


@cache
def out_of_place(target: Any) -> Any:
    """The operator that gives what `target` writes into its first argument, or None."""
    if not isinstance(target, torch._ops.OpOverload) or torch.Tag.inplace_view in target.tags:
        return None
    written = [x.is_write for x in target._schema.arguments]
    if written[:1] != [True] or any(written[1:]):
        return None
    name = target.overloadpacket.__name__
    name = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    packet = getattr(getattr(torch.ops, target.namespace), name, None)
    overloads = [getattr(packet, x) for x in packet.overloads()] if packet else []
    same = (x for x in overloads if _parameters(x) == _parameters(target))
    return next((x for x in same if not x._schema.is_mutable), None)


def _parameters(target: Any) -> list[tuple[str, bool]]:
    return [(str(x.real_type), x.kwarg_only) for x in target._schema.arguments]


def _writes(node: torch.fx.Node) -> bool:
    if (
        not isinstance(node.target, torch._ops.OpOverload)
        or operator_name(node.target) == "detach_"
    ):
        return False
    schema = node.target._schema
    # Norms move their running statistics, though their schemas do not say so.
    given = arguments_of(node)
    is_training = given.get("training") or given.get("use_input_stats")
    moves = is_training and given.get("running_mean") is not None and "backward" not in schema.name
    return bool(schema.is_mutable or (moves and "functional" not in schema.name))


def _is_local(node: torch.fx.Node, state: Set[torch.fx.Node]) -> bool:
    if out_of_place(node.target) is None:
        return False
    reader: Any = node
    while True:
        written = reader.args[0]
        if any(x > node or _may_alias(x) for x in written.users if x is not reader):
            return False
        if _first_value(written) in state:
            return _first_value(node) in state
        # If an earlier write gave it, the check of that one covers the rest.
        if out_of_place(written.target) is not None or not _may_alias(written):
            return True
        sources = [x for x in written.all_input_nodes if _storages(x.meta.get("val"))]
        if not isinstance(written.target, torch._ops.OpOverload) or sources != [*written.args[:1]]:
            return False
        reader = written


def _first_value(tensor: Any) -> Any:
    while _is_its_operand(tensor):
        tensor = tensor.args[0]
    return tensor


def _is_its_operand(node: Any) -> bool:
    """Whether it gives its very operand, as a write does, or a conversion that changes nothing."""
    if operator_name(node.target).partition(".")[0] != "to":
        return out_of_place(node.target) is not None
    new, old = (
        (x.dtype, x.device, x.stride()) for x in (node.meta["val"], node.args[0].meta["val"])
    )
    return str(new) == str(old) and not arguments_of(node).get("copy")


def _may_alias(node: torch.fx.Node) -> bool:
    """Whether the result of `node` may be memory that it was given."""
    target = node.target
    if not isinstance(target, torch._ops.OpOverload):
        return True
    if any(x.alias_info for x in target._schema.returns) or "_unsafe" in target.name():
        return True
    if "dropout" in target.name():  # A fake tensor is copied where a real one is not.
        return True
    if not target.has_kernel_for_dispatch_key(_COMPOSITE):
        return False
    # The schema of a composite operator, such as `type_as`, promises nothing. So try it.
    args, kwargs = torch.fx.map_arg((node.args, node.kwargs), lambda x: x.meta["val"])
    if (mode := detect_fake_mode([args, kwargs])) is None:
        return False
    shapes = mode.shape_env
    with mode, enable_python_dispatcher(), torch.no_grad(), ExitStack() as traceless:
        if shapes:
            traceless.enter_context(shapes.ignore_fresh_unbacked_symbols())
            traceless.enter_context(shapes.suppress_guards())
        return not _storages(target(*args, **kwargs)).isdisjoint(_storages((args, kwargs)))


def _storages(values: Any) -> set[int]:
    tensors = [x for x in pytree.tree_leaves(values) if isinstance(x, torch.Tensor)]
    return {x.untyped_storage()._cdata for x in tensors}
