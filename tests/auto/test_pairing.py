"""Stages are paired with intrinsics by their definitions."""

import tenloom as tl
from tenloom import te, tir, topi
from tenloom.auto.pairing import pairings
from tenloom.auto.pattern import Pattern


def declared(tensor, **options):
    return te.decl_tensor_intrin(tensor.op, lambda *_: tir.call_extern("void", "unit"), **options)


def product(m, n, depth, dtype="float32", total="float32"):
    A, B = te.placeholder((m, depth), dtype, "A"), te.placeholder((depth, n), dtype, "B")
    k = te.reduce_axis((0, depth), "k")
    return te.compute(
        (m, n), lambda i, j: te.sum(A[i, k].astype(total) * B[k, j].astype(total), k), "C"
    )


def paired(tensor, intrin):
    return pairings(Pattern(te.create_schedule(tensor.op)[tensor]), intrin)


def names(pairing):
    axes = {x.name: None if y is None else y.name for x, y in pairing.axes.items()}
    return axes | {x.name: y.tensor.name for x, y in pairing.operands.items()}


UNIT = declared(product(16, 16, 16))


def test_a_product_pairs_as_written_and_transposed():
    straight, turned = paired(product(64, 64, 64), UNIT)
    assert names(straight) == {"i": "i", "j": "j", "k": "k", "A": "A", "B": "B"}
    assert names(turned) == {"i": "j", "j": "i", "k": "k", "A": "B", "B": "A"}
    assert (straight.calls, straight.outer) == (64, [])


def test_a_convolution_leaves_its_window_outside():
    X, W = te.placeholder((2, 32, 10, 34), name="X"), te.placeholder((48, 32, 3, 3), name="W")
    c, r, s = (te.reduce_axis((0, n), name) for n, name in [(32, "c"), (3, "r"), (3, "s")])
    Y = te.compute(
        (2, 48, 8, 32),
        lambda n, o, y, x: te.sum(X[n, c, y + r, x + s] * W[o, c, r, s], [c, r, s]),
    )
    best = paired(Y, UNIT)[0]
    assert names(best) == {"i": "o", "j": "x", "k": "c", "A": "W", "B": "X"}
    assert [axis.name for axis in best.outer] == ["n", "y", "r", "s"]


def test_a_matrix_times_a_vector_has_no_axis_for_the_columns():
    M, V = te.placeholder((40, 32), name="M"), te.placeholder((32,), name="V")
    k = te.reduce_axis((0, 32), "k")
    best = paired(te.compute((40,), lambda row: te.sum(V[k] * M[row, k], k)), UNIT)[0]
    assert sorted(map(str, (names(best)[x] for x in "ij"))) == ["None", "row"]
    assert best.calls == 3 * 2


def test_packed_operands_and_extents_of_any_size():
    intrin = tl.intrinsics.int8_gemm("interp", "uint8")
    A, B = te.placeholder((9, 64), "uint8", "P"), te.placeholder((30, 64), "int8", "Q")
    k = te.reduce_axis((0, 64), "t")
    C = te.compute(
        (9, 30), lambda y, x: te.sum(B[x, k].astype("int32") * A[y, k].astype("int32"), k)
    )
    (only,) = paired(C, intrin)
    assert names(only) == {"i": "y", "j": "x", "k": "t", "A": "P", "B": "Q"}
    assert only.calls == 1 and only.dimensions(intrin.inputs[1]) == [None] * 4


def test_a_half_precision_sum_pairs_with_a_unit_that_accumulates_in_float32():
    unit = declared(product(16, 16, 16, "float16"))
    assert paired(product(32, 32, 32, "float16", "float16"), unit)
    assert not paired(product(32, 32, 32), unit)


def test_a_scalar_stands_for_what_is_fixed_along_the_lanes():
    V, scale = te.placeholder((128,), name="V"), te.var("scale", "float32")
    unit = declared(te.compute((128,), lambda i: V[i] * scale), scalar_params=[scale])
    X, S = te.placeholder((200, 300), name="X"), te.placeholder((200,), name="S")
    best = paired(te.compute((200, 300), lambda y, x: S[y] * X[y, x]), unit)[0]
    assert names(best) == {"i": "x", "V": "X"} and best.scalars[scale].tensor is S


def test_other_reducers_and_types_do_not_pair():
    X = te.placeholder((32, 32), name="X")
    assert not paired(topi.max(X, axis=1), UNIT)
    assert not paired(X * X, UNIT)
    assert not paired(product(32, 32, 32, "int8", "int32"), UNIT)
