"""The table of translations, by domain, operator and opset."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from functools import cache
from typing import Any, NamedTuple, TypeVar

import onnx

Define = TypeVar("Define", bound=Callable[..., Any])


class Takes(Enum):
    """The values that a translation is given. Any other is refused before it is called."""

    TENSORS = auto()
    BITS = auto()  # It only moves elements, so `Narrow` ones reach it as their bits.
    ANYTHING = auto()  # Also `Narrow` tensors, sequences and optionals.


class Translation(NamedTuple):
    """`define(node, *inputs)` gives the node's output, or a tuple of several.

    An input that the node leaves out is None, or is not passed if it is among the last.
    """

    define: Callable[..., Any]
    since: int
    takes: Takes


TRANSLATIONS: dict[tuple[str, str], list[Translation]] = {}


def translates(
    op_types: str, since: int = 1, takes: Takes = Takes.TENSORS, domain: str = ""
) -> Callable[[Define], Define]:
    """Add a translation of some operators, from the opset `since` up to that of the next one.

    It may give `NotImplemented` for a node that is better left to its schema's function body.
    """

    def register(define: Define) -> Define:
        for op_type in op_types.split():
            known = TRANSLATIONS.setdefault((domain, op_type), [])
            assert all(x.since != since for x in known), f"{op_type} is translated twice"
            known.append(Translation(define, since, takes))
        return define

    return register


def translation_of(domain: str, op_type: str, opset: int) -> Translation | None:
    """The translation that is in force in an opset."""
    begun = [x for x in TRANSLATIONS.get((domain, op_type), ()) if x.since <= opset]
    return max(begun, key=lambda x: x.since, default=None)


@cache
def schema_of(domain: str, op_type: str, opset: int) -> Any:
    """ONNX's description of an operator in an opset, or None."""
    if op_type == "LayerNormalization":  # ONNX Runtime had it first, and writes it in any opset.
        opset = max(opset, 17)
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def canonical(domain: str) -> str:
    """The default domain has two names."""
    return "" if domain == "ai.onnx" else domain


def opsets_of(owner: Any) -> dict[str, int]:
    """The opset of each domain that a model or a function imports."""
    return {canonical(x.domain): x.version for x in owner.opset_import}
