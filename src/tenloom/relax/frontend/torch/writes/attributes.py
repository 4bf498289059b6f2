"""What a call of a module assigns, in its layers and in the lists and objects that those hold.

self.total = self.total + x      a tensor like the old one: state, as if written in place
self.position += 1               a number that later calls depend on: refused
self.cos = table(x.shape[1])     anything that the next call does not carry on from: forgotten
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from tenloom.relax.frontend.torch.symbols import SYMBOLIC
from tenloom.relax.frontend.torch.tensors import memory_of
from tenloom.relax.frontend.torch.writes.stored import HELD_AS

LOOSE = "loose_"  # Export sees each tensor that is no parameter or buffer under this and a number.

_NUMBERS = int, float, *SYMBOLIC
_DEPTH = 5  # Of lists and objects within a layer. A cache of `transformers` has tensors at 4.


class _Holder(NamedTuple):
    """A list, a dict or an object's attributes, and its items as they were."""

    container: Any
    items: dict[Any, Any]
    path: Callable[[Any], str]


class Attributes:
    """All that a module holds, its hooks included. As a context, it puts that back at the end."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module, self._holders = module, list(_holders(module))
        self.values: dict[str, Any] = {
            x.path(key): value
            for x in self._holders
            for key, value in x.items.items()
            if isinstance(value, (torch.Tensor, *_NUMBERS))
        }

    def __enter__(self) -> Attributes:
        return self

    def __exit__(self, *fault: object) -> None:
        for container, items, _ in self._holders:
            now = _items(container)
            if now.keys() != items.keys() or any(now[key] is not x for key, x in items.items()):
                container.clear()
                if isinstance(container, dict):
                    container.update(items)
                else:
                    container.extend(items.values())

    def substitute(self, tensors: Mapping[int, torch.Tensor]) -> None:
        """Put another tensor wherever the module holds one with that `id`."""

        def other(value: Any) -> Any:
            if isinstance(value, tuple) and any(
                id(x) in tensors for x in pytree.tree_leaves(value)
            ):
                return pytree.tree_map(other, value)
            return tensors.get(id(value), value)

        for container, items, _ in self._holders:
            for key, value in () if isinstance(container, tuple) else items.items():
                if (new := other(value)) is not value:
                    container[key] = new

    def changes(self) -> dict[str, Any]:
        """The tensors and the numbers that are new since it was made."""
        now = Attributes(self._module).values
        return {path: x for path, x in now.items() if not _is_same(self.values.get(path), x)}

    def other_changes(self) -> list[str]:
        """The paths of those that cannot be state."""
        return [path for path, x in self.changes().items() if not _fits(self.values.get(path), x)]

    def assign_in_place(self, results: Sequence[Any]) -> tuple[Any, ...]:
        """Copy each new tensor over the one that it replaced, and give `results` as they were."""
        new = {path: x for path, x in self.changes().items() if _fits(self.values.get(path), x)}
        if new:  # Any of these may be a view of an old tensor.
            results, new = pytree.tree_map_only(torch.Tensor, torch.clone, (results, new))
        for path, tensor in new.items():
            self.values[path].copy_(tensor.detach())
        return tuple(results)


def _holders(module: torch.nn.Module) -> Iterator[_Holder]:
    seen = {id(x) for x in module.modules()}
    waiting = deque((path, layer, _DEPTH) for path, layer in module.named_modules())
    while waiting:
        path, owner, room = waiting.popleft()
        is_object = not isinstance(owner, list | dict | tuple | deque)
        container = vars(owner) if is_object else owner
        spelled = partial(_path_of, path, is_object)
        yield _Holder(container, items := _items(container), spelled)
        for key, value in items.items() if room else ():
            if id(value) not in seen and _may_hold(value):
                seen.add(id(value))
                waiting.append((spelled(key), value, room - 1))


def _path_of(owner: str, is_object: bool, key: Any) -> str:
    """A layer's buffers and parameters are named as its attributes are."""
    layer, _, last = owner.rpartition(".")
    if not is_object and last not in ("_buffers", "_parameters"):
        return f"{owner}[{key!r}]"
    return f"{owner if is_object else layer}.{key}".removeprefix(".")


