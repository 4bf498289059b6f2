"""PyTorch's `backward` is right or an error, whatever a kernel reads and writes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import relax, te
from tenloom.script import relax as R

torch = pytest.importorskip("torch")

NO_GRADIENT = "backward needs the gradient of"


def built(target):
    A = te.placeholder((3,), name="A")
    B = te.compute((3,), lambda i: A[i] * A[i], name="B")
    return tl.build(te.create_schedule(B.op), [A, B], target, name="square")


@pytest.fixture(scope="module")
def square():
    kernel = built("llvm")
    kernel(torch.ones(3), torch.ones(3))  # Later calls go the native way.
    return kernel


@pytest.fixture(scope="module")
def graph():
    x, builder = relax.Var("x", R.Tensor((3,), "float32")), relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(R.multiply(x, x)))
    return relax.VirtualMachine(relax.build(builder.get(), "llvm"), tl.cpu())["main"]


squared = tl.jit(lambda X: X * X)
view = tl.nd.from_dlpack

WRITES = {
    "native": lambda square, x, out: square(x, out),
    "strided": lambda square, x, out: square(x.repeat_interleave(2)[::2], out),
    "interp": lambda square, x, out: built("interp")(x, out),
    "views": lambda square, x, out: square(view(x), view(view(out))),
    "out": lambda square, x, out: squared(x, out=out),
    "overlap": lambda square, x, out: squared(out.copy_(x), out=out),
    "copyfrom": lambda square, x, out: view(out).copyfrom(x * x),
    "copyto": lambda square, x, out: view(x * x).copyto(view(out)),
}


@pytest.fixture(params=WRITES)
def write(request, square):
    return lambda x, out: WRITES[request.param](square, x, out)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
def test_writing_to_a_tensor_that_autograd_saved_is_an_error_at_backward(write, mode):
    w, b = torch.ones(3, requires_grad=True), torch.full((3,), 2.0)
    loss = (w * b).sum()
    with mode():
        write(torch.full((3,), 3.0), b)
    assert b.tolist() == [9] * 3
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_reading_a_saved_tensor_or_a_refused_call_leaves_its_gradient(square):
    w, b = torch.ones(3, requires_grad=True), torch.full((3,), 2.0)
    loss = (w * b).sum()
    square(b, torch.empty(3))
    with pytest.raises(tl.ArgumentError, match="shape"):
        square(torch.ones(4), b)
    loss.backward()
    assert w.grad.tolist() == [2] * 3


def test_a_gradient_through_an_output_is_an_error(write):
    w, out = torch.nn.Parameter(torch.full((3,), 2.0)), torch.empty(3)
    write(w, out)
    assert out.tolist() == [4] * 3
    with pytest.raises(tl.ArgumentError, match=rf"{NO_GRADIENT}.*test_autograd\.py"):
        (out.sum() + w.sum()).backward()


def test_no_gradient_reaches_the_values_that_were_overwritten(square):
    w = torch.ones(3, requires_grad=True)
    hidden = w + 1
    square(torch.ones(3), hidden)
    with pytest.raises(tl.ArgumentError, match=NO_GRADIENT):
        hidden.sum().backward()


def test_a_backward_that_needs_no_kernel_is_right(square, graph):
    w = torch.full((3,), 2.0, requires_grad=True)
    metric, positive = squared(w), tl.jit(lambda X: (X * 2).astype("int32"))(w)
    with torch.no_grad():
        frozen = torch.from_dlpack(graph(w))
    with torch.inference_mode():
        square(w, torch.empty(3))
    (w * (metric.detach() + positive + frozen + squared(w.detach()))).sum().backward()
    assert w.grad.tolist() == [16] * 3


@pytest.mark.parametrize("is_leaf", [True, False])
@pytest.mark.parametrize("through", ["graph", "numpy", "view", "split"])
def test_a_gradient_through_an_array_that_autograd_cannot_follow_is_an_error(
    through, is_leaf, square, graph
):
    w = torch.ones(3, requires_grad=True)
    x = w if is_leaf else w * 1
    if through == "graph":
        result = graph(x)
    elif through == "view":
        result = squared(view(x))
    else:
        result = np.empty(3, "float32") if through == "numpy" else torch.empty(6).split(3)[0]
        square(x, result)
    result = result if through == "split" else torch.from_dlpack(result)
    with pytest.raises(tl.ArgumentError, match=NO_GRADIENT):
        (result.sum() + w.sum()).backward()
    w.grad = None
    (w * 5).sum().backward()
    assert w.grad.tolist() == [5] * 3


def test_a_kernel_can_update_a_parameter_in_place():
    w, step = torch.nn.Parameter(torch.ones(3)), tl.jit(lambda W, G: W - G * 0.25)
    for _ in range(2):
        w.grad = None
        (w * w).sum().backward()
        step(w, w.grad, out=w)
    assert w.tolist() == [0.25] * 3 and w.is_leaf


def test_a_kernel_inside_a_function_of_autograds_is_differentiated_by_it():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return squared(x)

        @staticmethod
        def backward(context, head):
            return tl.jit(lambda X, Head: 2 * X * Head)(*context.saved_tensors, head)

    w = torch.arange(3.0, requires_grad=True)
    Square.apply(w).sum().backward()
    assert_array_equal(w.grad, [0, 2, 4])
