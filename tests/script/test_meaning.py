"""Hand-written functions keep their meaning through lowering."""

import textwrap

import numpy as np
import pytest
from helpers.arrays import whole
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom.ir import assert_structural_equal
from tenloom.lowering.lifting import lifted
from tenloom.script import from_source
from tenloom.script import tir as T

HEAD = """@T.prim_func
def main(M: T.Buffer((8, 8)), B: T.Buffer(8), L: T.Buffer(8, "int32")):
"""
M, L = whole((8, 8)), np.array([3, 0, 7, 1, 6, 2, 5, 4], "int32")


def script(body, head=HEAD):
    return head + textwrap.indent(body.replace("; ", "\n"), "    ")


def read(body):
    return from_source(script(body))


def result(function, target="interp"):
    """What `B`, which starts as ones, becomes."""
    function = read(function) if isinstance(function, str) else function
    assert_structural_equal(from_source(function.script()), function)
    b = np.ones(8, "float32")
    tl.build(function, target=target)(M.copy(), b, L.copy())
    return b


def summing(term, depth):
    lines = "with T.block():", f" v, r = T.axis.S(8, i), T.axis.R(8, {term})"
    lines += " with T.init(): B[v] = 5", " B[v] += M[v, r]"
    return "".join(f"; {' ' * depth}{line}" for line in lines)


@pytest.mark.parametrize(
    "body",
    [
        "for i, o in T.grid(8, 2):;  with T.block():;   vo = T.axis.R(2, o);   for k in range(4):"
        + summing("vo * 4 + k", 3),
        "for i, o in T.grid(8, 2):;  x: T.int32 = o * 4;  for k in range(4):" + summing("x + k", 2),
        "for i, o in T.grid(8, 2):;  for k in range(o * 4, o * 4 + 4):" + summing("k", 2),
        "for i, k in T.grid(8, 3):"
        + summing("k", 1)
        + "; for i, k in T.grid(8, 5):"
        + summing("k + 3", 1),
        "L[0] = 0; while L[0] < 8:;  for i, k in T.grid(8, 4):"
        + summing("L[0] + k", 2)
        + ";  L[0] += 4",
        "for i in range(8):;  for k in range(7, -1, -1):" + summing("k", 2),
        "for i in range(8):;  for k in range(i):"
        + summing("k", 2)
        + ";  for k in range(i, 8):"
        + summing("k", 2),
        "for i, k in T.grid(8, 8):"
        + summing("k", 1)
        + "; for i in range(8):;  for k in range(7, -1, -1):"
        + summing("k", 2),
        "for o in range(2):;  for i in T.thread_binding(8, 'blockIdx.x'):"
        ";   for t in T.thread_binding(4, 'threadIdx.x'):" + summing("o * 4 + t", 3),
    ],
)
def test_an_init_runs_once_however_its_reduction_is_cut_up(body):
    assert_array_equal(result(body), M.sum(1) + 5)


@pytest.mark.parametrize("cut", ["n // 3 * 3", "n - 1", "T.min(n, 3)"])
@pytest.mark.parametrize("n", [1, 2, 8])
def test_a_reduction_that_is_cut_at_a_size_starts_once(cut, n):
    nests = [
        f"; for i in range(8):;  for k in range({span}):" + summing("k", 2).replace("R(8", "R(n")
        for span in (cut, f"{cut}, n")
    ]
    text = script("".join(nests), HEAD.replace("(8, 8)", '(8, "n")'))
    tl.build(from_source(text), target="interp")(M[:, :n], b := np.ones(8, "float32"), L)
    assert_array_equal(b, M[:, :n].sum(1) + 5)


def test_a_reduction_that_steps_backward_has_its_start():
    body = (
        "for i in range(8):;  for k in range(7, -1, -2):;   with T.block():"
        ";    v, r = T.axis.remap('SR', [i, k]);    with T.init(): B[v] = 5;    B[v] += M[v, r]"
    )
    assert_array_equal(result(body), M[:, 1::2].sum(1) + 5)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("X = T.match_buffer(M[L[0], :], 8); L[0] = 1; B[0:8] = X[0:8]", M[L[0]]),
        ("x = (L[0], [L[2]]); L[0], L[2] = 0, 0; B[0:8] = M[x[0], x[1][0]]", M[L[0], L[2]]),
        ("for i in range(8): B[i] = (L[i] or 9) + (i and L[i - 1])", [3, 12, 7, 8, 7, 8, 7, 9]),
        ("for i in range(8): B[i] = bool(i) + int(T.float32(2**40)) // 2**39", [2] + [3] * 7),
        ("if True:;  t = T.launch_thread('threadIdx.x', 8);  B[t] += 2; B[t] *= 3", 9),
    ],
)
def test_statements_mean_what_they_do_in_python(body, expected):
    assert_array_equal(result(body), expected)


def test_a_name_that_has_ended_is_not_taken_for_pythons_own():
    with pytest.raises(tl.DefinitionError, match="'x' is not defined"):
        from_source(script("if L[0] > 0: x = 1; else: x = 2; B[0] = x"), {"x": 7})


def test_a_nest_that_carries_a_reduction_on_has_no_start_of_its_own():
    function = read("for i in range(8):;  for k in range(3, 8):" + summing("k", 2))
    assert lifted(function) is None
    assert_array_equal(result(function), M[:, 3:].sum(1) + 1)


