"""Branches, scalars and keyword calls, as people write them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import relax
from tenloom.script import from_source
from tenloom.script import ir as I
from tenloom.script import relax as R
from tenloom.script import tir as T

ROWS = [np.float32(x) for x in ([1, 2, 3], [-1, -2, 1], [4], [-4], [1, -2, 3, -4, 5], [])]


def built(module):
    module = module if isinstance(module, tl.IRModule) else tl.IRModule({"main": module})
    tl.ir.assert_structural_equal(from_source(module.script()), module)
    loaded = tl.ir.load_json(tl.ir.save_json(module))
    return relax.VirtualMachine(relax.build(loaded, "interp"), tl.cpu())["main"]


BODIES = [
    """
    if x.shape[0] == 1: y = x + 1.0
    elif n > 2 and not R.sum(x) > 0.0:
        t = x > 0.0
        y = x[t]
    else:
        t = x * 2.0
        y = t[1:]
    return y * 2.0
    """,
    """
    if n == 0 or n > 4: return x
    y = x
    if x[0] < 0.0:
        y += 1.0
        z = y
    y *= 3.0
    if R.sum(y) > 0.0:
        if n != 1: return y[::2]
        else: return -y
    return y[:1]
    """,
    """
    k = 2 if n > 2 else 1
    if (n == 0 or x[-1] > 1.0) and n > 1 and x[1] > 0.0: x = n * x
    return (x[x > 0.0] if R.sum(x) > 0.0 else -x)[:k]
    """,
]


@pytest.mark.parametrize("body", BODIES)
def test_a_function_with_branches_does_what_python_would(body):
    main = built(from_source(f"@R.function\ndef main(x: R.Tensor(('n',), 'float32')):{body}"))
    names = {"R": np}
    exec(f"def main(x, n):{body}", names)
    for x in ROWS:
        assert_array_equal(main(x).numpy(), names["main"](x.copy(), len(x)))


def test_a_branch_may_be_in_a_dataflow_block_and_call_what_the_module_has():
    @I.ir_module
    class Module:
        @R.function(private=True)
        def scaled(x: R.Tensor(("m",), "float32"), by: R.Prim("float32")):
            return x * by

        @R.function
        def main(x: R.Tensor(("n",), "float32"), flag: R.Prim("bool")):
            with R.dataflow():
                y = x + 1.0
                if flag:
                    y = Module.scaled(by=x.shape[0], x=R.emit_te(tl.topi.negative, y))
                else:
                    y = Module.scaled(y, by=2)
                R.output(y)
            return y

    main = built(Module)
    assert_array_equal(main(ROWS[0], True).numpy(), [-6, -9, -12])
    assert_array_equal(main(flag=False, x=ROWS[0]).numpy(), [4, 6, 8])
    with pytest.raises(tl.DefinitionError, match="After 1 by position, it takes by"):
        Module.get_global_var("scaled")(R.const(ROWS[0]), x=1.0)


def test_an_integer_parameter_may_give_a_size():
    @R.function
    def main(x: R.Tensor(("n",), "float32"), count: R.Prim(value="k"), own: R.Prim(value="n")):
        k = T.int64()
        return R.topk(x, k)[0] + R.astype(count, "float32")

    run = built(main)
    assert_array_equal(run(ROWS[0], 2, 3).numpy(), [5, 4])
    with pytest.raises(tl.ArgumentError, match="must be 3, but is 4"):
        run(ROWS[0], 2, 4)


def test_tvms_if_takes_values_or_blocks_and_brings_its_graphs_along():
    x = relax.Var("x", R.Tensor(("n",), "float32"))
    y = relax.Var("y", x.struct_info)
    side = relax.SeqExpr([relax.BindingBlock([relax.VarBinding(y, x * 2.0)])], y + y)
    inner = relax.If(x.shape[0] > 1, side, x)
    function = relax.Function([x], relax.If(R.sum(x) > 0.0, inner, -x))
    main = built(function)
    assert len(from_source(function.script())) == 5
    for row, wanted in zip(ROWS, [[4, 8, 12], [1, 2, -1], [4]], strict=False):
        assert_array_equal(main(row).numpy(), wanted)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("if n > 1: y = x\n    return y", "'y' is not defined"),
        ("k = 1\n    if n > 1: k = 2\n    return x[:k]", "'k' depends on a branch"),
        ("if x > 0.0: return x\n    return -x", "bool tensor with no axes"),
        ("if n > 1: return x\n    return x > 0.0", "one side of a branch gives"),
        ("if n > 1: return x", "must end by returning"),
    ],
)
def test_a_branch_that_has_no_meaning_is_refused(body, message):
    with pytest.raises(tl.TenloomError, match=message):
        from_source(f"@R.function\ndef main(x: R.Tensor(('n',), 'float32')):\n    {body}")
