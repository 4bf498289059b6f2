"""The structure of a model's arguments and results, around the flat values of its graph."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

from tenloom.errors import ArgumentError, diagnosis


@dataclass(frozen=True)
class Branch:
    """A container: a "tuple", a "list", a "dict", or an "object" whose fields are the `keys`.

    For a class of the user's, `node` is its entry in PyTorch's registry of containers. A file keeps
    only its name there, the `origin`, and only if the `context` that the entry needs is plain data.
    """

    kind: str
    children: Sequence[Tree]
    keys: Sequence[Any] | None = None
    origin: str | None = None
    context: Any = None
    node: Any = None


Tree = int | Branch  # A leaf is the position of an input or an output.


class Fields(dict[str, Any]):
    """What stands for a result's class where that is not at hand, and reads as it does."""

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


def paths(tree: Tree, name: str) -> list[str]:
    """How each leaf is reached from a value called `name`, as in "pair[0]" or "output.logits"."""
    if isinstance(tree, int):
        return [name]
    return [path for own, child in _named(tree, name) for path in paths(child, own)]


def result_paths(tree: Tree) -> list[str]:
    """A result's fields go by their own names."""
    return [path.removeprefix("output.") for path in paths(tree, "output")]


def _named(tree: Branch, name: str) -> Iterator[tuple[str, Tree]]:
    for key, child in zip(tree.keys or count(), tree.children, strict=False):
        yield f"{name}.{key}" if tree.kind == "object" else f"{name}[{key!r}]", child


def flatten(tree: Tree, value: Any, name: str) -> Iterator[tuple[int, Any]]:
    """Each leaf of an argument, with its position. Errors call the argument `name`."""
    if isinstance(tree, int):
        yield tree, value
        return
    for (path, child), item in zip(_named(tree, name), _items(tree, value, name), strict=True):
        yield from flatten(child, item, path)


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
    elif (node := _registered(tree)) and type(value) is node.type:
        items, context = node.flatten_fn(value)
        if context == tree.context and len(items) == len(tree.children):
            return list(items)
        got += " that differs from the example's in its fields"
    elif tree.kind == "object" and all(hasattr(value, key) for key in tree.keys or ()):
        return [getattr(value, key) for key in tree.keys or ()]
    wanted = f"{len(tree.children)} items" if tree.keys is None else f"the keys {list(tree.keys)}"
    raise ArgumentError(diagnosis(f"input '{name}' must have {wanted}, but got {got}"))


def unflatten(tree: Tree, values: Sequence[Any]) -> Any:
    """The result that `tree` describes."""
    if isinstance(tree, int):
        return values[tree]
    items = [values[x] if type(x) is int else unflatten(x, values) for x in tree.children]
    if tree.origin and (node := _registered(tree)):
        with suppress(TypeError, AttributeError):  # A class may hold tensors only, and not arrays.
            return node.unflatten_fn(items, tree.context)
    if tree.keys is None:
        return items if tree.kind == "list" else tuple(items)
    return (dict if tree.kind == "dict" else Fields)(zip(tree.keys, items, strict=True))


def _registered(tree: Branch) -> Any:
    """How PyTorch takes the class apart, if this process registered it. A file imports nothing."""
    if tree.node or (pytree := sys.modules.get("torch.utils._pytree")) is None:
        return tree.node
    return pytree.SUPPORTED_NODES.get(pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE.get(tree.origin))


def to_json(tree: Tree) -> Any:
    if isinstance(tree, int):
        return tree
    for key in tree.keys or ():
        if not isinstance(key, str | int | float | None):
            what = f"cannot store a model that takes or gives a dict with the key {key!r}"
            raise ArgumentError(diagnosis(what, "Use strings or numbers as keys."))
    known_as = (tree.origin, tree.context) if _is_json(tree.context) else (None, None)
    return [tree.kind, [*map(to_json, tree.children)], tree.keys, *known_as]


def _is_json(value: Any) -> bool:
    try:
        return bool(json.loads(json.dumps(value)) == value)
    except (TypeError, ValueError):
        return False


def from_json(data: Any) -> Tree:
    if isinstance(data, int):
        return data
    kind, children, keys, origin, context = data
    return Branch(kind, [*map(from_json, children)], keys, origin, context)
