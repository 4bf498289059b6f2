"""The PTX instructions that feed and drive NVIDIA's tensor cores, each as a record.

The layouts are those of the PTX manual's "Warp-level matrix instructions". The intrinsics, the
interpreter and the back ends all read these records, and know no instruction by name.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any

WARP = 32
ROW_BYTES = 16  # Of each row that `ldmatrix` reads, and of the widest `cp.async`.
BANK_ROWS = 8  # So many of those span the banks of shared memory, and are read in one cycle.
FIRST_ARCHITECTURE = 80  # sm_80 has them all.

Number = Any  # An integer, an array of them, or an index expression.


@dataclass(frozen=True)
class Fragment:
    """How the lanes of a warp share a matrix, in blocks of 8 rows.

    Four lanes in a row hold a row of a block, each a `run` of adjacent elements.
    """

    run: int

    ROWS, LANES_IN_ROW = 8, 4

    @property
    def columns(self) -> int:
        """Of a block."""
        return self.LANES_IN_ROW * self.run

    def element(self, lane: Number, number: Number, rows: int) -> tuple[Number, Number]:
        """The row and column of a lane's element `number`. Blocks are counted down the `rows`."""
        block, down = number // self.run, rows // self.ROWS
        row = block % down * self.ROWS + lane // self.LANES_IN_ROW
        start = block // down * self.columns + lane % self.LANES_IN_ROW * self.run
        return row, start + number % self.run

    def holder(self, row: Number, column: Number, rows: int) -> tuple[Number, Number]:
        """The inverse of `element`: a lane, and the element's number there."""
        lane = row % self.ROWS * self.LANES_IN_ROW + column // self.run % self.LANES_IN_ROW
        block = column // self.columns * (rows // self.ROWS) + row // self.ROWS
        return lane, block * self.run + column % self.run


class Operand(enum.Enum):
    """What an argument is. All but the first two are addresses."""

    WORD = "a uint32"
    CONSTANT = "a constant uint32"
    RESULT = "a thread's own uint32, to set"
    TOTAL = "a thread's own accumulator, to add to"
    SHARED = "shared memory"
    GLOBAL = "global memory"


@dataclass(frozen=True)
class Instruction:
    """`opcode`, and then the `syntax` of its `operands`, which are numbered from %0."""

    opcode: str
    syntax: str
    operands: tuple[Operand, ...]

    @property
    def name(self) -> str:
        """What a call names it by."""
        return self.opcode

    @property
    def text(self) -> str:
        return f"{self.opcode} {self.syntax}".strip() + ";"

    @property
    def is_collective(self) -> bool:
        """Whether all the lanes of a warp must run it together."""
        return ".sync" in self.opcode

    @property
    def orders_memory(self) -> bool:
        """Whether a compiler must keep it in its place among loads, stores and barriers."""
        return Operand.TOTAL not in self.operands


@dataclass(frozen=True)
class MatrixMultiply(Instruction):
    """`C[i, j] += sum(A[i, k] * B[j, k])`, with the `dtypes` of A, B and C.

    Its operands are a lane's elements of C, then its words of A, then those of B.
    """

    dtypes: tuple[str, str, str]
    shape: tuple[int, int, int]  # Of i, j and k.
    factors: Fragment
    totals: Fragment = Fragment(run=2)


@dataclass(frozen=True)
class LoadMatrices(Instruction):
    """Each 8 lanes give the rows of one 8 x 8 matrix of 16-bit elements, and each lane gets a word
    of every matrix: of its transpose, if it `transposes`.
    """

    transposes: bool
    fragment: Fragment = Fragment(run=2)


@dataclass(frozen=True)
class CopyAsync(Instruction):
    """Starts to copy `size` bytes. The last operand is how many to read, and the rest are zeros."""

    size: int

    @property
    def name(self) -> str:
        return f"{self.opcode} {self.size}"


def _multiply(a: str, b: str, total: str, run: int) -> MatrixMultiply:
    names = {"float16": "f16", "bfloat16": "bf16", "int8": "s8", "uint8": "u8"}
    names |= {"float32": "f32", "int32": "s32"}
    types, depth = ".".join(names[x] for x in (total, a, b, total)), 8 * run
    return MatrixMultiply(
        f"mma.sync.aligned.m16n8k{depth}.row.col.{types}",
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3}",
        (Operand.TOTAL,) * 4 + (Operand.WORD,) * 6,
        dtypes=(a, b, total),
        shape=(16, 8, depth),
        factors=Fragment(run),
    )


MULTIPLIES = (
    *(_multiply(x, x, "float32", run=2) for x in ("float16", "bfloat16")),
    *(_multiply(a, b, "int32", run=4) for a in ("int8", "uint8") for b in ("int8", "uint8")),
)
LOADS = {
    transposes: LoadMatrices(
        f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * transposes}.shared.b16",
        "{%0, %1, %2, %3}, [%4]",
        (Operand.RESULT,) * 4 + (Operand.SHARED,),
        transposes,
    )
    for transposes in (False, True)
}
# Only the widest copy can bypass the first cache.
COPIES = {
    size: CopyAsync(
        f"cp.async.{'cg' if size == ROW_BYTES else 'ca'}.shared.global",
        f"[%0], [%1], {size}, %2",
        (Operand.SHARED, Operand.GLOBAL, Operand.WORD),
        size,
    )
    for size in (16, 8, 4)
}
COMMIT = Instruction("cp.async.commit_group", "", ())
WAIT = Instruction("cp.async.wait_group", "%0", (Operand.CONSTANT,))
INSTRUCTIONS: dict[str, Instruction] = {
    x.name: x for x in (*MULTIPLIES, *LOADS.values(), *COPIES.values(), COMMIT, WAIT)
}
