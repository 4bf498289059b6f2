"""What the printer writes reads back the same, and builds to the same results."""

from contextlib import suppress

import pytest
from fuzz.cases import HEADER, Case
from fuzz.choices import Choices
from helpers import saved_programs as programs

import tenloom as tl
from tenloom import te
from tenloom.ir import assert_structural_equal
from tenloom.lowering.lifting import lifted
from tenloom.script import from_source

CPU = [(seed, False) for seed in range(1, 13)]
GPU = [
    (seed, True)
    for seed in [*range(30, 38), 114]
    if Case(Choices(seed), True).text.count("\n") < 35
]


def drawn(seed, is_gpu=False):
    case, names = Case(Choices(seed), is_gpu), {}
    with suppress(tl.ScheduleError):
        exec(HEADER + case.text, names)
    return case, names.get("s"), names.get("args")


def read_back(module):
    parsed = from_source(module.script())
    assert_structural_equal(parsed, module)
    return parsed


@pytest.mark.parametrize("cases", [CPU[:6], CPU[6:], GPU])
@pytest.mark.slow
def test_random_programs_read_back_after_every_pass(cases):
    assert sum(reads_back_after_every_pass(*case) for case in cases) > len(cases) // 2


def reads_back_after_every_pass(seed, is_gpu):
    """False if it is fairly refused."""
    case, s, args = drawn(seed, is_gpu)
    try:
        steps = tl.explain_lowering(s, args, target="cuda" if is_gpu else "llvm")
    except tl.TenloomError:
        assert case.may_be_refused or is_gpu, seed
        return False
    changed = {step.module.script(): step.module for step in steps}
    first, *_, last = [
        read_back(module) for module in [*changed.values()] * (1 + (len(changed) < 2))
    ]
    for module in first, last:
        assert case._wrong_result(tl.build(module, target="interp")) is None, seed
    return True


@pytest.mark.parametrize("seeds", [range(1, 11), [*range(11, 20), 124]])
def test_the_block_forms_of_random_definitions_read_back_run_and_lift(seeds):
    assert sum(map(has_a_faithful_block_form, seeds)) > len(seeds) // 2


def has_a_faithful_block_form(seed):
    """False if its schedule is fairly refused."""
    case, _, args = drawn(seed)
    if args is None:
        assert case.may_be_refused, seed
        return False
    function = te.create_prim_func(args)
    parsed = read_back(function)
    assert case._wrong_result(tl.build(parsed, target="interp")) is None
    if "te.scan" not in case.text:
        again = lifted(parsed)
        assert_structural_equal(te.create_prim_func(again), function)
        outputs = [x.op for x in again if isinstance(getattr(x, "op", None), te.ComputeOp)]
        assert case._wrong_result(tl.build(te.create_schedule(outputs), again, "interp")) is None
    return True


@pytest.mark.parametrize(
    ("make", "run"),
    [
        (programs.scheduled_product, programs.run_product),
        (programs.hand_written, programs.run_hand_written),
        (programs.across_threads, programs.run_across_threads),
    ],
)
def test_intrinsics_extern_code_and_threads_read_back(make, run):
    modules = [read_back(step.module) for step in tl.explain_lowering(*make())]
    run(tl.build(modules[-1], target="interp"))
