"""Asynchronous copies, on a simulator that ends each transfer as late as it may."""

from dataclasses import replace

import numpy as np
import pytest
from helpers.arrays import stale, whole
from helpers.devices import UB, Blocked, Device
from helpers.every_target import EVERY_TARGET
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te
from tenloom.ir.asynchronous import Wait
from tenloom.ir.visit import rewrite_statements, statements


def is_right(kernel, m, n, depth):
    a, b, d = whole((m, depth)), whole((depth, n), seed=1), stale((m, n))
    kernel(a, b, d)
    return np.array_equal(d, np.maximum(a @ b - 1, 0))


@pytest.mark.parametrize("base", EVERY_TARGET)
@pytest.mark.parametrize("depth", [None, 3])
@pytest.mark.slow
def test_a_product_of_any_size_is_right_and_leaves_nothing_in_flight(base, depth):
    device = Device(base)
    program = Blocked(device, map(te.var, "mnk"))
    kernel = (program.pipeline(depth) if depth else program).build()
    for sizes in (11, 18, 13), (1, 1, 1), (5, 3, 0):
        assert is_right(kernel, *sizes)
        assert not any(device.queues.values())


def test_a_dma_that_takes_a_row_at_a_time_is_counted_by_the_row():
    device = Device(most_axes=1)
    assert is_right(Blocked(device, (9, 10, 11)).pipeline().build(), 9, 10, 11)


@pytest.mark.parametrize("is_symbolic", [False, True])
def test_prologues_and_stores_overlap_with_the_unit(is_symbolic):
    def busy_share(is_pipelined):
        device = Device("llvm")
        program = Blocked(device, map(te.var, "mnk") if is_symbolic else (30, 30, 30))
        assert is_right((program.pipeline() if is_pipelined else program).build(), 30, 30, 30)
        return device.busy / device.cycles

    assert busy_share(False) < 0.5 and busy_share(True) > 0.97


def test_the_simulator_catches_a_device_that_does_not_wait():
    device = Device("llvm")
    device.is_impatient = True
    assert not is_right(Blocked(device, (9, 9, 9)).pipeline().build(), 9, 9, 9)


def test_the_interpreter_catches_the_removal_of_the_waits_for_any_route():
    program = Blocked(Device(), (9, 17, 9)).pipeline()
    function = tl.lower(program.schedule, program.args, target="device")["main"]
    queues = {x.queue for x in statements(function.body) if isinstance(x, Wait)}
    assert len(queues) == 4
    for queue in queues:
        body = rewrite_statements(
            function.body, lambda x: [] if isinstance(x, Wait) and x.queue == queue else [x]
        )
        with pytest.raises(tl.BoundsError, match=rf"(?s)during a transfer.*'{queue}'"):
            is_right(tl.build(replace(function, body=body), target="device"), 9, 17, 9)


def two_results(base="interp"):
    """Two stages through one buffer's worth of scope, so that the second reuses its bytes."""
    device, X = Device(base, capacity=64), te.placeholder((16,), name="X")
    Y, Z = (te.compute((16,), lambda i: X[i] * k, name) for k, name in [(2, "Y"), (3, "Z")])
    s = te.create_schedule([Y.op, Z.op])
    for tensor in Y, Z:
        s.cache_write(tensor, UB)
    return device, tl.lower(s, [X, Y, Z], target="device")["main"]


def test_a_buffer_keeps_its_bytes_until_its_last_transfer_ends():
    x, y, z = whole(16), stale(16), stale(16)
    tl.build(two_results("llvm")[1], target="device")(x, y, z)
    assert_array_equal([y, z], [2 * x, 3 * x])


def test_the_interpreter_catches_bytes_that_are_reused_in_flight():
    _, function = two_results()
    body = rewrite_statements(function.body, lambda x: [] if isinstance(x, Wait) else [x])
    with pytest.raises(tl.BoundsError, match="is placed in the scope during a transfer"):
        tl.build(replace(function, body=body), target="device")(whole(16), stale(16), stale(16))


def gather(base):
    device = Device(base)
    Table, Rows = te.placeholder((5, 4), name="Table"), te.placeholder((6,), "int32", "Rows")
    Out = te.compute((6, 4), lambda i, j: Table[Rows[i], j] + 1, "Out")
    s = te.create_schedule(Out.op)
    Result = s.cache_write(Out, UB)
    stages = s[Result], s[s.cache_read(Table, UB, [Result])]
    return device, s, [Table, Rows, Out], stages


def test_a_failed_check_leaves_nothing_in_flight():
    device, s, args, stages = gather("llvm")
    for stage in stages:
        stage.compute_at(s[args[2]], s[args[2]].op.axis[0])
        stage.pipeline(2)
    kernel, table, out = tl.build(s, args, "device"), whole((5, 4)), stale((6, 4))
    rows = np.array([4, 0, 0, 2, 1, 3], "int32")
    kernel(table, rows, out)
    assert_array_equal(out, table[rows] + 1)
    rows[4] = 5
    with pytest.raises(tl.BoundsError, match="index 5 is out of range"):
        kernel(table, rows, out)
    assert not any(device.queues.values())


def test_a_check_that_fails_in_a_parallel_loop_leaves_nothing_in_flight_around_it():
    device, X, Rows = Device("llvm"), te.placeholder((6,)), te.placeholder((6,), "int32")
    Terms, k = te.compute((6, 6), lambda i, j: X[Rows[j]] + i), te.reduce_axis((0, 6))
    Out = te.compute((6,), lambda i: te.sum(Terms[i, k] * X[i], k))
    s = te.create_schedule(Out.op)
    load = s[s.cache_read(X, UB, [Out])]
    for stage in load, s[Terms]:
        stage.compute_at(s[Out], Out.op.axis[0])
    load.pipeline(3)
    s[Terms].parallel(Terms.op.axis[1])
    kernel = tl.build(s, [X, Rows, Out], "device")
    with pytest.raises(tl.BoundsError, match="index 6 is out of range"):
        kernel(whole((6,)), np.arange(1, 7, dtype="int32"), stale((6,)))
    assert device.transfers and not any(device.queues.values())


@pytest.mark.parametrize("base", ["interp", "llvm"])
def test_each_iteration_of_a_parallel_loop_waits_for_its_own_transfers(base):
    _, s, args, stages = gather(base)
    outer, inner = s[args[2]].split(s[args[2]].op.axis[0], 3)
    s[args[2]].parallel(outer)
    for stage in stages:
        stage.compute_at(s[args[2]], inner)
        stage.pipeline(2)
    table, rows, out = whole((5, 4)), np.array([4, 0, 0, 2, 1, 3], "int32"), stale((6, 4))
    tl.build(s, args, "device")(table, rows, out)
    assert_array_equal(out, table[rows] + 1)


@pytest.mark.parametrize("roles", [["issue"], ["wait"], ["copy", "issue", "wait"]])
def test_an_issue_and_a_wait_come_together_and_without_a_copy(roles):
    with pytest.raises(tl.TargetError, match="either a copy, or both an issue and a wait"):
        scopes = {UB: tl.target.Scope(64)}
        tl.target.register("half", base="llvm", scopes=scopes, **dict.fromkeys(roles, print))