def test_an_init_sees_what_earlier_elements_have_added():
    body = (
        "for k, i in T.grid(2, 7):;  with T.block():;   v, r = T.axis.remap('SR', [i, k])"
        ";   with T.init(): B[v + 1] = B[v];   B[v + 1] += M[v, r]"
    )
    assert_array_equal(result(body)[1:], 1 + M[:7, 0].cumsum() + M[:7, 1])


@pytest.mark.parametrize("pick", ["j = L[i]; |if True:", "pass; |for j in range(i, i + 1):"])
def test_scratch_that_an_outer_loop_carries_stays_shared(pick):
    body = "S = T.alloc_buffer(8); for t in range(2):;  for i in T.parallel(8):;   "
    body += pick.replace("|", "  ") + ";    if t == 0: S[j] = M[0, j];    else: B[j] = S[j]"
    assert_array_equal(result(body), M[0])


def test_an_iteration_that_data_picks_races_with_none():
    assert result("for i in T.parallel(8):;  if i == L[0]: B[0] += i")[0] == 1 + L[0]


def test_rows_that_the_caller_picks_are_taken_to_differ():
    @T.prim_func
    def flipped(A: T.Buffer((8, 8)), source: T.int32, row: T.int32):
        for i in T.parallel(8):
            A[row, i] = A[source, 7 - i]

    tl.build(flipped)(a := M.copy(), 2, 5)
    assert_array_equal(a[5], M[2, ::-1])


@pytest.mark.parametrize("target", ["interp", "llvm"])
@pytest.mark.parametrize(
    "body",
    [
        "V = T.Buffer((64,), data=M.data); for i in range(8): B[i] = V[16 + i]",
        "V = T.decl_buffer((2, 32), data=M.data); B[0:8] = V[0, 16:24]",
        "S = T.alloc_buffer((2, 4)); V = T.decl_buffer(8, data=S.data); V[0:8] = M[2, 0:8]"
        "; for i in range(8): B[i] = S[i // 4, i % 4]",
        "p = T.allocate([8], 'float32', 'global'); S = T.Buffer(8, data=p); S[0:8] = M[2, 0:8]"
        "; B[0:8] = S[0:8]",
        "for o in range(2):;  X = T.match_buffer(M[1:3, o * 4 : o * 4 + 4], (2, 4))"
        ";  Y = T.match_buffer(X[1, :], (4,));  Z = T.match_buffer(B[o * 4 : o * 4 + 4], 4)"
        ";  Z[0:3] = Y[0:3];  Z[3] = Y[3]",
        "for at in T.grid(*M.shape):;  with T.block():;   v = T.axis.remap('SS', at)"
        ";   if v[0] == 2: B[v[1]] = M[v]",
        "for i in range(7, -1, -1):;  with T.block():;   v = T.axis.remap('S', [i])"
        ";   with T.block():;    w = T.axis.remap('S', [v]);    B[w] = float(int(M[2, w]))",
        "for i in range(8):;  T.assume(L[i] >= 0)"
        ";  B[i] = T.Add(T.floor(M[2, i], dtype='float32'), T.FloatImm('float32', 0))",
    ],
)
def test_views_and_other_spellings_reach_the_right_elements(body, target):
    assert_array_equal(result(body, target), M[2])


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("V = T.Buffer(100, data=M.data); V[70] = 0", "out of range"),
        ("V = T.match_buffer(M[7:9, 0:8], (2, 8)); V[1, 0] = 0", "out of range"),
        ("V = T.Buffer(64, 'int64', data=M.data)", "must be float32"),
        ("V = T.match_buffer(M[0:2, 0:8], (8,))", "has the shape"),
        ("V = T.match_buffer(M[2, :], 8); W = T.Buffer(8, data=V.data)", "no data of its own"),
    ],
)
def test_a_view_cannot_leave_its_buffer(body, words):
    with pytest.raises(tl.TenloomError, match=words):
        result(body)


def test_strides_that_leave_no_gap_or_are_unknown_take_any_array():
    @T.prim_func
    def copied(a: T.handle("float32"), b: T.handle):
        n: T.int32 = T.int32()
        s = T.SizeVar("s", "int32")
        A = T.match_buffer(a, (n,), strides=(s,), buffer_type="auto")
        B = T.match_buffer(b, (n,), strides=[1])
        for i in range(n):
            B[i] = A[i]

    tl.build(copied)(M[:, 3], b := np.ones(8, "float32"))
    assert_array_equal(b, M[:, 3])


def scaler(factor):
    @T.macro
    def scale(Out, *at, shift=0):
        x = Out[at] * factor
        Out[at] = x + shift

    return scale


def test_a_macro_sees_its_own_names_unless_it_is_not_hygienic():
    scale, factor = scaler(3), 100

    @T.macro(hygienic=False)
    def add_x():
        B[i] += x  # noqa: F821

    @T.prim_func
    def main(M: T.Buffer((8, 8)), B: T.Buffer(8), L: T.Buffer(8, "int32")):
        for i in range(8):
            x = M[0, i] * factor  # noqa: F841
            scale(B, i, shift=2)
            add_x()

    assert_array_equal(result(main), 5 + 100 * M[0])


@pytest.mark.parametrize(
    ("body", "words"), [("X[0] = M", r"'M' is not defined.*:3:12"), ("f(X); f(X)", "deeply|macros")]
)
def test_a_fault_in_a_macro_is_named_there(body, words):
    is_own = "f(" not in body
    with pytest.raises(tl.TenloomError, match=words):
        from_source(f"@T.macro(hygienic={is_own})\ndef f(X):\n    {body}\n{HEAD}    f(B)")
