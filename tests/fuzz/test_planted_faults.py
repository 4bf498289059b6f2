"""The random cases are worth running only if they notice a compiler that is slightly wrong."""

import contextlib
import inspect
import textwrap

import pytest
from fuzz import test_tensorize
from fuzz.cases import Case
from fuzz.choices import Choices
from fuzz.test_pipelines import SEEDS
from helpers.llvm_machines import AVX512

import tenloom as tl
from tenloom.arith import rules
from tenloom.arith.simplify import _decided
from tenloom.lowering.bounds.region import Span
from tenloom.lowering.tensorize.coverage import Coverage
from tenloom.lowering.tensorize.windows import Windows
from tenloom.passes.loops import peel
from tenloom.passes.loops.vectorize import _Cutter
from tenloom.schedule import relations

IN_PIPELINES = {
    "a region is one short": (Span.exact, "high - low + 1", "high - low"),
    "a tile is one short": (Span.tile, "width + 1", "width"),
    "a reader is forgotten": (Span.united, "either(a.highs, b.highs, -1)", "a.highs"),
    "a comparison is settled early": (_decided, "least > 0, most <= 0", "least >= 0, most <= 0"),
    "a quotient loses its carry": (rules._by_constant, "return coarse + carry", "return coarse"),
    "a minimum keeps the greater": (rules._extreme, "1 if kind is e.Max else -1", "1"),
    "a tail runs one too far": (relations.positions_up, "[parent] - 1 -", "[parent] -"),
    "an edge is dropped": (peel._statement, "if lasts:", "if False:"),
    "a mask has a lane too many": (_Cutter._piece, "(first + count)", "(first + count + 1)"),
}
IN_TENSORIZING = {
    "an edge tile is one short": (Coverage._add, "room + 1", "room"),
    "padding is not written": (Windows.copy_in, "block += _looped", "block = _looped"),
}


@contextlib.contextmanager
def planted(function, right, wrong):
    source, sound = textwrap.dedent(inspect.getsource(function)), function.__code__
    assert source.count(right) == 1
    names = {}
    exec(f"from __future__ import annotations\n{source.replace(right, wrong)}", names)
    function.__code__ = inspect.unwrap(names[function.__name__]).__code__
    try:
        yield
    finally:
        function.__code__ = sound


# Only the interpreter runs these, since machine code might overrun a buffer.
@pytest.mark.parametrize("fault", IN_PIPELINES.values(), ids=IN_PIPELINES)
@pytest.mark.slow
def test_the_seeded_pipelines_catch_a_fault(fault):
    with planted(*fault):
        failures = (Case(Choices(seed)).failure(["interp"], AVX512) for seed in SEEDS)
        assert any(x and ("wrong result" in x.kind or "Bounds" in x.kind) for x in failures)


@pytest.mark.parametrize("fault", IN_TENSORIZING.values(), ids=IN_TENSORIZING)
def test_the_seeded_tilings_catch_a_fault(fault):
    with planted(*fault), pytest.raises((AssertionError, tl.BoundsError)):
        for seed in range(20):
            test_tensorize.check(seed, "pad", "interp")
