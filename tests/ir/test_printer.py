import ast
import random
import textwrap
from dataclasses import dataclass

import pytest

from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import FLOAT32, INDEX, INT32
from tenloom.ir.expr import ONE, ZERO, IntImm, Load, Var
from tenloom.ir.foreign import Access, Address, ForeignCall, Language
from tenloom.ir.function import Function, IRModule
from tenloom.ir.stmt import (
    Allocate,
    Check,
    Evaluate,
    For,
    Free,
    If,
    Let,
    LoopKind,
    Prefetch,
    Store,
    While,
)
from tenloom.ir.text.printer import format_block, format_expr, format_function

i, j, k = Var("i"), Var("j"), Var("k")
n, m = Var("n", "int32"), e.SizeVar("m", "int32")
N, M = n.astype(INDEX), m.astype(INDEX)
x = Var("x", "float32")
FOUR = IntImm(INDEX, 4)
A = Buffer("A", FLOAT32, (FOUR, N))
L = Buffer("L", INT32, (FOUR,))


def expect(text, expected):
    assert text == textwrap.dedent(expected).strip("\n")
    ast.parse(text)


@pytest.mark.parametrize(
    ("expr", "text"),
    [
        (i * 8 + j, "i * 8 + j"),
        ((i + j) * 8, "(i + j) * 8"),
        (i - (j - k), "i - (j - k)"),
        (i // 4 % 2, "i // 4 % 2"),
        (ops.equal(i < j, j < k), "(i < j) == (j < k)"),
        (ops.all_of(ops.any_of(i < 1, j < 1), ~(k < 1)), "(i < 1 or j < 1) and not k < 1"),
        (ops.minimum(N - i, 8), "T.min(n - i, 8)"),
        (ops.truncdiv(i, -2), "T.truncdiv(i, -2)"),
        (x / 0.1, "x / T.float32(0.1)"),
        (ops.const(float("-inf"), "bfloat16"), 'T.bfloat16("-inf")'),
        (ops.const(-0.0, "float16"), "T.float16(-0.0)"),
        (ops.const(2**63, "uint64"), "T.uint64(9223372036854775808)"),
        (n + 1, "n + 1"),
        (e.InRange(i, N, i + j, "axis 0") * 2, "(i + j) * 2"),
        ((n + 1).astype(INDEX), 'T.Cast("index", n + 1)'),
        (x.astype(INDEX), 'T.Cast("index", x)'),
        (Load(A, (i, Load(L, (i,)).astype(INDEX))), "A[i, L[i]]"),
        (Load(A, (e.Ramp(i, ONE, 8),)), "A[i:i + 8]"),
        (Load(A, (e.Ramp(i + 8, ONE, 8),)), "A[i + 8:i + 16]"),
        (Load(A, (e.Ramp(i << 1, ONE, 8),)), "A[i << 1:(i << 1) + 8]"),
        (Load(A, (e.Ramp(FOUR, ONE, 8),)), "A[4:12]"),
        (Load(A, (e.Ramp(i, N, 8),)), "A[T.Ramp(i, n, 8)]"),
        (
            Address(L, (i,), Access.READ | Access.WRITE, (FOUR, ONE)),
            'T.address_of(L[i], "rw", shape=(4,), strides=(1,))',
        ),
        (Load(Buffer("S", FLOAT32, ()), ()), "S[()]"),
        (ops.select(i < N, x, 0), "T.if_then_else(i < n, x, T.float32(0.0))"),
        (e.Call(INT32, "reinterpret", (ops.call("exp", x),)), 'T.reinterpret("int32", T.exp(x))'),
        (e.Read(Buffer("B.shared", FLOAT32, ()), (Var("i.outer"),)), "B.shared[i.outer]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_expressions_read_as_written(expr, text):
    assert format_expr(expr) == text


def test_python_reads_back_the_same_tree():
    rng = random.Random(0)
    nodes = {ast.Add: e.Add, ast.Sub: e.Sub, ast.Mult: e.Mul, ast.FloorDiv: e.FloorDiv}
    nodes |= {ast.Mod: e.FloorMod, ast.BitAnd: e.BitAnd, ast.BitOr: e.BitOr, ast.BitXor: e.BitXor}
    nodes |= {ast.LShift: e.ShiftLeft, ast.RShift: e.ShiftRight}

    def grow(depth):
        if depth == 0:
            return rng.choice([i, j, FOUR, IntImm(INDEX, -3)])
        return rng.choice(list(nodes.values()))(grow(depth - 1), grow(rng.randrange(depth)))

    def read(tree):
        if isinstance(tree, ast.BinOp):
            return nodes[type(tree.op)](read(tree.left), read(tree.right))
        if isinstance(tree, ast.Name):
            return {"i": i, "j": j}[tree.id]
        return IntImm(INDEX, ast.literal_eval(tree))

    for expr in (grow(4) for _ in range(300)):
        assert read(ast.parse(format_expr(expr), mode="eval").body) is expr


def test_a_script_tells_index_arithmetic_from_data_arithmetic():
    stores = [Store(L, (N * M,), (n * m + 1)), Store(L, (ZERO,), (N * M).astype(INT32))]
    expect(
        format_block((*stores, If(N < M, ()), If(n < m, ()), If(i > N * M, ()))),
        """
        L[n * m] = n * m + T.int32(1)
        L[0] = T.Cast("int32", T.index(n * m))
        if T.index(n) < m:
            pass
        if n < m:
            pass
        if n * m < i:
            pass
        """,
    )


def test_a_module_prints_every_kind_of_statement():
    tile = Buffer("A.local", FLOAT32, (FOUR, FOUR), "local", (IntImm(INDEX, 5), ONE))
    mask = k < N
    body = (
        Allocate(tile),
        For(i, ZERO, FOUR, (For(j, ZERO, N, (Store(A, (i, j), x),)),)),
        For(i, ZERO, FOUR, (For(j, ZERO, i, (Prefetch(A, (i, j)),)),)),
        For(
            i,
            ONE,
            M,
            (
                Let(k, i * 4),
                Check(k < N, ('"k" is ', k)),
                If(k < 2, (Store(A, (k,), Load(A, (k,), mask), mask),), (Free(tile),)),
            ),
            LoopKind.PARALLEL,
        ),
        While(x < 1, (Evaluate(ForeignCall(INT32, Language.PYTHON, "my.f", (x,))),)),
    )
    expect(
        IRModule({"main": Function("main", (A, x, m), body, ("declare void @f()\n",))}).script(),
        r"""
        @I.ir_module
        class Module:
            @T.prim_func
            def main(var_A: T.handle, x: T.float32, m: T.int32(is_size_var=True)):
                T.func_attr({"flat_indices": True})
                n = T.int32()
                A = T.match_buffer(var_A, (4, n), "float32")
                T.import_llvm("declare void @f()\n")
                A_local = T.alloc_buffer((4, 4), "float32", strides=(5, 1), scope="local")
                for i, j in T.grid(4, n):
                    A[i, j] = x
                for i in range(4):
                    for j in range(i):
                        T.prefetch(A[i, j])
                for i in T.parallel(1, m):
                    k: T.index = i * 4
                    T.check(k < n, "\"k\" is ", k)
                    if k < 2:
                        A.vstore([k], A.vload([k], predicate=k < n), predicate=k < n)
                    else:
                        T.free(A_local)
                while x < T.float32(1.0):
                    T.evaluate(T.call_packed("int32", "my.f", x))
        """,
    )


def test_awkward_names_become_distinct_identifiers():
    names = ["i.outer", "i_outer", "i_outer_1", "for", "T", "a b", 'q"', "é", "e\u0301", "2x", ""]
    params = tuple(Var(name) for name in names * 2)
    tree = ast.parse(format_function(Function("my kernel", params, ()))).body[0]
    printed = [arg.arg for arg in tree.args.args]
    assert tree.name == "my_kernel"
    assert len(set(printed)) == len(params)
    assert printed[0] == "i_outer"
    assert "T" not in printed


def test_a_name_is_reused_only_once_its_scope_has_ended():
    outer, inner, sibling = Var("i"), Var("i"), Var("i")
    nest = For(inner, ZERO, outer, (Store(A, (outer, inner), x),), LoopKind.VECTORIZED)
    expect(
        format_block(
            (For(outer, ZERO, FOUR, (nest,)), For(sibling, ZERO, FOUR, (), LoopKind.UNROLLED))
        ),
        """
        for i in range(4):
            for i_1 in T.vectorized(i):
                A[i, i_1] = x
        for i in T.unroll(4):
            pass
        """,
    )


def test_an_unknown_node_prints_itself():
    @dataclass(frozen=True, eq=False, repr=False, slots=True)
    class Total(e.Expr):
        source: e.Expr

        def __post_init__(self):
            self._derive(self.source.dtype, self.source)

        def __repr__(self):
            return f"total({self.source})"

    assert format_expr(Total(i + 1) * 2) == "total(i + 1) * 2"


class Script:
    meta_var = staticmethod(lambda value: value)
    index = int


@pytest.mark.parametrize(
    ("step", "depth"), [(lambda v: 3 - v * 2, 5_000), (lambda v: (v + v * v) % 1009, 200)]
)
def test_deep_and_shared_expressions_stay_valid_and_small(step, depth):
    expr, expected = i, 5
    for _ in range(depth):
        expr, expected = step(expr), step(expected)
    scope = {"T": Script, "i": 5}
    exec(format_block((Let(j, expr),)), scope)
    assert scope["j"] == expected
    assert len(format_expr(expr)) < 400 * depth
