"""Graphs with branches, loops and sizes from data, each beside the same in NumPy."""

import numpy as np
import pytest
from helpers.arrays import whole
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import relax
from tenloom.script import relax as R

ROW, COUNT = R.Tensor(("n",), "float32"), R.Tensor((), "int64")
ZERO = R.const(0, "int64")
CASES = {}


def module_of(define, **infos):
    builder, params = relax.BlockBuilder(), [relax.Var(*item) for item in infos.items()]
    with builder.function("main", params):
        builder.emit_func_output(define(builder, *params))
    return builder.get()


def case(expected):
    def add(define):
        CASES[define.__name__] = define, expected
        return define

    return add


def counted(builder, count):
    [n] = builder.emit(R.tensor_to_shape(count)).struct_info.values
    return R.arange(n, dtype="float32")


@case(lambda x, count: [3 * (2 * x if x.sum() > 0 else np.arange(count)), x])
def sides_of_different_lengths(builder, x, count):
    doubled = builder.emit(x + x)
    y, same = builder.cond(
        R.sum(x) > 0.0, lambda: (doubled, x), lambda: (counted(builder, count), x)
    )
    return y * 3.0, same


@case(lambda x, count: [-x, -x] if count > 1 else [[1, 2], x])
def one_value_twice_or_a_constant(builder, x, count):
    def twice():
        y = builder.emit(-x)
        return y, y

    return builder.cond(count > 1, twice, lambda: (R.const(np.float32([1, 2])), x))


@case(lambda x, count: [np.tile(x, count), np.arange(count)[:, None] * x, np.arange(count)])
def a_value_that_grows_and_stacks(builder, x, count):
    def trip(i, grown):
        return i + 1 < count, i + 1, R.concat([grown, x]), x * R.astype(i, "float32"), i

    _, *results = builder.while_loop(trip, count > ZERO, [ZERO, R.zeros((0,), "float32")])
    return results


def _rotated(x, count):
    a, b, c = x, np.float32([5]), -x
    for _ in range(count):
        a, b, c = b, c, a + 1
    return a, b, c, x


@case(_rotated)
def carried_values_that_change_places(builder, x, count):
    def trip(i, a, b, c, kept):
        return i + 1 < count, i + 1, b, c, a + 1.0, kept

    first = [ZERO, x, R.const(np.float32([5])), -x, x]
    _, *results = builder.while_loop(trip, count > ZERO, first)
    return results


def _nested(x, count):
    for i in range(min(count, 6)):
        x = x + i * (i - 1) if i % 2 else -x
    return [x]


@case(_nested)
def a_loop_in_a_branch_in_a_loop(builder, x, count):
    def trip(i, y):
        def inner(j, z):
            return j + 1 < i, j + 1, z + R.astype(j, "float32") * 2.0

        def odd():
            return builder.while_loop(inner, True, [ZERO, y])[1]

        y = builder.cond(R.equal(i % 2, R.const(1, "int64")), odd, lambda: -y)
        return i + 1 < R.minimum(count, R.const(6, "int64")), i + 1, y

    return [builder.while_loop(trip, count > ZERO, [ZERO, x])[1]]


@case(lambda x, count: [np.flatnonzero(x > 0)[None], (np.sum(x > 0), 2 * len(x))])
def positions_and_their_number(builder, x, count):
    found = builder.emit(R.nonzero(x > 0.0))
    return found, R.shape([found.struct_info.shape[1], 2 * x.struct_info.shape[0]])


@case(lambda x, count: [np.unique(x), np.sort([x, -x]), np.bincount(x > 0, x, 2)])
def loops_that_are_written_by_hand(builder, x, count):
    totals = R.scatter_elements(R.zeros((2,), "float32"), R.astype(x > 0.0, "int64"), x, 0, "add")
    return R.unique(x), R.sort(R.stack([x, -x])), totals


def _built(define, target):
    return relax.build(module_of(define, x=ROW, count=COUNT), target)


