"""Small layered graphs, drawn as SVG.

Text and lines take the colour of the page around them, and fills are translucent, so one picture
suits a light page and a dark one.
"""

from __future__ import annotations

import html
import unicodedata
from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

TONES = {"plain": "#8b949e", "cool": "#3b82f6", "violet": "#a371f7", "warm": "#e08a1e"}

_LETTER, _PADDING = 7.3, 10  # Pixels. A letter is that of a 12-pixel monospaced font.
_GAP_ACROSS, _GAP_DOWN, _MARGIN = 16, 22, 4
_MAX_LETTERS = 44


def escaped(text: str) -> str:
    """`text` for HTML or SVG. Some control characters are not allowed there in any spelling."""
    return html.escape("".join(x if x.isprintable() or x == "\n" else ascii(x)[1:-1] for x in text))


@dataclass(eq=False)
class _Box:
    """A node, or with no title a point that the edges from one node pass through."""

    title: str = ""
    detail: str = ""
    tone: str = "bare"
    layer: int = 0
    x: float = 0
    above: list[_Box] = field(default_factory=list)
    below: list[_Box] = field(default_factory=list)

    @property
    def width(self) -> float:
        letters = max(_columns(_shortened(text)) for text in (self.title, self.detail))
        return letters * _LETTER + 2 * _PADDING * (self.tone != "bare")

    @property
    def height(self) -> float:
        return 42 if self.tone != "bare" else 18 if self.title else 0


class Graph:
    """Nodes, and edges listed from the top down. A tone is one of `TONES`, or "bare"."""

    def __init__(self) -> None:
        self.nodes: dict[Hashable, tuple[str, str, str]] = {}
        self.edges: list[tuple[Hashable, Hashable]] = []

    def add(self, key: Hashable, title: str, detail: str, tone: str) -> None:
        self.nodes[key] = title, detail, tone

    def svg(self, label: str) -> str:
        layers = self._layers()
        _spread(layers)
        boxes = [box for layer in layers for box in layer]
        left = min(box.x - box.width / 2 for box in boxes) - _MARGIN
        width = max(box.x + box.width / 2 for box in boxes) + _MARGIN - left
        tops, heights = [float(_MARGIN)], [max(box.height for box in layer) for layer in layers]
        for height in heights:
            tops.append(tops[-1] + height + _GAP_DOWN)
        shapes = []
        for box in boxes:
            top, height = tops[box.layer], heights[box.layer]
            middle = top + height / 2
            shapes += [
                _edge(box, x, middle, height, tops[x.layer], heights[x.layer]) for x in box.below
            ]
            shapes.append(_node(box, middle))
        total = tops[-1] - _GAP_DOWN + _MARGIN
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" role="img" aria-label="{escaped(label)}" '
            f'width="{width:.0f}" height="{total:.0f}" viewBox="{left:.0f} 0 {width:.0f} '
            f'{total:.0f}" style="max-width:none" font-family="monospace" font-size="12" '
            f'text-anchor="middle" fill="currentColor">{"".join(shapes)}</svg>'
        )

    def _layers(self) -> list[list[_Box]]:
        boxes = {key: _Box(*node) for key, node in self.nodes.items()}
        readers: dict[_Box, list[_Box]] = {box: [] for box in boxes.values()}
        # Edges are listed from the top down, so one pass gives each node its depth.
        for source, target in self.edges:
            readers[boxes[source]].append(boxes[target])
            boxes[target].layer = max(boxes[target].layer, boxes[source].layer + 1)
        for box, targets in readers.items():
            if box.layer == 0 and targets:
                box.layer = min(target.layer for target in targets) - 1
        layers: list[list[_Box]] = [[] for _ in range(max(x.layer for x in readers) + 1)]
        for box, targets in readers.items():
            layers[box.layer].append(box)
            # An edge that skips layers keeps a place in each, so that it goes round their nodes.
            trail = [box]
            for layer in range(box.layer + 1, max((x.layer for x in targets), default=0)):
                layers[layer].append(point := _Box(layer=layer))
                trail.append(point)
            last_hops = [(trail[x.layer - box.layer - 1], x) for x in targets]
            for upper, lower in [*pairwise(trail), *last_hops]:
                upper.below.append(lower)
                lower.above.append(upper)
        return layers


