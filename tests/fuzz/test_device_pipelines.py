import random
import re

import numpy as np
import pytest
from fuzz.cases import Case
from fuzz.choices import Choices
from helpers.arrays import stale, whole
from helpers.devices import Blocked, Device

import tenloom as tl
from tenloom import te


def is_short_with_a_pipeline(seed):
    text = Case(Choices(seed), is_device=True).text
    return ".pipeline(" in text and text.count("\n") < 36


@pytest.mark.slow
def test_random_pipelines_on_an_asynchronous_device_give_numpys_answer():
    ran = []
    for seed in filter(is_short_with_a_pipeline, range(85)):
        case = Case(Choices(seed), is_device=True)
        failure = case.failure(["device"])
        assert failure is None, f"{failure.kind}\n{failure.detail}\n{case.standalone(['device'])}"
        ran += [] if case.was_refused else [case.text]
    features = [rf"s\[{kind}\d+\]\.pipeline" for kind in "RW"] + [r"pipeline\(3", r"pipeline\(5"]
    features += [r"cache_read\(R\d", "Device.'llvm'", "most_axes=1"]
    assert [x for x in features if not re.search(x, "\n".join(ran))] == []
    assert len(ran) >= 15


def check_product(seed):
    """A padded product through two levels of caches, each at any loop and of any depth."""
    rng = random.Random(seed)
    sizes = [rng.choice([0, *range(1, 14), *range(5, 14)]) for _ in range(3)]
    device = Device(tile=2, most_axes=rng.choice([9, 9, 1]), blocks=rng.random() < 0.1)
    declared = [te.var("size") if rng.random() < 0.4 else size for size in sizes]
    program = Blocked(device, declared, block=rng.randint(1, 3))
    total, whole_stage = program.total, program.schedule[program.args[2]]
    loops = [(whole_stage, program.rows), (whole_stage, program.columns)]
    loops += [(total, axis) for axis in total.leaf_iter_vars[:4]]
    for block, tile in zip(program.blocks, program.tiles, strict=True):
        outer, inner = sorted(rng.choice([0, 1, 2, 2, 3, 3, 4, 5]) for _ in range(2))
        block.compute_at(*loops[outer])
        tile.compute_at(*loops[inner])
        if is_ahead := rng.random() < 0.8:
            block.pipeline(rng.randint(2, 4))
        if (is_ahead or inner > outer) and rng.random() < 0.8:
            tile.pipeline(rng.randint(2, 5))
    if rng.random() < 0.7:
        program.result.pipeline(rng.randint(2, 3))
    m, n, depth = sizes
    a, b, d = whole((m, depth), seed=seed), whole((depth, n), seed=seed + 1), stale((m, n))
    tl.build(program.schedule, program.args, "device")(a, b, d)
    np.testing.assert_array_equal(d, np.maximum(a @ b - 1, 0))
    assert all(source != destination for source, destination in device.transfers)


@pytest.mark.parametrize("seed", range(8))
def test_a_random_pipeline_of_a_padded_product_gives_numpys_answer(seed):
    check_product(seed)
