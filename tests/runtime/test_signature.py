"""Argument checks, as a compiled kernel makes them: natively if it can, and else in Python."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest
from helpers.runtime_programs import (
    buffer,
    compiled,
    function,
    index,
    load,
    loop,
    report_sizes,
    store,
    vector_add,
)
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import nd, relax, topi
from tenloom.errors import ArgumentError
from tenloom.ir import ops
from tenloom.ir.expr import SizeVar, Var
from tenloom.runtime.signature import Signature


@pytest.fixture(scope="module")
def add():
    return compiled(vector_add())


@pytest.fixture
def python_checks(monkeypatch):
    """The calls that the native entry has left to Python."""
    calls, bind = [], Signature.bind
    monkeypatch.setattr(Signature, "bind", lambda *args: calls.append(args) or bind(*args))
    return calls


def floats(*shape):
    return np.arange(math.prod(shape), dtype="float32").reshape(shape)


def read_only(array):
    array.flags.writeable = False
    return array


def unaligned(array):
    moved = np.ndarray(array.shape, array.dtype, np.empty(array.nbytes + 1, "uint8"), 1)
    moved[...] = array
    return moved


LAYOUTS = {
    "strided": lambda x: np.repeat(x, 3)[::3],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "unaligned": unaligned,
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "subclass": lambda x: x.view(np.recarray),
    "nd": nd.array,
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_inputs_and_outputs_may_have_any_layout(add, layout):
    out = layout(np.zeros(37, "float32"))
    add(layout(floats(37)), floats(37), out)
    assert_array_equal(out, 2 * floats(37))


def test_usual_arguments_run_no_python(add, python_checks):
    memory = floats(15)
    add(read_only(memory[:5]), nd.array(floats(5)), memory[5:10])
    add(memory[10:], memory[10:], memory[:5])
    add(floats(0), floats(0), floats(0))
    assert not python_checks
    assert_array_equal(memory[:10], [20, 22, 24, 26, 28, 0, 2, 4, 6, 8])


def test_a_strided_output_keeps_what_the_kernel_does_not_write():
    out = buffer("Out", 2, 3)
    memory = floats(3, 4)
    compiled(function([out], store(out, 1, load(out, 5))))(memory[:, ::2].T)
    expected = floats(3, 4)
    expected[1, 0] = expected[2, 2]
    assert_array_equal(memory, expected)


def test_interleaved_arrays_do_not_overlap(add):
    memory = floats(8)
    add(memory[::2], np.broadcast_to(np.float32(10), 4), memory[1::2])
    assert_array_equal(memory, [0, 10, 2, 12, 4, 14, 6, 16])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda out: [floats(4), out], r"'add' takes 3 arguments \(A, B, C\), but got 2"),
        (lambda out: [floats(4), [1.0] * 4, out], r"2 \('B'\) .* an array, .* type list"),
        (lambda out: [None, floats(4), out], r"'A'.* an array, .* type NoneType"),
        (lambda out: [np.ones(4), floats(4), out], "'A'.* dtype float32, but got float64"),
        (lambda out: [np.ones(4, "int32"), floats(4), out], "dtype float32, but got int32"),
        (lambda out: [floats(4), floats(4, 1), out], r"'B'.* rank 1 .* rank 2 and shape \(4, 1\)"),
        (
            lambda out: [floats(4), floats(5), out],
            r"'B'.* shape \(n,\) = \(4,\), but got \(5,\).*\n  'n' is 4, from axis 0 of 'A'",
        ),
        (lambda out: [floats(4), floats(4), read_only(out[:])], "'C'.* read-only"),
        (
            lambda out: [floats(4), floats(4), np.ndarray(4, "float32", out, strides=[0])],
            "'C'.* share memory",
        ),
    ],
)
def test_a_wrong_argument_is_named_before_anything_is_written(add, arguments, message):
    out = np.full(4, 77, "float32")
    with pytest.raises(ArgumentError, match=message) as caught:
        add(*arguments(out))
    assert "test_signature.py" in str(caught.value)
    assert_array_equal(out, 77)


def test_two_outputs_must_not_overlap():
    a, b = buffer("A", 2, 2), buffer("B", 1)
    kernel = compiled(function([a, b], store(a, 0, 1.0), store(b, 0, 2.0)))
    memory = floats(5)
    with pytest.raises(ArgumentError, match=r"'A'.* overlaps .*'B'"):
        kernel(memory[:4].reshape(2, 2), memory[3:4])
    kernel(memory[:4].reshape(2, 2), memory[4:])
    assert_array_equal(memory, [1, 1, 2, 3, 2])


# Each gives the lengths of some arrays from two sizes, for expressions and integers alike.
SHAPES = {
    "plain": lambda n, m: [n, m, n],
    "affine": lambda n, m: [n + 1, 3 * m],
    "product": lambda n, m: [n * m, n + 1],
    "chain": lambda n, m: [n + m, 2 * n + 1],
    "rounded": lambda n, m: [(n + 3) // 4, n, m, m % 3],
    "window": lambda n, m: [n - m + 1, n, m],
    "shrunk": lambda n, m: [n - 1, n - 2, m],
    "falling": lambda n, m: [n, 3 - m],
}


@pytest.mark.parametrize("shapes", SHAPES.values(), ids=SHAPES)
def test_lengths_are_accepted_exactly_when_some_sizes_explain_them(shapes):
    extents = shapes(SizeVar("n"), SizeVar("m"))
    program = report_sizes([buffer(f"X{k}", x) for k, x in enumerate(extents)])
    kernel, signature = compiled(program), Signature(program)
    explanations = {}
    for sizes in itertools.product(range(9), repeat=2):
        explanations.setdefault(tuple(max(x, 0) for x in shapes(*sizes)), []).append(sizes)
    for lengths in itertools.product(range(5), repeat=len(extents)):
        args = [*map(floats, lengths), np.full(2, -77)]
        if lengths in explanations:
            kernel(*args)
            assert tuple(args[-1]) in explanations[lengths]
            assert list(signature.bind(args).sizes.values()) == list(args[-1])
        else:
            with pytest.raises(ArgumentError, match="must have shape"):
                kernel(*args)


def test_shapes_are_solved_natively_from_scalars_too(python_checks):
    n, m, k = Var("n"), Var("m"), Var("k", "int32")
    params = [buffer("A", n + 1, index(k) * m), k, buffer("B", (n + 3) // 4, ops.minimum(n, m))]
    sizes = np.zeros(2, "int64")
    compiled(report_sizes(params))(floats(10, 21), 3, floats(3, 7), sizes)
    assert list(sizes) == [9, 7]
    assert not python_checks


def test_a_shape_may_use_any_expression_of_scalars():
    k = Var("k", "uint8")
    a = buffer("A", ops.select(k > 3, k + k, 1))
    kernel = compiled(function([k, a], store(a, 0, k)))
    out = floats(4)
    kernel(130, out)
    assert out[0] == 130
    with pytest.raises(ArgumentError, match="'k' is 3, as passed"):
        kernel(3, out)


def test_an_extent_that_overflows_does_not_wrap_into_a_match():
    k = Var("k", "int64")
    kernel = compiled(function([k, buffer("A", index(k) * 4)]))
    with pytest.raises(ArgumentError, match=str(2**64 + 4)):
        kernel(2**62 + 1, floats(4))


def test_a_length_that_no_size_gives_is_explained():
    kernel = compiled(function([buffer("A", 8 * Var("m"))]))
    with pytest.raises(ArgumentError, match=r"No whole 'm' makes 8 \* m equal 20"):
        kernel(floats(20))


@pytest.mark.parametrize("extent", [lambda n: (n + 3) // 4, lambda n: n * n, lambda n: n - n])
def test_a_size_that_the_shapes_do_not_settle_is_refused_at_once(extent):
    with pytest.raises(ArgumentError, match=r"cannot solve 'rows'.*\n.* in 'A'"):
        Signature(function([buffer("A", extent(Var("rows")))]))


def echo(dtype):
    x, out = Var("x", dtype), buffer("Out", dtype=dtype)
    return compiled(function([x, out], store(out, 0, x)))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_an_integer_scalar_is_checked_against_its_range(dtype):
    kernel, out = echo(dtype), np.zeros((), dtype)
    least, greatest = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for value in (least, greatest):
        for spelled in (value, out.dtype.type(value), np.array(value, dtype)):
            out[()] = not value
            kernel(spelled, out)
            assert out.item() == value
    for value in (least - 1, greatest + 1, 10**5000):
        with pytest.raises(ArgumentError, match=f"'x'.* from {least} to {greatest}"):
            kernel(value, out)
    for value in (1.0, "1", None, np.ones(1, dtype)):
        with pytest.raises(ArgumentError, match=f"'x'.* a scalar {dtype}"):
            kernel(value, out)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_a_float_scalar_is_rounded_to_its_type(dtype):
    kernel, out = echo(dtype), np.zeros((), dtype)
    for value in (0.1, -0.0, 3, dtype(2.5), math.inf, math.nan):
        kernel(value, out)
        assert out.tobytes() == dtype(value).tobytes()
    for value in (10**400, -(10**400), *[1e39] * (dtype != np.float64)):
        with pytest.raises(ArgumentError, match=r"'x'.* must fit in"):
            kernel(value, out)


def test_a_size_passed_as_a_scalar_is_not_negative():
    with pytest.raises(ArgumentError, match=r"'n'.* from 0 to"):
        compiled(function([SizeVar("n")]))(-1)


def test_a_numpy_scalar_is_an_input_of_rank_zero_but_no_output():
    a, b = buffer("A"), buffer("B")
    kernel, out = compiled(function([a, b], store(b, 0, load(a, 0)))), floats()
    kernel(np.float32(3), out)
    assert out == 3
    with pytest.raises(ArgumentError, match=r"'B'.* must be an array"):
        kernel(out, np.float32(3))


@pytest.mark.parametrize("dtype", [np.bool_, np.int64, np.float16, ml_dtypes.bfloat16])
def test_arrays_of_other_types_run_no_python(dtype, python_checks):
    a, b = np.array([0, 1, 0], dtype), np.array([0, 1, 1], dtype)
    out = np.ones(3, dtype)
    compiled(vector_add(dtype))(a, b, out)
    assert_array_equal(out, a + b)
    assert not python_checks


def test_vector_lanes_are_a_last_axis():
    kernel, out = compiled(vector_add("float32x4")), nd.empty(3, "float32x4")
    kernel(floats(3, 4), floats(4, 3).T, out)
    assert_array_equal(out.numpy(), floats(3, 4) + floats(4, 3).T)
    with pytest.raises(ArgumentError, match=r"'B'.* \(3, 4\), but got \(3, 2\)"):
        kernel(floats(3, 4), floats(3, 2), out)


def test_a_kernel_may_have_many_arguments():
    n = Var("n")
    inputs, out = [buffer("X", n) for _ in range(100)], buffer("Out", n)
    body = loop(n, lambda i: [store(out, i, sum(load(x, i) for x in inputs))])
    result = floats(3)
    compiled(function([*inputs, out], body))(*floats(100, 3), result)
    assert_array_equal(result, floats(100, 3).sum(axis=0))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_pytorch_tensors_are_read_and_written_in_place(dtype):
    torch = pytest.importorskip("torch")
    a = torch.arange(5, dtype=getattr(torch, dtype), requires_grad=True)
    out = torch.zeros(5, 2, dtype=a.dtype)
    compiled(vector_add(dtype))(a, a * 2, out[:, 1])
    assert out.tolist() == [[0, 3 * i] for i in range(5)]


@pytest.fixture
def torch(add):
    """PyTorch, after the first call with a tensor has prepared the native entry for them."""
    torch = pytest.importorskip("torch")
    add(torch.ones(1), floats(1), floats(1))
    return torch


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "float16", "bfloat16", "float64"])
def test_contiguous_tensors_run_no_python(torch, dtype, python_checks):
    if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
        pytest.skip("this PyTorch has no C exchange interface")
    memory = torch.arange(24).to(getattr(torch, dtype)).reshape(6, 4)
    a, b, out = torch.nn.Parameter(memory[:2], requires_grad=False), memory[2:4], memory[4:]
    compiled(vector_add(f"{dtype}x4"))(a, b, out)
    assert torch.equal(out, a + b)
    assert not python_checks


def test_transposed_and_unaligned_tensors_are_copied(torch):
    a, out = torch.arange(16.0).reshape(4, 4), torch.zeros(4, 4)
    moved = torch.frombuffer(bytearray(65), dtype=torch.float32, offset=1).reshape(4, 4)
    kernel = compiled(vector_add("float32x4"))
    kernel(a, a.T, out)
    assert torch.equal(out, a + a.T)
    kernel(a, a, moved)
    assert moved.tolist() == (2 * a).tolist()


def test_a_wrong_tensor_is_refused(torch, add):
    out, freed = torch.zeros(1), torch.ones(1)
    freed.untyped_storage().resize_(0)
    for tensor, message in [
        (torch.ones(1, dtype=torch.int32), "dtype float32, but got int32"),
        (torch.ones(1, 1), "rank 1"),
        (torch.ones(2), "shape"),
        (freed, "no storage"),
        (torch.ones(1).to_sparse(), "cannot reach the memory"),
        (torch.ones(1, device="meta"), "cannot reach the memory"),
        (torch.ones(1, dtype=torch.complex64).conj().imag, "negation is pending"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            add(floats(1), tensor, out)
    assert out.item() == 0


@pytest.mark.parametrize(
    "use",
    [
        lambda add, x: add(x, floats(2), floats(2)),
        lambda add, x: add(floats(2), floats(2), x),
        lambda add, x: tl.jit(topi.sum)(x),
        lambda add, x: nd.array(x),
        lambda add, x: nd.array([[x], [x]]),
        lambda add, x: nd.from_dlpack(x),
        lambda add, x: nd.empty((2,)).copyfrom(x),
        lambda add, x: relax.const(x),
    ],
)
def test_a_masked_array_does_not_lose_its_mask(add, use):
    with pytest.raises(ArgumentError, match=r"masked array.*\n.*filled"):
        use(add, np.ma.array(floats(2), mask=[0, 1]))


def test_no_copy_goes_into_elements_that_share_memory():
    repeated = np.lib.stride_tricks.as_strided(floats(1), (2,), (0,))
    with pytest.raises(ArgumentError, match="share memory"):
        nd.from_dlpack(repeated).copyfrom(floats(2))