def _spread(layers: list[list[_Box]]) -> None:
    """Put each node near its neighbours in the next layer, sweeping up and down a few times."""
    for layer in layers:
        _pack(layer, [0.0] * len(layer))
    for is_down in (False, True) * 3:
        for layer in layers if is_down else reversed(layers):
            wishes = {
                x: fmean(y.x for y in (x.above if is_down else x.below) or [x]) for x in layer
            }
            if all(box.above or box.below for box in layer):
                layer.sort(key=wishes.__getitem__)
            _pack(layer, [wishes[box] for box in layer])


def _pack(layer: list[_Box], wishes: list[float]) -> None:
    """Place the nodes in order and apart, as near to `wishes` as can be."""
    offsets = [0.0]
    for a, b in pairwise(layer):
        offsets.append(offsets[-1] + (a.width + b.width) / 2 + _GAP_ACROSS)
    runs: list[list[float]] = []
    for wish, offset in zip(wishes, offsets, strict=False):
        runs.append([wish - offset])
        while len(runs) > 1 and fmean(runs[-2]) > fmean(runs[-1]):
            runs[-2:] = [runs[-2] + runs[-1]]
    shifts = [mean for run in runs for mean in [fmean(run)] * len(run)]
    for box, offset, shift in zip(layer, offsets, shifts, strict=False):
        box.x = offset + shift


def _edge(upper: _Box, lower: _Box, middle: float, height: float, top: float, depth: float) -> str:
    """From the middle of one layer, `height` high, to that of the next, which starts at `top`."""
    has_head = lower.tone != "bare"
    bottom, end = middle + height / 2, top + (depth - lower.height) / 2
    reach = max(lower.width / 2 - _PADDING, 0) / 2 if len(lower.above) > 1 and has_head else 0
    x = lower.x + max(-reach, min(reach, (upper.x - lower.x) / 3))
    turn, last = (bottom + top) / 2, top - 5 * has_head
    line = (
        f'<path d="M{upper.x:.1f} {middle + upper.height / 2:.1f}V{bottom:.1f}C{upper.x:.1f} '
        f'{turn + 3:.1f} {x:.1f} {turn - 6:.1f} {x:.1f} {last:.1f}V{end - 5 * has_head:.1f}" '
        f'fill="none" stroke="{TONES["plain"]}" stroke-width="1.3"/>'
    )
    head = f'<path d="M{x:.1f} {end:.1f}l-3.5 -6h7z" fill="{TONES["plain"]}"/>'
    return line + head * has_head


def _node(box: _Box, middle: float) -> str:
    def text(words: str, down: float, style: str) -> str:
        place = f'x="{box.x:.1f}" y="{middle + down:.1f}"'
        return f"<text {place} {style}>{escaped(_shortened(words))}</text>"

    if box.tone == "bare":
        return box.title and text(box.title, 4, 'font-style="italic" opacity=".8"')
    colour = TONES[box.tone]
    return (
        f"<g><title>{escaped(box.title)}: {escaped(box.detail)}</title>"
        f'<rect x="{box.x - box.width / 2:.1f}" y="{middle - box.height / 2:.1f}" rx="6" '
        f'width="{box.width:.1f}" height="{box.height}" stroke="{colour}" fill="{colour}" '
        'fill-opacity=".14"/>'
        + text(box.title, -4, 'font-weight="bold"')
        + text(box.detail, 13, 'opacity=".8"')
        + "</g>"
    )


def _shortened(text: str) -> str:
    return text if len(text) <= _MAX_LETTERS else f"{text[: _MAX_LETTERS - 3]}..."


def _columns(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)
