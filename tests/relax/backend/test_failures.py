"""A kernel's failed check, in the names of the call that failed."""

import pickle

import pytest
from helpers.arrays import whole
from helpers.control_graphs import module_of
from helpers.gpus import opencl

import tenloom as tl
from tenloom import relax
from tenloom.script import relax as R

IDS = R.Tensor((3,), "int64")


def lookup(builder, layer, ids):
    table = relax.Constant.borrowed(whole((50, 4), seed=len(layer)), f"{layer}.weight")
    with builder.layer(layer):
        return builder.emit(R.take(table, ids, axis=0))


def message_of(built, *ids):
    device = tl.device(built.target)
    with pytest.raises(tl.BoundsError) as caught:
        relax.VirtualMachine(built, device)["main"](*(tl.nd.array([x] * 3, device) for x in ids))
    return str(caught.value)


@pytest.mark.parametrize("target", ["llvm", "interp", "opencl"])
@pytest.mark.parametrize("join", [lambda *rows: rows, R.add], ids=["shared", "fused"])
def test_a_bad_token_names_its_own_weight_and_layer(join, target):
    def define(builder, ids, at):
        return join(lookup(builder, "words", ids), lookup(builder, "places", at))

    if target == "opencl":
        opencl()
    built = relax.build(module_of(define, ids=IDS, at=IDS), target)
    assert len(set(built.kernels.values())) == 1
    for copy in built, pickle.loads(pickle.dumps(built)):
        for ids, own, other in [((50, 0), "words", "places"), ((0, 77), "places", "words")]:
            message = message_of(copy, *ids)
            assert f"index {max(ids)} is out of range for axis 0 of '{own}.weight'" in message
            assert f"'{own}'" in message and f"{other}.weight" not in message
            assert ".py:" not in message


def test_a_call_in_no_layer_does_not_cite_the_build():
    module = module_of(lambda _, table, ids: R.take(table, ids, axis=0), table=IDS, ids=IDS)
    message = message_of(relax.build(module), 0, 3)
    assert "axis 0 of 'table', of size 3" in message and ".py:" not in message
