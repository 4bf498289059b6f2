"""What a stage records of its primitives, for lowering to carry out."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tenloom.ir.expr import Expr
from tenloom.ir.stmt import NO_OPTIONS, LoopKind, LoopOptions
from tenloom.tensor.axis import IterVar
from tenloom.tensor.intrinsic import TensorIntrin
from tenloom.tensor.tensor import Tensor

if TYPE_CHECKING:
    from tenloom.schedule.stage import Stage
    from tenloom.schedule.threads import ThreadAxis


@dataclass(frozen=True, eq=False)
class Attachment:
    """The loop that a stage is computed inside."""

    host: Stage
    axis: IterVar
    line: str


@dataclass(frozen=True, eq=False)
class Mark:
    """How a loop runs."""

    kind: LoopKind
    line: str
    thread: ThreadAxis | None = None
    options: LoopOptions = NO_OPTIONS


@dataclass(frozen=True, eq=False)
class Lookahead:
    """A request to prefetch what `axis` will read of `tensor`, `offset` iterations on."""

    tensor: Tensor
    axis: IterVar
    offset: Expr
    is_shared: bool = False  # Among the steps of the outer loops that read the same elements.


@dataclass(frozen=True, eq=False)
class Blocking:
    """A request to reduce at most so many `terms` before they join the total."""

    terms: int
    line: str


@dataclass(frozen=True, eq=False)
class Pipelining:
    """A request to keep `depth` iterations' tiles of a stage at once."""

    depth: int
    line: str


@dataclass(frozen=True, eq=False)
class StorageBound:
    """A request to allocate at `most` so many elements along an axis, and to check for more."""

    most: int
    line: str


class Tail(enum.Enum):
    """What becomes of a tile that is smaller than its intrinsic."""

    LOOPS = "loops"
    PAD = "pad"
    PARTIAL = "partial"  # The intrinsic takes it as it is.


@dataclass(frozen=True, eq=False)
class Tensorization:
    """The intrinsic that replaces the loop `axis` and all inside it."""

    axis: IterVar
    intrin: TensorIntrin
    tail: Tail
    line: str


@dataclass(frozen=True, eq=False)
class ScanTile:
    """A loop around a scan's steps, over `factor` positions at a time of a state's `dimension`."""

    dimension: int
    factor: int
    mark: Mark