def _items(container: Any) -> dict[Any, Any]:
    return dict(container.items() if isinstance(container, dict) else enumerate(container))


def _may_hold(value: Any) -> bool:
    if isinstance(value, (torch.Tensor, ModuleType, *_NUMBERS)) or callable(value):
        return False
    return isinstance(value, list | dict | tuple | deque) or hasattr(value, "__dict__")


def _is_same(old: Any, new: Any) -> bool:
    return old is new or (type(old) is type(new) and type(old) in (int, float) and old == new)


def _fits(old: Any, new: Any) -> bool:
    if not (isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor)):
        return False
    is_alike = (old.dtype, old.ndim) == (new.dtype, new.ndim)
    return is_alike and all(
        statically_known_true(x == y) for x, y in zip(old.shape, new.shape, strict=True)
    )


def name_and_prune(program: ExportedProgram, module: torch.nn.Module) -> None:
    """Note the user's path to each tensor, and drop the copies to attributes that are not read."""
    held = reversed(Attributes(module).values.items())
    names = {memory_of(x): path for path, x in held if isinstance(x, torch.Tensor)}
    program.graph_module.meta[HELD_AS] = names
    nodes = program.graph.find_nodes(op="placeholder")
    for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True):
        if (spec.target or "").startswith(LOOSE) and len(node.users) == 1:
            (user,) = node.users
            if (
                user.target is torch.ops.aten.copy_.default
                and user.args[0] is node
                and not user.users
            ):
                program.graph.erase_node(user)


class _Call(TorchFunctionMode):  # type: ignore[misc]
    """What one call of a module does, by the paths of all that the module holds."""

    def __init__(self, module: torch.nn.Module, call: Callable[[], Any]) -> None:
        super().__init__()
        before = Attributes(module)
        tensors = {path: x for path, x in before.values.items() if torch.is_tensor(x)}
        versions = {path: x._version for path, x in tensors.items()}
        self._paths = {id(x): path for path, x in tensors.items()}
        self.operators: list[str] = []  # With the numbers that they are given.
        self.uses: list[str] = []
        with self:
            call()
        written = {path for path, x in tensors.items() if x._version != versions[path]}
        self.changed = written.union(before.changes())

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        leaves = pytree.tree_leaves((args, kwargs))
        self.uses += [self._paths[id(x)] for x in leaves if id(x) in self._paths]
        numbers = [x for x in leaves if isinstance(x, (slice, *_NUMBERS))]
        self.operators.append(f"{getattr(func, '__name__', '')}{numbers}")
        return func(*args, **(kwargs or {}))


def hidden_state(module: torch.nn.Module, call: Callable[[], Any]) -> Sequence[str]:
    """A fault and its advice, if each `call` carries on from what cannot be state.

    The first call may differ from the others in filling a table, but not in its use of the state.
    """
    with Attributes(module) as start:
        first, second = _Call(module, call), _Call(module, call)
        changes = start.changes()
        suspects = {path: torch.is_tensor(changes[path]) for path in start.other_changes()}
        third = _Call(module, call)
    growing = {path.rpartition("[")[0] or path for path in third.changed}
    for path in (path for path, is_tensor in suspects.items() if is_tensor):
        if path in third.uses and (path.rpartition("[")[0] or path) in growing:
            what = f"the module keeps '{path}' from call to call, but starts with none like it"
            return what, "Give it a first value of its full shape, such as a cache's capacity."
    state = (first.changed | second.changed).difference(suspects)
    early, late = ([path for path in x.uses if path in state] for x in (first, second))
    for path in (path for path, is_tensor in suspects.items() if not is_tensor):
        if early != late or (path in third.changed and second.operators != third.operators):
            what = f"the module keeps the Python value '{path}' from call to call"
            return what, "Make it a tensor, or pass it as an input."
    return ()
