import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import small_device

import tenloom as tl
from tenloom import te


def unrolled():
    X = te.placeholder((2,), name="X")
    Y = te.compute(X.shape, lambda i: X[i], name="Y")
    s = te.create_schedule(Y.op)
    s[Y].unroll(Y.op.axis[0])
    return s, [X, Y]


def test_each_step_shows_what_its_pass_changed():
    steps = tl.explain_lowering(*unrolled())
    [step] = [step for step in steps if step.diff]
    assert step.name == "unroll"
    assert step.diff.split("\n")[2:] == [
        "-    for i in T.unroll(2):",
        "-        Y[i] = X[i]",
        "+    Y[0] = X[0]",
        "+    Y[1] = X[1]",
    ]
    assert step.diff in str(steps) and "(no change: gather imports, " in str(steps)
    assert tl.ir.structural_equal(steps[-1].module, tl.lower(*unrolled()))


def test_the_page_escapes_the_program():
    steps = tl.explain_lowering(*unrolled(), name="<b>&")
    page = ElementTree.fromstring(steps._repr_html_().replace("<details open", "<details"))
    assert '"<b>&"' in "".join(page.itertext())


def halved():
    return tl.script.from_source("""
@T.prim_func
def main(A: T.Buffer((4,), "float32"), B: T.Buffer((), "float32")):
    for k in range(4):
        with T.block("B"):
            vk = T.axis.reduce(4, k)
            with T.init():
                B[()] = 0.0
            B[()] += A[vk] / 2
""")


@pytest.mark.parametrize("make", [unrolled, lambda: [halved()]])
def test_the_docs_describe_every_step_in_order(make):
    page = (Path(__file__).parents[2] / "docs" / "lowering.md").read_text()
    rows = re.findall(r"^\| `([a-z ]+)` \|", page, re.MULTILINE)
    names = [step.name for step in tl.explain_lowering(*make()) if step.name != "given"]
    assert [row for row in rows if row in names] == names


def test_the_program_after_any_step_builds_to_the_same_result():
    for step in tl.explain_lowering(halved()):
        total = np.empty((), "float32")
        tl.build(step.module, target="interp")(np.arange(4, dtype="float32"), total)
        assert total == 3


def test_what_a_schedule_asks_of_finished_loops_is_a_step_of_its_own():
    X = te.placeholder((4, 6), name="X")
    Y = te.compute(X.shape, lambda i, j: X[i, j], name="Y")
    s = te.create_schedule(Y.op)
    s[Y].pragma(Y.op.axis[1], "auto_unroll_max_step", 8)
    s[X].transform_layout(lambda i, j: [j, i])
    changes = {step.name: step.diff for step in tl.explain_lowering(s, [X, Y])}
    assert "+        for j in T.unroll(6):" in changes["auto unroll"]
    assert "X[j, i]" in changes["transform layouts"]


def test_a_program_for_a_device_shows_its_calls_and_not_its_imported_source():
    device = small_device.register("c")
    steps = tl.explain_lowering(*small_device.thirty_cubed("c"), target=device)
    text = str(steps)
    assert "npu_mma(&C_local_UB[0], 16, &A_local_UB[0], 16, &B_local_UB[0], 16)" in text
    assert "memcpy" not in text and "T.bool(True)" not in text and len(text) < 8000
    assert "memcpy" in steps[-1].module.script()
