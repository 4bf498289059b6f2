"""A stage: the loops of one operation, and where they run."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, SupportsIndex

from tenloom.errors import ScheduleError, diagnosis, user_line
from tenloom.ir.expr import Expr, Var
from tenloom.ir.foreign import Import
from tenloom.ir.index import INDEX_LIMIT, as_index
from tenloom.ir.stmt import NEVER, LoopKind, checked_options
from tenloom.schedule import layout, nesting, pragmas
from tenloom.schedule.directives import (
    Attachment,
    Blocking,
    Lookahead,
    Mark,
    Pipelining,
    ScanTile,
    StorageBound,
    Tail,
    Tensorization,
)
from tenloom.schedule.groups import Group, smallest_group
from tenloom.schedule.history import primitive
from tenloom.schedule.inspection import Inspectable
from tenloom.schedule.loops import (
    dimension_of,
    element_count,
    position_of,
    refusal,
    require_independent,
    require_loops,
    whole_tiles,
)
from tenloom.schedule.options import Request, as_size_condition, request
from tenloom.schedule.relations import Relation
from tenloom.schedule.scans import scan_tile
from tenloom.schedule.threads import ThreadAxis, as_predicate, require_bindable
from tenloom.target.instructions import Fragment
from tenloom.tensor.axis import IterVar, as_size
from tenloom.tensor.compute import ComputeOp, FormulaOp, is_map
from tenloom.tensor.handwritten.imports import PRAGMAS, imported
from tenloom.tensor.intrinsic import TensorIntrin
from tenloom.tensor.tensor import Operation, Tensor, as_tensors

if TYPE_CHECKING:
    from tenloom.schedule.schedule import Schedule

_MAX_DEPTH = 64  # Of a pipeline. Draining one looks at every slot.


class Stage(Inspectable):
    """Get one with `s[tensor]`.

    `origin_op` defines the tensors that others read. `op` is what the stage now computes: caching
    and `rfactor` replace it.
    """

    def __init__(self, schedule: Schedule, op: Operation) -> None:
        self.schedule, self.index = schedule, len(schedule.created)
        self.origin_op = self.op = op
        self.leaf_iter_vars = list(op.root_axes)
        self.relations: list[Relation] = []
        self.attachment: Attachment | None = None
        self.is_inlined = False
        self.scope = ""
        self.copy_of: Tensor | None = None  # Set on a stage that `cache_read` made.
        # Set on a cache or the parts of an rfactor: the stage they serve, and its axes in theirs.
        self.stands_for: tuple[Stage, dict[Var, Expr]] | None = None
        self.reordered_at = op.line
        self.marks: dict[IterVar, Mark] = {}
        self.tensorized: Tensorization | None = None
        self.blocking: Blocking | None = None
        self.carry_widened_at: str | None = None
        self.scan_tiles: list[ScanTile] = []
        self.rolled_at: str | None = None
        self.store_predicate: Expr | None = None
        self.pipelining: Pipelining | None = None
        self.swizzled_at: str | None = None
        self.lookaheads: list[Lookahead] = []
        self.alignments: dict[int, tuple[int, int]] = {}
        self.roundings: dict[int, int] = {}
        self.storage_bounds: dict[int, StorageBound] = {}
        self.imports: list[Import] = []
        self.unroll_limits: dict[IterVar, int] = {}
        self.requests: list[Request] = []
        self.specializations: list[Expr] = []
        self.layout: layout.Layout | None = None

    @property
    def name(self) -> str:
        return self.op.name

    @property
    def fragment(self) -> Fragment | None:
        """How the lanes of a warp share its result, if it is tensorized for a warp."""
        return self.tensorized.intrin.fragment if self.tensorized else None

    @property
    def group(self) -> Group | None:
        return smallest_group(self.schedule.groups, [self])

    @property
    def all_iter_vars(self) -> list[IterVar]:
        made = [axis for relation in self.relations for axis in relation.results]
        return [*self.op.root_axes, *made]

    def __repr__(self) -> str:
        return f"Stage({self.name!r}, loops={self.leaf_iter_vars})"

    @primitive
    def split(
        self,
        parent: IterVar,
        factor: Any = None,
        nparts: Any = None,
        disable_predication: bool = False,
    ) -> tuple[IterVar, IterVar]:
        """Make an outer and an inner loop: the inner of `factor` steps, or the outer of `nparts`.

        Either may be an expression of sizes and scalar arguments, and need not divide the extent.
        `disable_predication` is TVM's, and changes nothing: full tiles have no guard anyway.
        """
        return nesting.split(self, parent, factor, nparts)

    @primitive
    def fuse(self, *args: IterVar) -> IterVar:
        """Make one loop from adjacent ones, given outermost first."""
        return nesting.fuse(self, args) if args else nesting.singleton(self)

    @primitive
    def reorder(self, *args: IterVar) -> None:
        """Put these loops in this order, in the places that they now hold between them."""
        nesting.reorder(self, args)

    def tile(
        self, x_parent: IterVar, y_parent: IterVar, x_factor: Any, y_factor: Any
    ) -> tuple[IterVar, IterVar, IterVar, IterVar]:
        """Split two loops, and order them `x.outer, y.outer, x.inner, y.inner`."""
        nesting.require_tileable(self, x_parent, y_parent, y_factor)
        x_outer, x_inner = self.split(x_parent, x_factor)
        y_outer, y_inner = self.split(y_parent, y_factor)
        self.reorder(x_outer, y_outer, x_inner, y_inner)
        return x_outer, y_outer, x_inner, y_inner

    @primitive
    def compute_at(self, parent: Stage, scope: IterVar) -> None:
        """Compute, in each iteration of `parent`'s loop `scope`, just what that iteration reads."""
        require_loops(self, "attach")
        host = self.schedule[parent]
        position_of(host, scope, f"compute '{self.name}' at")
        inside: Stage | None = host
        while inside is not None and inside is not self:
            inside = inside.attachment.host if inside.attachment else None
        if inside is self:
            raise refusal(
                host,
                f"compute '{self.name}' at",
                scope,
                f"That loop is itself inside '{self.name}'. Attach a producer to its reader.",
            )
        self.attachment, self.is_inlined = Attachment(host, scope, user_line()), False

    @primitive
    def compute_inline(self) -> None:
        """Store nothing: work each element out where it is read."""
        require_loops(self, "inline")
        if not isinstance(self.op, ComputeOp) or self.op.formula.combiner:
            raise ScheduleError(
                diagnosis(
                    f"cannot inline stage '{self.name}'",
                    "It needs loops of its own, so it is no expression. Use compute_at.",
                )
            )
        self.attachment, self.is_inlined = None, True

    @primitive
    def compute_root(self) -> None:
        """Compute all that is read, once, before the readers. This is the default."""
        self.attachment, self.is_inlined = None, False

    @primitive
    def rolling_buffer(self) -> None:
        """Keep what one iteration of the loop that the stage is computed at shares with the next.

        It is then stored outside that loop, in a circular buffer, and computes each row once.
        """
        require_loops(self, "roll the buffer of")
        self.rolled_at = user_line()

    @primitive
    def tile_scan(
        self, dimension: int, factor: int, parallel: bool = False, min_work: int | None = None
    ) -> None:
        """Run all of a scan's steps for `factor` positions at a time of an independent axis.

        `dimension` is its number in the state. `min_work` is as in `parallel`.
        """
        self.scan_tiles.append(scan_tile(self, dimension, factor, parallel, min_work))

    @primitive
    def set_scope(self, scope: str) -> None:
        """Name the memory that holds the stage's tensors, such as "local"."""
        self.scope = as_scope(scope)

    @primitive
    def vectorize(self, var: IterVar) -> None:
        """Run a loop's iterations as vector lanes. Its extent may be anything."""
        require_independent(self, var, "vectorize")
        self.marks[var] = Mark(LoopKind.VECTORIZED, user_line())

    @primitive
    def parallel(self, var: IterVar, min_work: int | None = None) -> None:
        """Share a loop's iterations among the threads, if they come to `min_work` operations."""
        require_independent(self, var, "parallelize")
        given = {} if min_work is None else {"min_work": min_work}
        options = checked_options(given, f"cannot parallelize axis '{var}' of stage '{self.name}'")
        self.marks[var] = Mark(LoopKind.PARALLEL, user_line(), None, options)

    @primitive
    def unroll(self, var: IterVar) -> None:
        """Write out a loop's iterations. One with no constant bound stays a loop."""
        position_of(self, var, "unroll")
        self.marks[var] = Mark(LoopKind.UNROLLED, user_line())

    @primitive
    def tail(self, var: IterVar, strategy: str, sizes: Any = (), peel: bool = True) -> None:
        """Say how a loop runs where its tile is partial. With `peel`, full tiles get other code.

        "guard" tests each step. In a register tile, "round_up" runs spare rows or lanes instead:
        up to the least of `sizes` that is enough, or else to the most that there can be.
        """
        position_of(self, var, "set the tail of")
        if not isinstance(strategy, str) or strategy not in ("guard", "round_up"):
            raise refusal(self, "set the tail of", var, f"Use 'guard' or 'round_up': {strategy!r}.")
        if not (rounds := strategy == "round_up") and sizes not in ((), []):
            raise refusal(self, "set the tail of", var, "Only 'round_up' takes sizes.")
        request(self, "tail", rounds, var, peel=bool(peel), round_up=rounds, tail_sizes=sizes)

    @primitive
    def specialize(self, condition: Any) -> None:
        """Add a version of the stage's loops, compiled for when a condition on sizes holds."""
        require_loops(self, "specialize")
        self.specializations.append(as_size_condition(self, condition))

    @primitive
    def strip_accumulators(self, width: int, terms: int = 64) -> None:
        """Keep a row's accumulators in registers, `width` at a time for so many `terms`. Or 0."""
        request(self, "strip_accumulators", width != 0, strip_width=width, strip_terms=terms)

    @primitive
    def pad_rows(self, multiple: int, max_bytes: int | None = None) -> None:
        """Lengthen each row of the stage's scratch to a `multiple`, unless that is too large."""
        most = NEVER if max_bytes is None else max_bytes
        request(self, "pad_rows", multiple != 1, pad_multiple=multiple, pad_max_bytes=most)

    @primitive
    def prefetch_rows(self, ahead: Any, min_bytes: Any = 0) -> None:
        """Prefetch gathered rows `ahead` by so many bytes, or 0, in a table of over `min_bytes`.

        Two lists give a distance for each of several sizes.
        """
        options = {"prefetch_ahead": ahead, "prefetch_min_bytes": min_bytes}
        request(self, "prefetch_rows", ahead != 0, None, **options)

    @primitive
    def stream_stores(self, min_bytes: int | None = 0) -> None:
        """Store past the caches, if the result has at least `min_bytes`. With None, never."""
        least = NEVER if min_bytes is None else min_bytes
        request(self, "stream_stores", min_bytes is not None, stream_min_bytes=least)

    @primitive
    def sum_in_blocks(self, terms: int) -> None:
        """Reduce at most so many terms at a time, and then add that block to the total.

        A sum's rounding error then grows with the size of a block, and not with the sum's length.
        """
        why = None
        if not isinstance(self.op, FormulaOp) or not self.op.formula.combiner:
            why = "It is no reduction. After cache_write, use the cache's stage."
        elif not isinstance(terms, SupportsIndex) or not 1 <= int(terms) <= INDEX_LIMIT:
            why = f"Give a constant number of terms, at least 1, not {terms!r}."
        if why:
            raise ScheduleError(diagnosis(f"cannot sum stage '{self.name}' in blocks", why))
        self.blocking = Blocking(int(terms), user_line())

    @primitive
    def widen_carry(self) -> None:
        """In a scan's update that adds to its own last row, keep the running totals in float64."""
        if not is_map(self.op):
            what = f"cannot widen the carry of stage '{self.name}'"
            raise ScheduleError(
                diagnosis(what, "Use a scan's update, of one value and no reduction.")
            )
        self.carry_widened_at = user_line()

    @primitive
    def tensorize(self, var: IterVar, tensor_intrin: TensorIntrin, tail: str = "loops") -> None:
        """Replace the loop `var`, and all inside it, by an intrinsic that computes the same.

        A tile at an edge runs as ordinary "loops", or with "pad" is copied to padded scratch for
        the intrinsic. An intrinsic with `partial_tiles` needs neither, and is given every tile.
        """
        position_of(self, var, "tensorize")
        if not isinstance(self.op, ComputeOp):
            raise refusal(self, "tensorize", var, "Only the loops of a te.compute can be.")
        if not isinstance(tensor_intrin, TensorIntrin):
            why = f"Pass what te.decl_tensor_intrin returns, not {tensor_intrin!r}."
            raise refusal(self, "tensorize", var, why)
        if not isinstance(tail, str) or tail not in ("loops", "pad"):
            raise refusal(self, "tensorize", var, f"Give tail='loops' or 'pad', not {tail!r}.")
        treatment = Tail.PARTIAL if tensor_intrin.partial_tiles else Tail(tail)
        self.tensorized = Tensorization(var, tensor_intrin, treatment, user_line())

    @primitive
    def bind(self, ivar: IterVar, thread_ivar: ThreadAxis) -> None:
        """Run a loop's iterations as a GPU's blocks, threads or virtual threads."""
        require_bindable(self, ivar, thread_ivar)
        self.marks[ivar] = Mark(LoopKind.THREAD, user_line(), thread_ivar)

    @primitive
    def set_store_predicate(self, predicate: Any) -> None:
        """Store only where `predicate` holds: in a reduction across threads, which thread does."""
        require_loops(self, "set the store predicate of")
        self.store_predicate = as_predicate(self, predicate)

    @primitive
    def double_buffer(self) -> None:
        """`pipeline(2)`: compute the next iteration's tile before this one's is used."""
        self.pipeline(2)

    @primitive
    def pipeline(self, depth: int) -> None:
        """Keep the tiles of `depth` iterations of the loop that the stage is computed at.

        A load is then filled `depth - 1` iterations ahead. A stage that a copy empties takes the
        next slot while that copy runs.
        """
        require_loops(self, "pipeline")
        if not isinstance(depth, SupportsIndex) or not 2 <= int(depth) <= _MAX_DEPTH:
            why = f"Give a constant depth from 2 to {_MAX_DEPTH}, not {depth!r}."
            raise ScheduleError(diagnosis(f"cannot pipeline '{self.name}'", why))
        self.pipelining = Pipelining(int(depth), user_line())

    @primitive
    def prefetch(self, tensor: Tensor, var: IterVar, offset: Any) -> None:
        """In each iteration of `var`, prefetch what is read of `tensor` `offset` iterations on."""
        self._look_ahead(tensor, var, offset, False)

    @primitive
    def prefetch_reused(self, tensor: Tensor, var: IterVar, offset: Any) -> None:
        """`prefetch`, for a row that outer loops read many times. Each asks for its share."""
        self._look_ahead(tensor, var, offset, True)

    def _look_ahead(self, tensor: Tensor, var: IterVar, offset: Any, is_shared: bool) -> None:
        position_of(self, var, "prefetch at")
        distance = as_index(as_size(offset, "a prefetch offset"))
        self.lookaheads.append(Lookahead(original(self.schedule, tensor), var, distance, is_shared))

    @primitive
    def storage_align(self, axis: IterVar, factor: int, offset: int) -> None:
        """Pad the storage so that the stride of `axis` leaves `offset` when divided by `factor`."""
        dimension = dimension_of(self, axis, "align")
        if not all(isinstance(x, SupportsIndex) for x in (factor, offset)) or int(factor) < 1:
            why = f"Give constant integers, the factor at least 1, not {factor!r} and {offset!r}."
            raise refusal(self, "align", axis, why)
        self.alignments[dimension] = int(factor), int(offset) % int(factor)

    @primitive
    def round_up(self, axis: IterVar, multiple: int) -> None:
        """Compute whole tiles of `multiple` elements along `axis`, however few of them are read.

        That stops where the tensor does, so it serves a definition that is padded by hand.
        """
        dimension = dimension_of(self, axis, "round up")
        self.roundings[dimension] = whole_tiles(self, axis, multiple)

    @primitive
    def swizzle(self) -> None:
        """Permute each row of the stage's scratch, so that a column lies in different banks."""
        require_loops(self, "swizzle")
        self.swizzled_at = user_line()

    @primitive
    def bound_storage(self, axis: IterVar, most: int) -> None:
        """Allocate at `most` so many elements along `axis`. A call that needs more is an error.

        It serves a window whose ends come from data, which is otherwise sized as the whole tensor.
        """
        dimension = dimension_of(self, axis, "bound the storage of")
        count = element_count(self, axis, most, "bound the storage of")
        self.storage_bounds[dimension] = StorageBound(count, user_line())

    def transform_layout(self, mapping_function: Callable[..., Any]) -> list[IterVar] | None:
        """Store the element `[i, j]` at `mapping_function(i, j)`, such as `[j // 4, i, j % 4]`.

        An argument's array then has that shape. A `te.compute` gets loops in that order, and they
        are returned.
        """
        return self._transform_layout(*layout.index_map(self, mapping_function)) or None

    @primitive
    def _transform_layout(self, variables: list[Var], indices: list[Expr]) -> list[IterVar]:
        return layout.transform_layout(self, variables, indices)

    def pragma(self, var: IterVar | None, pragma_type: str, pragma_value: Any = None) -> None:
        """With "import_llvm" or "import_c", give the kernel source code, or a file of it, to call.

        It serves the whole kernel, so `var` may be any of the stage's axes, or None.
        "auto_unroll_max_step" unrolls the loops from `var` in, while they have so few steps.
        """
        if var is not None and not any(var is axis for axis in self.all_iter_vars):
            position_of(self, var, "put a pragma on")
        pragmas.require_known(pragma_type)
        if pragma_type in PRAGMAS:
            self._import_source(imported(pragma_type, pragma_value))
        elif pragma_type in pragmas.MARKS:
            getattr(self, pragma_type)(var)
        elif pragma_type == pragmas.UNROLL_LIMIT:
            self._limit_unrolling(var, pragmas.as_step_count(pragma_value))

    @primitive
    def _limit_unrolling(self, var: Any, steps: int) -> None:
        position_of(self, var, "put a pragma on")
        self.unroll_limits[var] = pragmas.as_step_count(steps)

    @primitive
    def _import_source(self, source: Import) -> None:
        """Recorded in place of its pragma, so that loading a schedule opens no file."""
        if not isinstance(source, Import):
            raise ScheduleError(diagnosis(f"a {type(source).__name__} is not source code"))
        self.imports.append(source)


def as_scope(scope: object) -> str:
    if not isinstance(scope, str):
        raise ScheduleError(
            diagnosis(f"{scope!r} is not a scope", 'Give a name, such as "local" or "global".')
        )
    return scope


def add_stage(schedule: Schedule, op: Operation) -> Stage:
    stage = schedule.stage_map[op] = Stage(schedule, op)
    schedule.created.append(stage)
    return stage


def replace_op(stage: Stage, op: Operation) -> None:
    stage.op, stage.schedule.stage_map[op] = op, stage


def original(schedule: Schedule, tensor: Tensor) -> Tensor:
    """The tensor that readers name, given it or the output of its stage's later `op`."""
    (checked,) = as_tensors([tensor], "what is cached or prefetched")
    return schedule[checked].origin_op.output(checked.value_index)


def copied_name(stage: Stage, tensor: Tensor) -> str:
    """The name by which the user knows the data of the stage's `tensor`."""
    source = stage.copy_of
    return tensor.name if source is None else copied_name(stage.schedule[source], source)
