"""The structure of a model's arguments and results, around the flat values of its graph."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tenloom.errors import ArgumentError, diagnosis


@dataclass(frozen=True)
class Branch:
    """A container: a "tuple", a "list", a "dict", or an "object" whose fields are the `keys`.

    `make` builds the user's own class from the children, and is never stored. `origin` and
    `context` are, and are what PyTorch's registry of containers knows that class by.
    """

    kind: str
    children: Sequence[Tree]
    keys: Sequence[Any] | None = None
    origin: str | None = None
    context: Any = None
    make: Callable[[list[Any]], Any] | None = field(default=None, compare=False)


Tree = int | Branch  # A leaf is the position of an input or an output.


class Fields(dict[str, Any]):
    """What stands for a result's class where that is not imported, and reads as it does."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the result has no field {name!r}, but has {', '.join(self)}")
        return self[name]

    def __missing__(self, position: Any) -> Any:
        if not isinstance(position, int):
            raise KeyError(position)
        return [*self.values()][position]


def leaves(tree: Tree) -> Iterator[int]:
    if isinstance(tree, int):
        yield tree
    else:
        for child in tree.children:
            yield from leaves(child)


def flatten(tree: Tree, value: Any, name: str) -> Iterator[tuple[int, Any]]:
    """Each leaf of an argument, with its position. Errors call the argument `name`."""
    if isinstance(tree, int):
        yield tree, value
        return
    keys = range(len(tree.children)) if tree.keys is None else tree.keys
    for key, child, item in zip(keys, tree.children, _items(tree, value, name), strict=True):
        yield from flatten(child, item, f"{name}[{key!r}]")


def _items(tree: Branch, value: Any, name: str) -> Sequence[Any]:
    got = f"a {type(value).__name__}"
    if isinstance(value, tuple | list):
        if tree.keys is None and len(value) == len(tree.children):
            return value
        got += f" of {len(value)}"
    elif isinstance(value, Mapping):
        if tree.keys is not None and set(value) == set(tree.keys):
            return [value[key] for key in tree.keys]
        got += f" with the keys {list(value)}"
    elif tree.kind == "object" and all(hasattr(value, key) for key in tree.keys or ()):
        return [getattr(value, key) for key in tree.keys or ()]
    elif (node := _registered(tree)) and type(value) is node.type:
        return _items(tree, node.flatten_fn(value)[0], name)
    wanted = f"{len(tree.children)} items" if tree.keys is None else f"the keys {list(tree.keys)}"
    raise ArgumentError(diagnosis(f"input '{name}' must have {wanted}, but got {got}"))


def unflatten(tree: Tree, values: Sequence[Any]) -> Any:
    """The result that `tree` describes."""
    if isinstance(tree, int):
        return values[tree]
    items = [values[x] if type(x) is int else unflatten(x, values) for x in tree.children]
    if tree.make:
        return tree.make(items)
    if tree.origin and (node := _registered(tree)):
        return node.unflatten_fn(items, tree.context)
    if tree.keys is None:
        return items if tree.kind == "list" else tuple(items)
    return (dict if tree.kind == "dict" else Fields)(zip(tree.keys, items, strict=True))


def _registered(tree: Branch) -> Any:
    """How PyTorch takes the class apart, if this process registered it. A file imports nothing."""
    if (pytree := sys.modules.get("torch.utils._pytree")) is None:
        return None
    return pytree.SUPPORTED_NODES.get(pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE.get(tree.origin))


def to_json(tree: Tree) -> Any:
    if isinstance(tree, int):
        return tree
    for key in tree.keys or ():
        if not isinstance(key, str | int | float | None):
            what = f"cannot store a model that takes or gives a dict with the key {key!r}"
            raise ArgumentError(diagnosis(what, "Use strings or numbers as keys."))
    return [tree.kind, [*map(to_json, tree.children)], tree.keys, tree.origin, tree.context]


def from_json(data: Any) -> Tree:
    if isinstance(data, int):
        return data
    kind, children, keys, origin, context = data
    return Branch(kind, [*map(from_json, children)], keys, origin, context)
