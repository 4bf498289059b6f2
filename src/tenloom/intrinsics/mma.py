"""A warp's matrix product on tensor cores: `ldmatrix` from shared memory, and then `mma.sync`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from numbers import Integral
from typing import Any

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir.expr import Expr
from tenloom.ir.foreign import Language
from tenloom.ir.support.containers import StmtSeq
from tenloom.schedule.rewriting.matrices import LAYOUTS, in_layout
from tenloom.schedule.threads import thread_axis
from tenloom.target.instructions import BANK_ROWS, LOADS, MULTIPLIES, WARP, MatrixMultiply
from tenloom.tensor.axis import reduce_axis, var
from tenloom.tensor.compute import compute
from tenloom.tensor.handwritten import builder
from tenloom.tensor.handwritten.calls import foreign_call
from tenloom.tensor.handwritten.declared import DeclaredBuffer, decl_buffer
from tenloom.tensor.intrinsic import RECIPE, TensorIntrin, decl_tensor_intrin
from tenloom.tensor.reduction import sum_
from tenloom.tensor.tensor import placeholder

SIDE = 16  # The rows, or the columns, that one `ldmatrix` serves.
_WORDS = 4  # That it gives each lane.
_MOST_TOTALS = 192 * WARP  # A thread has 255 registers.


def mma(dtype: Any = "float16", tile: Any = (16, 16, 32), layout: str = "nn") -> TensorIntrin:
    """`C[i, j] = sum(A[i, k] * B[k, j])` by one warp, over a `tile` of `i`, `j` and `k`.

    `dtype` is that of `A` and `B`, or a pair. Both are "shared", and a "t" in the `layout` says
    that one is transposed. `C` is float32 or int32, in the scope "warp".
    """
    dtypes = tuple(map(str, dtype if isinstance(dtype, tuple | list) else [dtype] * 2))
    instruction = next((x for x in MULTIPLIES if x.dtypes[:2] == dtypes), None)
    if instruction is None:
        raise _refusal(f"Use float16, bfloat16, or any two of int8 and uint8, not {dtype!r}.")
    steps = SIDE, SIDE, instruction.shape[2]
    sizes = tuple(tile) if isinstance(tile, tuple | list) else ()
    if len(sizes) != len(steps) or not all(
        isinstance(x, Integral) and int(x) > 0 and int(x) % step == 0
        for x, step in zip(sizes, steps, strict=True)
    ):
        raise _refusal(f"Its tile must be a multiple of {steps}, but is {tile!r}.")
    if sizes[0] * sizes[1] > _MOST_TOTALS:
        raise _refusal(f"A warp has registers for {_MOST_TOTALS} results. Use a smaller tile.")
    if layout not in layouts(instruction):
        raise _refusal(f"For {dtypes[0]}, use a layout in {layouts(instruction)}, not {layout!r}.")
    rows, columns, depth = map(int, sizes)
    return _declared(_WarpProduct(instruction, rows, columns, depth, layout))


def layouts(instruction: MatrixMultiply) -> tuple[str, ...]:
    """`ldmatrix` transposes only elements of 16 bits. Others must lie along `k` in both factors."""
    return LAYOUTS if instruction.factors == LOADS[True].fragment else ("nt",)


def _refusal(why: str) -> DefinitionError:
    return DefinitionError(diagnosis("cannot make the intrinsic 'mma'", why))


@lru_cache(maxsize=64)
def _declared(product: _WarpProduct) -> TensorIntrin:
    rows, columns, depth, layout = product.rows, product.columns, product.depth, product.layout
    *factors, total = product.instruction.dtypes
    shapes, k = in_layout(layout, rows, columns, depth), reduce_axis((0, depth), "k")
    A, B = map(placeholder, shapes, factors, "AB")

    def element(i: Expr, j: Expr) -> Any:
        left, right = in_layout(layout, i, j, k)
        return sum_(A(*left).astype(total) * B(*right).astype(total), k)

    recipe = "mma", tuple(factors), (rows, columns, depth), layout
    C = compute((rows, columns), element, "C", attrs={RECIPE: recipe})
    row = 4 * product.instruction.factors.run  # `ldmatrix` reads aligned rows of 16 bytes.
    options = {A: ("shared", row), B: ("shared", row), C: ("warp", 1)}
    binds = {
        t: decl_buffer(t.shape, t.dtype, t.name, None, [var("row"), 1], None, scope, -1, factor)
        for t, (scope, factor) in options.items()
    }

    def implement(ins: Sequence[DeclaredBuffer], outs: Sequence[DeclaredBuffer]) -> Any:
        return None, product.reset(*outs), product.update(*ins, *outs)

    intrin = decl_tensor_intrin(C.op, implement, "mma", binds)
    return replace(intrin, fragment=product.instruction.totals)


@dataclass(frozen=True)
class _WarpProduct:
    instruction: MatrixMultiply
    rows: int
    columns: int
    depth: int
    layout: str

    def reset(self, c: DeclaredBuffer) -> StmtSeq:
        ib, lane = _in_lanes()
        with self._each_product(ib, lane) as (_, _, totals):
            for place in totals:
                ib.emit(c.vstore(place, 0))
        return ib.get()

    def update(self, a: DeclaredBuffer, b: DeclaredBuffer, c: DeclaredBuffer) -> StmtSeq:
        """Each step along `k` loads its fragments once, for all the products that use them."""
        (ib, lane), step = _in_lanes(), self.instruction.shape[2]
        with _unrolled(ib, self.depth // step, "step") as k:
            left = self._loaded(ib, a, lane, k * step, is_left=True)
            right = self._loaded(ib, b, lane, k * step, is_left=False)
            with self._each_product(ib, lane) as (i, j, places):
                totals = [_address(c, "rw", *place) for place in places]
                words = *(left[4 * i + n] for n in range(4)), *(right[2 * j + n] for n in range(2))
                ib.emit(foreign_call(Language.PTX, "", self.instruction.name, *totals, *words))
        return ib.get()

    @contextmanager
    def _each_product(
        self, ib: builder.IRBuilder, lane: Expr
    ) -> Iterator[tuple[Expr, Expr, list[tuple[Expr, Expr]]]]:
        """Loops over the instruction's tiles, and the places of a lane's totals in one."""
        height, width, _ = self.instruction.shape
        places = [self.instruction.totals.element(lane, n, height) for n in range(_WORDS)]
        with (
            _unrolled(ib, self.rows // height, "row") as i,
            _unrolled(ib, self.columns // width, "column") as j,
        ):
            yield i, j, [(i * height + row, j * width + column) for row, column in places]

    def _loaded(
        self, ib: builder.IRBuilder, shared: DeclaredBuffer, lane: Expr, k: Expr, is_left: bool
    ) -> builder.BufferVar:
        """A lane's words of one factor, in the order in which the products take them."""
        count = (self.rows if is_left else self.columns) // SIDE
        transposes = self.layout[0] == "t" if is_left else self.layout[1] == "n"
        words = ib.allocate("uint32", count * _WORDS, f"{shared.name}.fragment", "local")
        matrix, row = lane // BANK_ROWS, lane % BANK_ROWS
        # The blocks of A count down its rows. Those of B are two halves of k, for each 8 columns.
        across, along = (matrix % 2, matrix // 2) if is_left else (matrix // 2, matrix % 2)
        with _unrolled(ib, count, "part") as part:
            i, k = part * SIDE + across * BANK_ROWS, k + along * self.instruction.factors.columns
            source = _address(shared, "r", *((k + row, i) if transposes else (i + row, k)))
            results = (_address(words.asobject(), "w", _WORDS * part + n) for n in range(_WORDS))
            ib.emit(foreign_call(Language.PTX, "", LOADS[transposes].name, *results, source))
        return words


def _in_lanes() -> tuple[builder.IRBuilder, Expr]:
    ib, lane = builder.create(), thread_axis("threadIdx.x", name="lane")
    ib.scope_attr(lane, "thread_extent", WARP)
    return ib, lane.var


def _unrolled(ib: builder.IRBuilder, count: int, name: str) -> AbstractContextManager[Expr]:
    return ib.for_range(0, count, name, kind="unroll")


def _address(buffer: DeclaredBuffer, access: str, *indices: Expr) -> Expr:
    return buffer.access_ptr(access, offset=buffer.element(buffer.indices(indices)).indices[0])
