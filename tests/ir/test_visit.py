from helpers.programs import buffer, index, indices, load, loop, store

from tenloom.ir import expr as e
from tenloom.ir import ops, visit
from tenloom.ir.expr import Var
from tenloom.ir.foreign import Access, Address
from tenloom.ir.numerics.fold import fold
from tenloom.ir.stmt import Evaluate, If, Store
from tenloom.ir.text.printer import format_block

i, j = Var("i"), Var("j")
A, B, C = (buffer(name, 8, "int32") for name in "ABC")


def test_walk_gives_each_node_once_after_its_operands():
    root = (i + j) * (j + (i + j))
    assert list(map(repr, visit.walk(root, i))) == ["i", "j", "i + j", "j + (i + j)", repr(root)]
    assert list(map(repr, visit.walk(root, enter=lambda x: x is not i + j))) == [
        "j",
        "j + (i + j)",
        repr(root),
    ]


def test_a_deep_shared_expression_is_substituted_and_rewritten():
    node, expected = i, 3
    for _ in range(4_000):
        node, expected = (node * node + 1) % 1009, (expected * expected + 1) % 1009
    assert visit.rewrite(visit.substitute(node, {i: index(3)}), fold).value == expected


def test_substitution_is_simultaneous():
    assert visit.substitute(i - j * 2, {i: j, j: i}) is j - i * 2


def test_an_index_that_replaces_a_narrow_variable_does_not_wrap():
    n = Var("n", "int32")
    assert visit.substitute(index(n) + 1, {n: i}) is i + 1
    assert visit.substitute(n + 1, {n: i}) is ops.astype(i, "int32") + 1


def test_descend_is_not_limited_by_pythons_stack():
    def count(depth):
        return 0 if depth == 0 else 1 + (yield count(depth - 1))

    assert visit.descend(count(10_000)) == 10_000


def test_statements_are_visited_and_replaced_at_every_level():
    block = (loop(i, j, If(j < 1, (store(A, j, 1),), (store(B, i, load(A, j)),))),)
    assert [type(x).__name__ for x in visit.statements(block)] == ["For", "If", "Store", "Store"]
    without_a = visit.rewrite_statements(
        block, lambda x: [] if isinstance(x, Store) and x.buffer is A else [x]
    )
    assert format_block(visit.substitute_block(without_a, {j: e.ONE})).split("\n") == [
        "for i in range(1):",
        "    if T.index(1) < 1:",
        "        pass",
        "    else:",
        "        B[i] = A[1]",
    ]


def test_an_address_counts_as_written_only_with_write_access():
    read, write = (
        Address(x, indices(0), y, None) for x, y in [(B, Access.READ), (C, Access.WRITE)]
    )
    block = (loop(i, 8, store(A, i, 0), Evaluate(read), Evaluate(write)),)
    assert visit.written_buffers(block) == {A, C}
    assert visit.loaded_buffers(load(A, load(C, i)), read) == {A, B, C}
