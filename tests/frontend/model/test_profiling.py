"""The table of kernels, in a terminal and in a notebook."""

from xml.etree import ElementTree

import numpy as np
import pytest

import tenloom as tl
from tenloom import relax
from tenloom.frontend.model.profiling import Profile
from tenloom.relax.backend.profiling import StepProfile
from tenloom.script import relax as R

HOSTILE = "<script>alert('x')</script> & \x1b[2J"
PROFILE = Profile(
    [
        StepProfile("gather", ("words",), 1, 250e-6, None, 10**6),
        StepProfile("linear_" * 5, ("block", "block.dense", "block.norm", "gate"), 1, 1e-3, 2e8, 0),
    ]
)


def test_a_profile_has_the_layers_and_the_work_of_each_kernel():
    builder, x = relax.BlockBuilder(), relax.Var("x", R.Tensor(("n", 64), "float32"))
    with builder.function("main", [x]):
        with builder.layer("dense"):
            y = builder.emit(R.matmul(x, R.const(np.ones((64, 32), "float32"))))
        with builder.layer("order"):
            builder.emit_func_output(builder.emit(R.sort(y)))
    model = tl.compile(builder.get())
    profile = model.profile(x=np.ones((10, 64), "float32"))
    (dense,) = [row for row in profile if "dense" in row.layers]
    assert (dense.flops, dense.bytes) == (2 * 10 * 64 * 32, 4 * (10 * 64 + 64 * 32 + 10 * 32))
    assert "order" in str(profile) and profile.total.seconds > dense.seconds > 0
    with pytest.raises(tl.ArgumentError, match="input 'x' must have shape"):
        model.profile(np.ones((10, 3), "float32"))


def test_the_table_has_the_slowest_first_and_fits_the_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "90")
    assert str(PROFILE).splitlines() == [
        "    time   share  GFLOP/s  GB/s  kernel                    layers",
        " 1.00 ms   80.0%    200.0     -  linear_linear_linear_...  block.dense, block.norm, gate",
        "250.0 us   20.0%        -   4.0  gather                    words",
        " 1.25 ms  100.0%    160.0   0.8  all 2 kernels",
    ]
    monkeypatch.setenv("COLUMNS", "84")
    assert str(PROFILE).splitlines()[2] == " " * 59 + "gate"


def test_a_slice_keeps_its_share_of_the_whole():
    assert "20.0%" in str(PROFILE[1:]) and "80.0%" not in str(PROFILE[1:])
    assert PROFILE[1].kernel == "gather"


def test_calls_are_shown_where_a_loop_repeats_a_kernel():
    heading, row, _ = str(Profile([PROFILE[1]._replace(calls=7)])).splitlines()
    assert (heading.split()[4], row.split()[5]) == ("calls", "7")


def test_a_model_with_no_kernels_has_an_empty_table():
    x = relax.Var("x", R.Tensor((2,), "float32"))
    assert "0 kernels" in str(tl.compile(relax.Function([x], R.shape_of(x))).profile([1, 2]))


def test_a_name_stays_text():
    profile = Profile([StepProfile(HOSTILE, (HOSTILE,), 1, 1, 1, 1)])
    assert "\x1b" not in str(profile)
    page = ElementTree.fromstring(profile._repr_html_())
    assert [x.text for x in page.iter("td")][-2:] == [HOSTILE.replace("\x1b", r"\x1b")] * 2
