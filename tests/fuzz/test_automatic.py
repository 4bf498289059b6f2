import numpy as np
import pytest
from fuzz.automatic import schedule_anyhow
from fuzz.cases import GUARD, STALE, Case
from fuzz.choices import Choices
from fuzz.operators import Chain

import tenloom as tl
from tenloom import te


@pytest.mark.parametrize("seed", range(40))
def test_a_random_pipeline_scheduled_by_the_rules_gives_numpys_answer(seed):
    case = Case(Choices(seed), is_automatic=True)
    assert case.failure() is None, case.standalone()


@pytest.mark.parametrize("seed", range(30))
def test_a_chain_of_operators_scheduled_by_the_rules_gives_numpys_answer(seed):
    chain = Chain(seed)
    outputs = [x.tensor for x in chain.outputs]
    s = te.create_schedule(outputs)
    schedule_anyhow(s, seed)
    kernel = tl.build(s, [x.tensor for x in chain.inputs] + outputs)
    zones = [np.full(x.array.size + 2 * GUARD, STALE, chain.dtype) for x in chain.outputs]
    pairs = list(zip(zones, chain.outputs, strict=True))
    arrays = [zone[GUARD:-GUARD].reshape(x.array.shape) for zone, x in pairs]
    kernel(*(x.array for x in chain.inputs), *arrays)
    for zone, x in pairs:
        np.testing.assert_array_equal(zone, np.pad(x.array.ravel(), GUARD, constant_values=STALE))
