"""Two computations side by side, with their first difference marked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from tenloom.ir.expr import TRUE, Expr
from tenloom.tensor.compute import Formula

_COLUMN = 56


@dataclass(frozen=True)
class Listing:
    """A computation as lines of text. `marked` is the part of one of them to point at."""

    title: str
    lines: Sequence[str]
    marked: str


def listed(loops: Sequence[tuple[str, Expr]], element: str, formula: Formula) -> list[str]:
    """The lines of `formula` for `element`, in loops with these names and extents."""
    lines = [loop_line(name, extent) for name, extent in loops]
    terms = _joined(formula.values)
    if not (combiner := formula.combiner):
        return [*lines, f"{element} = {terms}"]
    lines.append(f"{element} = {combiner.name}({terms})")
    if formula.where is not TRUE:
        lines.append(f"  where {formula.where}")
    lines.append(f"  by {_joined(combiner.result)}")
    return [*lines, f"  from {_joined(formula.init or combiner.identity_element)}"]


def loop_line(name: str, extent: Expr) -> str:
    return f"for {name} in range({extent}):"


def side_by_side(left: Listing, right: Listing) -> list[str]:
    columns = [_cells(left), _cells(right)]
    width = max(len(row) for cell in columns[0] for row in cell)
    return [
        f"  {a:<{width}} | {b}".rstrip()
        for cells in zip_longest(*columns, fillvalue=[""])
        for a, b in zip_longest(*cells, fillvalue="")
    ]


def _cells(listing: Listing) -> list[list[str]]:
    """The rows that each line takes: its pieces, with carets under the marked ones."""
    cells, marked = [[listing.title]], listing.marked
    # A short text such as '0' is more likely meant in the body than in a loop's line.
    order = sorted(listing.lines, key=lambda line: line.startswith("for "))
    chosen = next((line for line in order if marked and marked in line), None)
    for line in listing.lines:
        carets = " " * line.rfind(marked) + "^" * len(marked) if line is chosen else ""
        pieces = [
            x[at : at + _COLUMN] for at in range(0, len(line), _COLUMN) for x in (line, carets)
        ]
        cells.append([piece for piece in pieces if piece.strip()])
    return cells


def _joined(exprs: Sequence[Expr]) -> str:
    return ", ".join(map(repr, exprs))
