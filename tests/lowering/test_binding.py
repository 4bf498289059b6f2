"""Hand-written statements bound to windows of real buffers."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te, tir
from tenloom.arith.facts import Facts
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import FLOAT32, INDEX
from tenloom.ir.expr import IntImm, Var
from tenloom.ir.function import Function, Level
from tenloom.lowering.bounds.frames import Frame
from tenloom.lowering.emit.binding import View, instantiate
from tenloom.lowering.pipeline import normalization, run_passes


def indices(*values):
    return tuple(IntImm(INDEX, x) if isinstance(x, int) else x for x in values)


def on_tiles(declared, body, target="interp"):
    """The kernel that runs `body` on the 2x4 tile at [2 * t, 4] of a 6x10 array, for each t."""
    real, t = Buffer("X", FLOAT32, indices(6, 10)), Var("t")
    frame = Frame(Facts()).looping(t, *indices(0, 3))
    view = View(real, indices(t * 2, 4), indices(2, 4), indices(2, 4), indices(10, 1), True)
    block = frame.around(instantiate(body, {declared: view}, frame, {}, "the test"))
    function = Function("f", (real,), block, level=Level.WRITTEN)
    *_, (_, function) = run_passes(function, normalization(is_text=False), Level.LOOPS)
    return tl.build(function, target=target)


@pytest.mark.parametrize("target", ["interp", "llvm"])
def test_accesses_land_in_the_window_and_variables_take_its_values(target):
    rows, stride = te.var("rows"), te.var("stride")
    tile = tir.decl_buffer((rows, 4), strides=[stride, 1], offset_factor=2)
    ib = tir.ir_builder.create()
    scratch = ib.allocate("float32", (rows, 4))
    with ib.for_range(0, rows) as i:
        scratch[i, tir.Ramp(0, 1, 4)] = tile.vload([i, 0], "float32x4") + tile.elem_offset
    with ib.for_range(0, tile.valid_shape[0] * 4) as i:
        ib.buffer_ptr(tile)[i] = scratch[i] + stride
    x = np.arange(60, dtype="float32").reshape(6, 10)
    expected = x.copy()
    expected[:, 4:8] += 10 + np.repeat([4, 24, 44], 2)[:, None]
    on_tiles(tile, ib.get(), target)(x)
    assert_array_equal(x, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"offset_factor": 1}, "stride of axis 0 must be 4, but is 10.*\n.*not contiguous"),
        ({"strides": [10, 1]}, "offset must be 0, but is .*\n.*offset_factor=1"),
        ({"strides": [10, 1], "offset_factor": 8}, "offset modulo 8 must be 0"),
        ({"strides": [10, 1], "offset_factor": 1, "scope": "local.UB"}, "but is in 'global'"),
        ({"strides": [10, 1], "offset_factor": 1, "dtype": "int8"}, "declared as int8"),
    ],
)
def test_a_declaration_that_does_not_fit_is_refused(options, message):
    with pytest.raises(tl.ScheduleError, match=message):
        on_tiles(tir.decl_buffer((2, 4), **options), tir.ir_builder.create().get())


def test_leaving_the_window_is_refused_even_inside_the_buffer():
    tile = tir.decl_buffer((2, 4), name="tile", strides=[10, 1], offset_factor=1)
    ib = tir.ir_builder.create()
    ib.emit(tile.vstore([0, 1], tir.Broadcast(0.0, 4)))
    with pytest.raises(tl.BoundsError, match="index 4 is out of range for axis 1 of 'tile'"):
        on_tiles(tile, ib.get())
