"""The default of each loop option, for a schedule or hand-written loops that leave it open.

The automatic rules start from these too, and state what they choose. A default that is one number
is a field of the machine's record: `wake_cost` and `min_streamed`.
"""

from __future__ import annotations

from tenloom.target.machines import Cpu

STRIP_TERMS = 64  # Their rows stay in the cache from one strip to the next.
MAX_PADDED = 2048  # In bytes: all the registers that any CPU has.
MAX_ROUNDED_HEIGHT = 16

# Each is so long a chain of dependent steps that a core cannot overlap two calls by itself.
LONG_FUNCTIONS = frozenset(
    {"pow", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "asin", "acos", "atan", "atan2"}
    | {"sinh", "cosh", "asinh", "acosh", "atanh"}
)


def interleaved_bytes(machine: Cpu) -> int:
    """How much of a long loop goes through one of the `LONG_FUNCTIONS` side by side."""
    return machine.vector_bytes * machine.vector_registers // 8


def tail_heights(most: int) -> tuple[int, ...]:
    """Of the versions of a tail of at most so many rows. Each must save two or more."""
    return tuple(height for height in (2, 4) if height < most - 1)


def tail_widths(most: float, lanes: int) -> tuple[int, ...]:
    """Of the versions of a tail of at most so many columns: half its vectors, and 3 of 4."""
    vectors = -(-int(most) // lanes) if lanes < most <= 8 * lanes else 0
    return tuple(lanes * count for count in (vectors // 2, 3 * (vectors == 4)) if count)


def strip_width(row: float, lanes: int, is_ragged: bool) -> int:
    """Or else 0. A short row is in registers already, and known lengths can be tiled by hand."""
    return 4 * lanes if is_ragged and row > 16 * lanes else 0


def row_widths(lanes: int) -> tuple[int, ...]:
    """Of the versions of a ragged reduction's row of unknown length, which then has no strips."""
    return tuple(lanes * vectors for vectors in range(2, 9))


def row_prefetches(machine: Cpu) -> dict[int, int]:
    """How many bytes ahead to look, in a table of over each size."""
    return {
        machine.cached_table: machine.ahead_of_cache,
        machine.uncached_table: machine.ahead_of_memory,
    }


def padded(row: int, multiple: int) -> int:
    """The length of a padded row. One under half the `multiple` goes to a power of two."""
    return row + -row % min(multiple, 1 << (row - 1).bit_length())
