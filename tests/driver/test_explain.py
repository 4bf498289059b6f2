from pathlib import Path
from xml.etree import ElementTree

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
    assert step.diff in str(steps) and "(no change: check ranges, " in str(steps)
    assert tl.ir.structural_equal(steps[-1].module, tl.lower(*unrolled()))


def test_the_page_escapes_the_program():
    steps = tl.explain_lowering(*unrolled(), name="<b>&")
    page = ElementTree.fromstring(steps._repr_html_().replace("<details open", "<details"))
    assert '"<b>&"' in "".join(page.itertext())


def test_the_docs_describe_every_step_in_order():
    page = (Path(__file__).parents[2] / "docs" / "lowering.md").read_text()
    headings = [line.removeprefix("### ").lower() for line in page.split("\n") if "### " in line]
    names = [step.name for step in tl.explain_lowering(*unrolled())]
    assert [heading for heading in headings if heading in names] == names
