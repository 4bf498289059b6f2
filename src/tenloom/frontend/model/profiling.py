"""The table that `Model.profile` gives, for a terminal and for a notebook."""

from __future__ import annotations

import html
import re
import shutil
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from tenloom.relax.backend.profiling import StepProfile

_NUMBERS = "time", "share", "GFLOP/s", "GB/s", "calls"
_KERNEL_WIDTH, _LEAST_LAYERS_WIDTH = 24, 24
_BAR = "background:linear-gradient(to right,#e8833a55 {0:.1%},transparent {0:.1%})"


class Profile(list[StepProfile]):
    """A row for each call of a kernel, the slowest first. A slice of it keeps the same total."""

    def __init__(self, rows: Iterable[StepProfile], total: StepProfile | None = None) -> None:
        super().__init__(sorted(rows, key=lambda row: -row.seconds))
        self.total = total or StepProfile(
            f"all {len(self)} kernel{'s' * (len(self) != 1)}",
            (),
            calls=sum(row.calls for row in self),
            seconds=sum(row.seconds for row in self),
            flops=sum(row.flops or 0 for row in self),
            bytes=sum(row.bytes for row in self),
        )

    def __getitem__(self, where: Any) -> Any:
        found = super().__getitem__(where)
        return Profile(found, self.total) if isinstance(where, slice) else found

    def _share(self, row: StepProfile) -> float:
        return row.seconds / self.total.seconds if self.total.seconds else 0

    def _cells(self) -> list[list[str]]:
        """The heading, the rows and the total. Calls are shown only if a loop repeats a kernel."""
        count = len(_NUMBERS) - all(row.calls == 1 for row in self)
        table = [[*_NUMBERS[:count], "kernel", "layers"]]
        for row in *self, self.total:
            rates = [_rate(work, row.seconds) for work in (row.flops, row.bytes)]
            numbers = [_duration(row.seconds), f"{self._share(row):.1%}", *rates, str(row.calls)]
            names = row.kernel.removeprefix("fused_"), _listed(row.layers)
            table.append([*numbers[:count], *map(_shown, names)])
        return table

    def __repr__(self) -> str:
        table = self._cells()
        for cells in table:
            if len(cells[-2]) > _KERNEL_WIDTH:
                cells[-2] = cells[-2][: _KERNEL_WIDTH - 3] + "..."
        *widths, kernel_width, _ = (max(map(len, column)) for column in zip(*table, strict=True))
        lines = []
        for *numbers, kernel, layers in table:
            left = "  ".join([*map(str.rjust, numbers, widths), kernel.ljust(kernel_width), ""])
            room = max(shutil.get_terminal_size((120, 0)).columns - len(left), _LEAST_LAYERS_WIDTH)
            parts = textwrap.wrap(layers, room, break_long_words=False, break_on_hyphens=False)
            lines.append((left + f"\n{'':{len(left)}}".join(parts)).rstrip())
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        heading, *rows, total = self._cells()
        bars = [_BAR.format(self._share(row)) for row in self]
        body = "".join(_html_row("td", x, bar) for x, bar in zip(rows, bars, strict=True))
        return (
            '<div class="tex2jax_ignore mathjax_ignore" style="max-height:40em;overflow:auto">'
            f'<table style="font:12.5px/1.4 monospace"><thead>{_html_row("th", heading)}</thead>'
            f"<tbody>{body}</tbody><tfoot>{_html_row('th', total)}</tfoot></table></div>"
        )


def _html_row(tag: str, cells: Sequence[str], bar: str = "") -> str:
    styles = ["text-align:right;white-space:nowrap"] * (len(cells) - 2)
    styles += ["text-align:left;overflow-wrap:anywhere"] * 2
    styles[_NUMBERS.index("share")] += f";{bar}"
    pairs = zip(styles, map(html.escape, cells), strict=True)
    return "<tr>" + "".join(f'<{tag} style="{x}">{text}</{tag}>' for x, text in pairs) + "</tr>"


def _listed(layers: Sequence[str]) -> str:
    """Whole names, so that a search finds them. A layer that holds another is left out."""
    inner = [x for x in layers if not any(re.match(re.escape(x) + "[./]", y) for y in layers)]
    return ", ".join(dict.fromkeys(inner))


def _shown(name: str) -> str:
    """A name comes from a file, and a control character in it would command the terminal."""
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in name)


def _duration(seconds: float) -> str:
    return f"{seconds * 1e3:,.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"


def _rate(work: int | None, seconds: float) -> str:
    return f"{work / seconds / 1e9:.1f}" if work and seconds else "-"
