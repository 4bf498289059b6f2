import numpy as np
import pytest

import tenloom as tl
from tenloom import te


def strided_windows(term=lambda x, w: x * w, reducer=te.sum, where=lambda x, r: r != 2):
    X, W = te.placeholder((te.var("n"), 2, 11), name="X"), te.placeholder((3, 2, 4), name="W")
    c, r = te.reduce_axis((0, 2), "c"), te.reduce_axis((1, 3), "r")

    def element(n, f, x):
        return reducer(term(X[n, c, 2 * x + r], W[f, c, r]), [c, r], where=where(x, r))

    return X, W, te.compute((X.shape[0], 3, 4), element, "C")


@pytest.mark.parametrize("layout", ["nn", "tt"])
def test_a_convolution_is_a_product_of_padded_matrices(layout):
    X, W, C = strided_windows()
    s, (n, f, x) = te.create_schedule(C.op), C.op.axis
    Left, _, Product = s.as_matmul(C, f, [n, x], (2, 8, 3), layout, C.op.reduce_axis[::-1])
    assert Left.shape == ((4, 6) if layout == "nn" else (6, 4)) and Product.shape[0] == 4
    image, weights = (
        np.random.rand(3, 2, 11).astype("float32"),
        np.random.rand(3, 2, 4).astype("float32"),
    )
    weights[..., 2] = np.nan
    tl.build(s, [X, W, C], "interp")(image, weights, c := np.empty((3, 3, 4), "float32"))
    np.testing.assert_allclose(c, weights[..., 1] @ image[..., 1:9:2], rtol=1e-6)


@pytest.mark.parametrize(
    "definition, call, reason",
    [
        ({"reducer": te.max}, {}, "sum of products"),
        ({"term": lambda x, w: x + w}, {}, "sum of products"),
        ({"term": lambda x, w: (x + w) * w}, {}, "same for all the columns"),
        ({"where": lambda x, r: r <= x}, {}, "same terms"),
        ({}, {"tile": (2, 0, 2)}, "three positive constants"),
        ({}, {"layout": "xy"}, "Give a layout"),
        ({}, {"terms": []}, "once as its terms"),
        ({}, {"rows": 3}, "different axes"),
    ],
)
def test_what_is_no_matrix_product_is_refused(definition, call, reason):
    C = strided_windows(**definition)[-1]
    axes = {"rows": C.op.axis[1], "columns": C.op.axis[2]}
    with pytest.raises(tl.ScheduleError, match=reason):
        te.create_schedule(C.op).as_matmul(C, **axes | call)
