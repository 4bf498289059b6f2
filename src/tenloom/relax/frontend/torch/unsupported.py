"""The error that names every operator that could not be translated."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from tenloom.errors import DefinitionError, diagnosis
from tenloom.relax.frontend.torch.nodes import layer_of

_MOST_NAMED = 3


class Refusal(NamedTuple):
    """A node with no translation, and a clause that says why.

    Its `owner` is itself, or the node of the outermost graph whose branch or loop it is in.
    """

    node: torch.fx.Node
    owner: torch.fx.Node
    reason: str


class Unsupported(DefinitionError):
    """Some nodes of a graph have no translation. Its text has a line for each operator."""

    def __init__(self, refusals: Sequence[Refusal]) -> None:
        places: dict[tuple[str, str], list[str]] = {}
        for node, owner, reason in refusals:
            layer = layer_of(node) or layer_of(owner)
            place = f"'{node.name}' in layer '{layer}'" if layer else f"'{node.name}'"
            places.setdefault((str(node.target), reason), []).append(place)
        self.refusals = refusals
        lines = [
            f"{name}, at node {_listed(nodes)}: {reason}."
            for (name, reason), nodes in places.items()
        ]
        what = "the model has operators that tenloom cannot compile"
        advice = 'torch.compile(module, backend="tenloom") leaves these to PyTorch.'
        super().__init__(diagnosis(what, *lines, advice))

    def __reduce__(self) -> tuple[Any, ...]:
        return DefinitionError, self.args


def _listed(places: list[str]) -> str:
    rest = len(places) - _MOST_NAMED
    return ", ".join(places[:_MOST_NAMED]) + (f" and {rest} more" if rest > 0 else "")
