"""Faults in a script are named at their line and column. Unsafe functions do not build."""

import textwrap

import numpy as np
import pytest

import tenloom as tl
from tenloom.ir import assert_structural_equal
from tenloom.lowering.lifting import lifted
from tenloom.script import from_source
from tenloom.script import tir as T

HEAD = """@T.prim_func
def main(A: T.Buffer((64,)), B: T.Buffer((64,)), M: T.Buffer((8, 8)), L: T.Buffer(64, "int32")):
"""


def script(body):
    return HEAD + textwrap.indent(body.replace("; ", "\n"), "    ")


def arrays():
    return [*np.ones((2, 64), "float32"), np.ones((8, 8), "float32"), np.zeros(64, "int32")]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("A[0] = 1 +§* 2", "syntax"),
        ("é = 1; A[é] = é + §Nowhere[0]", "'Nowhere' is not defined"),
        ("A[0] = §A[1.5]", "must be an integer"),
        ("A[0] = §M[1]", "has 2 axes"),
        ("§L[0] = A[0]", "must be int32"),
        ("A[0] = 2 * (§L[0] / L[1])", "ambiguous"),
        ("A[0] = §A + 1", "whole buffer"),
        ("A[0] = §T.sqr(A[0])", "Did you mean 'sqrt'"),
        ("A[0] = §T.exp(1, 2)", "argument"),
        ("C = §T.alloc_buffer(4, 'float33')", "unknown dtype"),
        ("x = A[0]; for i in range(4):;   §x = x + A[i]", "cannot be changed"),
        ("for i in range(4):;   x = A[i]; B[0] = §x", "not defined"),
        ("for §i, j in T.grid(2, 2, 2): pass", "3 names"),
        ("for i in §[1, 2]: pass", "cannot run over"),
        ("for i in §T.thread_binding(4, 'thread.x'): pass", "unknown thread"),
        ("§for i in T.thread_binding(L[0], 'blockIdx.x'): pass", "before the kernel"),
        (
            "for i in T.thread_binding(8, 'threadIdx.x'):"
            ";   §for j in T.thread_binding(8, 'threadIdx.x'): M[i, j] = 0",
            "always equal",
        ),
        ("§T.where(L[0] < 1)", "inside a T.block"),
        ("with T.block('b'):;   with §T.init(): pass", "reduces over"),
        ("n = T.int32(); §for i in range(n): A[0] = 1", "'n' is used out of scope"),
        ("for i in range(4):;   §C = T.alloc_buffer(i)", "neither a size"),
        ("§return A", "cannot have this statement"),
        ("A[0] = §__import__('os').getpid()", "not defined"),
        ("A[0] = §T.exp.__globals__", "attribute"),
        ("A[0] = §T.as_dtype", "not part of the text form"),
        ("A[0] = §'{0.buffer}'.format(A)", "attribute"),
        ("A[0] = (§lambda: 1)()", "kind of expression"),
        ("A[0] = §9 ** 9 ** 9", "bits"),
        ("x = §[0] * 10**12", "items"),
    ],
)
@pytest.mark.parametrize("indent", ["", "  "])
def test_a_fault_is_named_at_its_line_and_column(body, words, indent):
    text = textwrap.indent(script(body), indent)
    before = text[: text.index("§")].split("\n")
    with pytest.raises(tl.TenloomError, match=words) as raised:
        from_source(text.replace("§", ""))
    assert f"<script>:{len(before)}:{len(before[-1]) + 1})" in str(raised.value)


def test_a_decorated_function_is_blamed_in_its_own_file():
    with pytest.raises(tl.TenloomError, match=r"test_refusals.py:\d+:20\)") as raised:

        @T.prim_func
        def main(A: T.Buffer((4,), "float32")):
            A[0] = A[0, 1]

    assert "A[0] = A[0, 1]\n           ^^^^^^^" in str(raised.value)


@pytest.mark.parametrize("line", ["import os", "open('x', 'w')", "x = open('x', 'w')", "del T"])
def test_nothing_outside_a_function_is_executed(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tl.TenloomError, match="<script>:1:"):
        from_source(f"{line}\n{script('pass')}")
    assert not list(tmp_path.iterdir())


def test_line_endings_marks_and_imports_make_no_difference():
    text = script("for i in range(64):;   B[i] = A[i] * N")
    imported = "import tvm\nfrom tvm.script import tir as X\nN = 2\n" + text.replace("T.", "X.")
    for variant in "\ufeff" + text.replace("\n", "\r\n"), text.encode("utf-8-sig"), imported:
        assert_structural_equal(from_source(variant, {"N": 2}), from_source(text, {"N": 2}))


