import numpy as np
import pytest
from fuzz.cases import HEADER, Case
from fuzz.choices import Choices

import tenloom as tl
from tenloom import te, tir


def pasted(s, **variables):
    """What the text defines, given only these variables."""
    exec(str(s), variables)
    return variables


def product(m=13, n=11, depth=7):
    A, B = te.placeholder((m, depth), name="A"), te.placeholder((depth, n), name="B")
    k = te.reduce_axis((0, depth), name="k")
    return A, B, te.compute((m, n), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")


def test_a_schedule_reads_as_a_person_would_write_it():
    _, B, C = product()
    s = te.create_schedule(C.op)
    Total = s.cache_write(C, "local")
    Packed = s.cache_read(B, "global", [Total])
    rows, columns, _, lanes = s[C].tile(*C.op.axis, np.int64(4), 8)
    s[C].vectorize(lanes)
    tile = s[C].fuse(rows, columns)
    s[Total].compute_at(s[C], tile)
    s[Packed].compute_at(s[Total], s[Total].split(Total.op.reduce_axis[0], nparts=2)[0])
    assert s.script() == (
        "from tenloom import te\n\n"
        "s = te.create_schedule(C.op)\n"
        'C_local = s.cache_write(C, "local")\n'
        "A, B = C.op.input_tensors\n"
        'B_global = s.cache_read(B, "global", [C_local])\n'
        "i, j = s[C].op.axis\n"
        "i_outer, i_inner = s[C].split(i, factor=4)\n"
        "j_outer, j_inner = s[C].split(j, factor=8)\n"
        "s[C].reorder(i_outer, j_outer, i_inner, j_inner)\n"
        "s[C].vectorize(j_inner)\n"
        "fused = s[C].fuse(i_outer, j_outer)\n"
        "s[C_local].compute_at(s[C], fused)\n"
        "(k,) = s[C_local].op.reduce_axis\n"
        "k_outer, k_inner = s[C_local].split(k, nparts=2)\n"
        "s[B_global].compute_at(s[C_local], k_outer)"
    )


@pytest.mark.parametrize("is_gpu", [False, True])
@pytest.mark.slow
def test_the_text_of_a_random_schedule_makes_it_again(is_gpu):
    compared = 0
    for seed in range(100):
        case, names = Case(Choices(seed), is_gpu), {}
        if case.may_be_refused:
            continue
        exec(HEADER + case.text, names)
        s = names["s"]
        outputs = {op.output(0).name.replace(".", "_"): op.output(0) for op in s.outputs}
        again = pasted(s, **outputs)["s"]
        assert tl.ir.structural_equal(again, s), f"{case.text}\n\n{s}"
        assert str(again) == str(s)
        compared += 1
    assert compared > 50


@pytest.mark.parametrize("name", ["s", "for", "te", "a b", "", "1", '"\nraise SystemExit #', "ﬁ"])
def test_odd_and_repeated_names_stay_text(name):
    n = te.var(name)
    stages = [te.placeholder((n,), name=name)]
    for _ in range(3):
        stages.append(te.compute((n,), lambda s: stages[-1][s] + 1, name=name))
    s = te.create_schedule(stages[-1].op)
    s[stages[1]].split(stages[1].op.axis[0], factor=n // 2 + 1)
    s[stages[2]].compute_inline()
    s[stages[3]].set_scope(name)
    s[stages[3]].pragma(None, "import_c", f"/* {name} */\n")
    (note,) = [line for line in str(s).splitlines() if line.startswith("#")]
    assert tl.ir.structural_equal(pasted(s, **{note.split()[1]: stages[-1]})["s"], s)


def test_factors_use_the_definitions_own_variables_or_make_new_ones():
    n, twin, scale, own = te.var("n"), te.var("n"), te.var("scale", "int64"), te.size_var("own")
    A = te.placeholder((n + twin,), name="A")
    B = te.compute(A.shape, lambda i: A[i] * scale, name="B")
    s = te.create_schedule(B.op)
    axis = B.op.axis[0]
    root = te.sqrt(n * 0.5).astype("int32")
    for factor in te.max(twin, 1), scale, 1 + root, tir.Select(tir.Not(n == 0), own, 2), 4 << own:
        axis, _ = s[B].split(axis, factor=factor)
    names = pasted(s, B=B)
    assert names["scale"] is scale and names["own"] is not own
    again = tl.lower(names["s"], [A, B, n, scale, names["own"]])
    assert tl.ir.structural_equal(again, tl.lower(s, [A, B, n, scale, own]))


def test_a_store_predicate_names_its_threads_and_axes():
    *_, C = product()
    s = te.create_schedule(C.op)
    thread, idle = te.thread_axis((0, 4), "threadIdx.x", "lane"), te.thread_axis("threadIdx.y")
    outer, inner = s[C].split(C.op.reduce_axis[0], factor=4)
    s[C].set_store_predicate(te.all(thread.var == 0, idle.var < 1, outer + C.op.axis[0] >= 0))
    s[C].bind(inner, thread)
    assert tl.ir.structural_equal(pasted(s, C=C)["s"], s)


def test_a_shipped_intrinsic_is_made_by_the_text_even_after_saving():
    intrin = tl.intrinsics.float32_gemm("llvm")
    *_, C = product()
    s = te.create_schedule(C.op)
    s[C].tensorize(s[C].tile(*C.op.axis, *intrin.op.shape)[2], intrin)
    s, C = tl.ir.load_json(tl.ir.save_json([s, C]))
    assert 'tl.intrinsics.float32_gemm("llvm")' in str(s)
    assert tl.ir.structural_equal(pasted(s, C=C)["s"], s)


def test_an_intrinsic_of_the_users_own_is_asked_for():
    *_, Tile = product()
    intrin = te.decl_tensor_intrin(Tile.op, lambda ins, outs: tir.Evaluate(0), "my gemm")
    *_, C = product()
    s = te.create_schedule(C.op)
    s[C].tensorize(C.op.axis[0], intrin, tail="pad")
    assert '# my_gemm is your intrinsic "my gemm".' in str(s)
    assert tl.ir.structural_equal(pasted(s, C=C, my_gemm=intrin)["s"], s)
