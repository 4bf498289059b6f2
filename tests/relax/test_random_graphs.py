"""Properties of generated graphs: they agree with NumPy, and their text parses back."""

import pytest
from helpers.gpus import opencl
from helpers.random_graphs import check, random_case

import tenloom as tl
from tenloom.relax import transform

PASSES = [
    transform.EliminateCommonSubexpr(),
    transform.LegalizeOps(),
    transform.FoldConstant(),
    transform.DeadCodeElimination(),
    transform.FuseOps(),
    transform.FuseTIR(),
    transform.RewriteDataflowReshape(),
    transform.StaticPlanBlockMemory(),
    tl.tir.transform.DefaultGPUSchedule(),
    tl.tir.transform.ForceNarrowIndexToInt32(),
]


def parsed_back(module):
    copy = tl.script.from_source(module.script())
    tl.ir.assert_structural_equal(copy, module)
    return copy


@pytest.mark.parametrize("seed", range(7))
def test_a_built_graph_agrees_with_numpy_at_every_size(seed):
    check(random_case(seed))


@pytest.mark.parametrize("seed", range(100, 108))
@pytest.mark.slow
def test_the_text_parses_back_after_every_pass(seed):
    module = parsed_back(random_case(seed).module)
    with tl.target.Target("cuda"):
        for step in PASSES:
            module = step(module)
            parsed_back(module)


@pytest.mark.parametrize("count", range(2, 9, 2))
def test_text_from_part_of_the_way_builds_and_agrees_with_numpy(count):
    case = random_case(200 + count)
    check(case, parsed_back(tl.transform.Sequential(PASSES[:count])(case.module)))


@pytest.mark.parametrize("seed", range(300, 302))
def test_a_graph_agrees_with_numpy_on_opencl(seed):
    opencl()
    check(random_case(seed, steps=5), target="opencl")


@pytest.mark.parametrize("seed", range(400, 404))
def test_json_gives_back_an_equal_module(seed):
    module = random_case(seed).module
    for saved in module, transform.FuseOps()(transform.LegalizeOps()(module)):
        tl.ir.assert_structural_equal(tl.ir.load_json(tl.ir.save_json(saved)), saved)