@pytest.mark.parametrize("text", ["", "\0", b"\xff", "(" * 999, "x = " + "-" * 99999 + "1", 3])
def test_what_is_no_script_is_refused(text):
    with pytest.raises(tl.TenloomError):
        from_source(text)


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(64):;   B[i] = A[i + 1]",
        "for i in range(9):;   M[0, i] = 0",
        "B[-1] = 0",
        "B[60:68] = A[0:8]",
        "with T.kernel():;   t = T.launch_thread('threadIdx.x', 65);   B[t] = 0",
    ],
)
def test_a_certain_overrun_is_refused_at_build(body):
    with pytest.raises(tl.BoundsError, match=r"(?s)out of range.*<script>:\d+"):
        tl.build(from_source(script(body)), target="interp")


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(64):;   B[i] = A[L[i]]",
        "for i in range(L[5] + 1):;   B[i] = 0",
        "j = L[5]; if j >= 0:;   B[j] = 0",
        "B[0:8] = A[L[0:8]]",
        "B.vstore([T.Ramp(60, 1, 8)], A[0:8], predicate=T.Ramp(60, 1, 8) <= L[5])",
        "while A[L[5]] < 0: pass",
    ],
)
def test_an_index_from_memory_is_checked(body):
    kernel, args = tl.build(from_source(script(body))), arrays()
    args[3][5] = 63
    kernel(*args)
    args[3][5] = 64
    with pytest.raises(tl.BoundsError, match="index 64"):
        kernel(*args)


@pytest.mark.parametrize(
    "over", ["T.parallel(8)", "T.vectorized(8)", "T.thread_binding(8, 'blockIdx.x')"]
)
@pytest.mark.parametrize(
    ("body", "races"),
    [
        ("B[0] += A[i]", True),
        ("B[i // 2] = A[i]", True),
        ("B[i + 1] = B[i]", True),
        ("B[L[i]] += 1", True),
        ("B[0] = 0;   B[i] += 1", True),
        ("for k in range(9):;     B[i * 7 + k] = A[i]", True),
        (
            "with T.block():;     k = T.axis.R(8, i);     with T.init(): B[0] = 0;     B[0] += 1",
            True,
        ),
        ("B[i] = T.if_then_else(i > 0, B[i - 1], 0)", True),
        ("B[i] = T.if_then_else(i == 7, B[i + 1], 0)", False),
        ("B[i] += B[i + 8]", False),
        ("B[L[i] + i] = A[i]", False),
        ("M[i, L[i]] += 1", False),
        ("if i == 3: B[0] += 1", False),
        ("for k in range(8):;     B[k * 8 + i] += A[k]", False),
        ("S = T.alloc_buffer(1, scope='local');   S[0] = A[i];   B[i] = S[0]", False),
    ],
)
def test_iterations_that_race_are_refused(over, body, races):
    function = from_source(script(f"for i in {over}:;   {body}"))
    if races:
        with pytest.raises(tl.ScheduleError, match=r"'i' .* race \(<script>:3:5\)"):
            tl.build(function, target="interp")
    else:
        tl.build(function, target="interp")(*arrays())


@pytest.mark.parametrize("body", ["S[i % 50000] += 1", "S[i + 40000] = S[i]"])
def test_iterations_that_are_far_apart_race_too(body):
    text = script(f"S = T.alloc_buffer(200000); S[0] = 0; for i in T.parallel(100000): {body}")
    with pytest.raises(tl.ScheduleError, match="race"):
        tl.build(from_source(text))


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(63):;   B[i] = A[i]",
        "for i in range(64):;   B[i] = B[i] + A[i]",
        "for i in range(64):;   B[63 - i] = A[i]",
        "for i in T.parallel(64):;   B[i] = A[i]",
        "for i, k in T.grid(64, 2):;   B[i] = A[k]",
        "for i in range(64):;   B[i] = A[i]; for i in range(64):;   B[i] = 1",
        "for i in range(64):;   B[i] = A[i]; for i in range(64):;   A[i] = 1",
        "for i in range(64):;   B[i] = A[i];   A[i] = 1",
        "for i in range(8):;   M[i, i] = 1",
        "for i, k in T.grid(64, 8):;   with T.block():;     x, y = T.axis.remap('SR', [i, k])"
        ";     with T.init(): B[x] = 0;     B[x] = B[x] * 0.5 + A[y]",
    ],
)
def test_what_no_definition_says_is_not_lifted(body):
    assert lifted(from_source(script(body))) is None
