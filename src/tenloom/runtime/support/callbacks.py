"""Calls from a kernel to registered Python functions."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir.asynchronous import Async
from tenloom.ir.expr import Expr
from tenloom.ir.foreign import Address, ForeignCall
from tenloom.ir.stmt import Block, Evaluate
from tenloom.ir.visit import expressions, statements, walk
from tenloom.runtime.ndarray import as_number
from tenloom.runtime.registry import get_global_func
from tenloom.runtime.slots import CALLBACK_RAISED, from_slot, to_slot
from tenloom.runtime.support.loans import Loans, TransferLoans


@dataclass(frozen=True)
class Site:
    """A call in a kernel."""

    call: ForeignCall
    ignores_result: bool
    starts_transfer: bool = False


def find_sites(calls: Sequence[ForeignCall], body: Block) -> list[Site]:
    """The sites of the calls that `body` makes."""
    if not calls:
        return []
    for_effect = {stmt.value for stmt in statements(body) if isinstance(stmt, Evaluate)}
    issues = [x for stmt in statements(body) if isinstance(stmt, Async) for x in stmt.body]
    issuing = set(walk(*expressions(tuple(issues))))
    return [Site(call, call in for_effect, call in issuing) for call in calls]


@dataclass(frozen=True)
class _Run:
    """One call of a kernel: its call sites, its arguments, and what the sites have raised."""

    sites: Sequence[Site]
    arguments: Sequence[object]
    raised: list[BaseException] = field(default_factory=list)
    transfers: TransferLoans = field(default_factory=TransferLoans)


# By the address of the failure record, which is all that tells a pool thread whose work it does.
_runs: dict[int, _Run] = {}


@contextmanager
def serving(sites: Sequence[Site], failure: int, arguments: Sequence[object]) -> Iterator[None]:
    """Serve the kernel whose failure record is at `failure`, then raise what a callback raised."""
    run = _runs[failure] = _Run(sites, arguments)
    try:
        yield
        if run.raised:
            raise run.raised[0]
    finally:
        del _runs[failure]
        run.transfers.settle()
        run.raised.clear()  # The traceback holds this frame.


def _call_python(failure: int, site: int, slots: Any) -> int:
    run = _runs[failure]
    try:
        slots[0] = _call(run.sites[site], (slots[i] for i in itertools.count(1)), run)
    except BaseException as error:
        run.raised.append(error)
        ctypes.c_int64.from_address(failure).value = CALLBACK_RAISED
        return 1
    return 0


_Slots = ctypes.POINTER(ctypes.c_int64)
_callback = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64, _Slots)(_call_python)
CALL_PYTHON = ctypes.c_size_t.from_buffer(_callback).value


def _call(site: Site, words: Iterator[int], run: _Run) -> int:
    function, loans = get_global_func(site.call.name), Loans(run.arguments)
    lender = run.transfers if site.starts_transfer else loans
    args = [_argument(arg, words, lender) for arg in site.call.args]
    try:
        return _result_word(site, function(*args))
    finally:
        args.clear()
        loans.settle()


def _result_word(site: Site, result: object) -> int:
    call = site.call
    return 0 if site.ignores_result else to_slot(returned_number(call, result), call.dtype)


def returned_number(call: ForeignCall, result: object) -> float:
    """What a Python function returned, if the type of its call can take it. None counts as zero."""
    number = 0 if result is None else as_number(result, f"the result of {call.name!r}")
    if number is not None:
        with suppress(OverflowError, ValueError):  # No integer is a NaN, for one.
            return from_slot(to_slot(number, call.dtype), call.dtype)
    got = number if isinstance(number, float) else f"a value of type {type(result).__name__}"
    raise ArgumentError(
        diagnosis(f"{call.name!r} must return a scalar {call.dtype}, but returned {got}")
    )


def _argument(arg: Expr, words: Iterator[int], loans: Loans | TransferLoans) -> object:
    word = next(words)
    if isinstance(arg, Address) and arg.layout is not None:
        return loans.lend(arg, word, [next(words) for _ in arg.layout])
    return from_slot(word, arg.dtype)