def _runner(built):
    device = tl.device(built.target)
    main = relax.VirtualMachine(built, device)["main"]
    return lambda x, count: main(tl.nd.array(x, device), tl.nd.array(np.int64(count), device))


def check_case(name, target):
    check_results(name, _built(CASES[name][0], target))


def check_results(name, built):
    """Results are compared after all the calls, so that a later one would show in an earlier."""
    main, (_, expected) = _runner(built), CASES[name]
    calls = [(whole(n, seed=n), count) for n, count in [(3, 2), (0, 3), (40, 0), (5, 37), (1, 1)]]
    calls += [(-x, count) for x, count in calls]
    for call, results in [(call, main(*call)) for call in calls]:
        for result, wanted in zip(results, expected(*call), strict=True):
            result = result if isinstance(result, tuple) else result.numpy()
            assert np.shape(result) == np.shape(wanted)
            assert_array_equal(result, wanted)


def check_failures(target):
    """A check fails only where its branch runs, and leaves the graph fit to call."""

    def define(builder, x, count):
        def checked():
            with builder.layer("head"):
                builder.emit(R.assert_op(count < 5, "100% too many"))
            return x + counted(builder, count)

        return builder.cond(R.sum(x) > 0.0, checked, lambda: x)

    main, x = _runner(_built(define, target)), np.ones(3, "float32")
    for count, error, message in [
        (7, tl.BoundsError, r"(?s)100% too many.*the layer 'head'"),
        (-2, tl.BoundsError, "read from 'count' must not be negative, but is -2"),
        (4, tl.ArgumentError, r"(?s)must be 3, but is 4.*axis 0 of 'x'.*4, as read from 'count'"),
    ]:
        with pytest.raises(error, match=message):
            main(x, count)
        assert_array_equal(main(-x, count).numpy(), -x)
        assert_array_equal(main(x, 3).numpy(), [1, 2, 3])


# Attention over embedded tokens, repeated in a loop, and then what a branch leaves above zero.
_ENCODER = """<ir_version: 10, opset_import: ["" : 18]>
encoder (int64[batch, length] ids, int64 trips) => (float[?, ?, 8] y, int64[3, ?] found) {
  x = Gather(words, ids)
  always = Constant<value = bool {1}>()
  y = Loop(trips, always, x) <body = layer (int64 i, bool go, float[?, ?, 8] h)
      => (bool on, float[?, ?, 8] out) {
    q = MatMul(h, query)
    k = Transpose<perm = [0, 2, 1]>(h)
    scores = MatMul(q, k)
    weights = Softmax(scores)
    mixed = MatMul(weights, h)
    sum = Add(h, mixed)
    out = LayerNormalization(sum, scale)
    on = Identity(go)
  }>
  zero = Constant<value_int = 0>()
  any = Greater(trips, zero)
  z = If(any) <then_branch = kept () => (float[?, ?, 8] a) { a = Relu(y) },
               else_branch = other () => (float[?, ?, 8] b) { b = Sub(x, x) }>
  found = NonZero(z)
}"""


def check_imported_model(target):
    onnx, reference = pytest.importorskip("onnx"), pytest.importorskip("onnx.reference")
    source, random = onnx.parser.parse_model(_ENCODER), np.random.default_rng(0)
    for name, shape in {"words": (50, 8), "query": (8, 8), "scale": 8}.items():
        weight = random.standard_normal(shape, "float32")
        source.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    model = tl.compile(source, (np.zeros((1, 3), "int64"), np.array(1)), target=target)
    peer = reference.ReferenceEvaluator(source)
    for shape, trips in ((1, 3), 2), ((1, 9), 0), ((2, 1), 1):
        inputs = {"ids": random.integers(50, size=shape), "trips": np.array(trips)}
        for got, wanted in zip(model(**inputs), peer.run(None, inputs), strict=True):
            np.testing.assert_allclose(got, wanted, 1e-4, 1e-4, strict=True)
    with pytest.raises(tl.BoundsError, match="'words', of size 50"):
        model(np.int64([[50]]), np.array(1))
