import json

import pytest
from helpers.programs import buffer, index, indices, load, loop, ramp, store

from tenloom.errors import InternalError
from tenloom.ir import expr as e
from tenloom.ir import load_json, ops, save_json
from tenloom.ir.blocks import NamedBlock
from tenloom.ir.expr import TRUE, ZERO, Var
from tenloom.ir.foreign import Access, Address, Import, Language
from tenloom.ir.function import Function, Level
from tenloom.ir.stmt import Allocate, Check, Evaluate, For, Free, If, Let, Prefetch, Store, While
from tenloom.ir.verify import verify

i, n, x, count = Var("i"), Var("n"), Var("x", "float32"), Var("count", "int32")
A, S = buffer("A", (n, 4)), buffer("S", n * count)
LANES = ramp(0, 4)


def check(*body, level=Level.LOOPS):
    verify(Function("f", (A, x, count), body, level=level))


def test_a_name_may_be_bound_again_only_once_its_scope_has_ended():
    block = (Allocate(S), Let(i, n), store(S, i, load(A, (i, 0)) + ops.call("exp", x)))
    check(If(x < 0, block, block), loop(i, n), loop(i, n), Allocate(S), Free(S), *block)
    with pytest.raises(InternalError, match="'S' is bound again"):
        check(*block, If(x < 0, block))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ([loop(i, 4), store(A, i, x)], "'i' is used out of scope"),
        ([loop(i, i)], "'i' is used out of scope"),
        ([Let(i, i)], "'i' is used out of scope"),
        ([If(TRUE, (Let(i, n),), (Evaluate(i),))], "'i' is used out of scope"),
        ([While(TRUE, (Allocate(S),)), store(S, 0, x)], "'S' is used out of scope"),
        ([Allocate(S), Free(S), Evaluate(load(S, 0))], "'S' is used out of scope"),
        ([Evaluate(Address(S, indices(0), Access.READ, None))], "'S' is used out of scope"),
        ([Prefetch(S, indices(0))], "'S' is used out of scope"),
        ([Allocate(S), loop(i, 1, Free(S))], "not this block's to free"),
        ([Free(A)], "not this block's to free"),
        ([loop(i, 4, Let(i, n))], "'i' is bound again"),
        ([loop(n, 4)], "'n' is bound again"),
        ([Allocate(A)], "'A' is bound again"),
        ([Let(i, count)], "is int32, not index"),
        ([Store(A, indices(0), count)], "is int32, not float32"),
        ([Store(A, (count,), x)], "the index 'count' is int32"),
        ([Store(A, (LANES,), x)], "is float32, not float32x4"),
        ([store(A, LANES, x, TRUE)], "the mask 'True' is bool, not boolx4"),
        ([Evaluate(load(A, (LANES, 0)))], "is indexx4, not index"),
        ([store(A, (0, 0, 0), x)], "rank 2, but 3 indices"),
        ([Evaluate(load(A, ()))], "rank 2, but 0 indices"),
        ([Prefetch(A, (LANES,))], "one element"),
        ([For(i, ZERO, count, ())], "the stop 'count' is int32"),
        ([For(i, count, n, ())], "the start 'count' is int32"),
        ([loop(Var("k", "int32"), 4)], "the loop variable 'k' is int32"),
        ([If(ramp(0, 4) < 2, ())], "is boolx4, not bool"),
        ([While(count, ())], "is int32, not bool"),
        ([Check(count, ())], "is int32, not bool"),
        ([Check(TRUE, ("x is ", x))], "not a scalar integer"),
        ([Evaluate(e.InRange(count, n, x, "axis 0"))], "the index 'count' is int32"),
        ([Evaluate(e.Read(A, (n, n)))], "the level 'loops' allows no Read"),
        ([Evaluate(e.FloorDiv(x, x))], "needs integers"),
        ([Evaluate(ops.call("gamma", x))], "'gamma' is not a built-in"),
        ([Evaluate(ops.call("pow", x))], r"'pow' cannot make float32 of \(float32\)"),
        ([Evaluate(ops.call("exp", count))], "'exp' cannot make int32"),
        ([Evaluate(ops.call("clz", x))], "'clz' cannot make float32"),
        ([Evaluate(e.Call("int8", "reinterpret", (x,)))], "'reinterpret' cannot make int8"),
        ([Evaluate(Address(A, indices(0), Access.READ, (n,)))], "as many strides"),
        ([loop(i, 4, Allocate(buffer("S", i)))], "layout of 'S' mentions 'i'"),
        ([loop(i, 4, Allocate(buffer("S", 2, strides=(i,))))], "layout of 'S' mentions 'i'"),
        ([Allocate(buffer("S", index(load(A, 0))))], "layout of 'S' reads memory"),
        ([Allocate(buffer("S", (2, 2), strides=(1,)))], "one stride a dimension"),
    ],
)
def test_ill_formed_programs_are_refused(body, message):
    with pytest.raises(InternalError, match=message):
        check(*body)


@pytest.mark.parametrize(
    ("stmt", "name", "last"),
    [
        (NamedBlock("b", (), ()), "NamedBlock", Level.WRITTEN),
        (Import(Language.C, ""), "Import", Level.WRITTEN),
        (Evaluate(e.InRange(n, n, x, "axis 0")), "InRange", Level.LOOPS),
        (loop(i, 4, kind="vectorized"), "vectorized loop", Level.LOOPS),
        (loop(i, 4, kind="unroll"), "unroll loop", Level.LOOPS),
        (loop(i, 4, kind="parallel"), "", Level.LOWERED),
    ],
)
def test_a_node_is_allowed_up_to_its_last_level(stmt, name, last):
    levels = list(Level)
    for level in levels[: levels.index(last) + 1]:
        check(If(x < 0, (stmt,)), level=level)
    for level in levels[levels.index(last) + 1 :]:
        with pytest.raises(InternalError, match=f"the level '{level.value}' allows no {name}"):
            check(If(x < 0, (stmt,)), level=level)


def test_a_stored_function_that_overstates_its_level_is_lowered_anew():
    function = Function("f", (A,), (loop(i, 4, kind="vectorized"),), level=Level.LOOPS)
    document = json.loads(save_json(function))
    del document["checksum"], document["nodes"][document["root"]]["level"]
    assert load_json(json.dumps(document)).level is Level.WRITTEN


def test_a_parameter_appears_once():
    with pytest.raises(InternalError, match="'A' is bound again"):
        verify(Function("f", (A, A), ()))


def test_a_fault_shows_its_statement_alone():
    with pytest.raises(InternalError) as error:
        check(loop(i, 4, If(i < Var("lost"), (store(A, i, x),))))
    assert str(error.value) == "ill-formed IR in 'f': 'lost' is used out of scope\n  if i < lost:"


def test_a_fault_is_found_at_the_bottom_of_a_deep_expression():
    value = load(S, 0)
    for _ in range(10_000):
        value = value + x
    with pytest.raises(InternalError, match="'S' is used out of scope"):
        check(store(A, 0, value))
