"""ROI max pooling: each box is cut into a grid of bins, and each bin gives its maximum.

Both ends of both reduction axes come from the box. Channels are last, so they fill the vectors.
"""

import numpy as np

import tenloom as tl
from tenloom import te


def roi_max_pooling(channels, bins):
    """The schedule and its arguments.

    A box is (image, top, left, bottom, right), less its last row and column. It may hang over the
    image's edge, and a bin with no pixel gives zero.
    """
    images, height, width, boxes = map(te.var, ["images", "height", "width", "boxes"])
    Images = te.placeholder((images, height, width, channels), name="Images")
    Boxes = te.placeholder((boxes, 5), dtype="int32", name="Boxes")

    def span(first, last, number, limit):
        start = first + (last - first) * number // bins
        stop = first + ((last - first) * (number + 1) + bins - 1) // bins
        return te.max(start, 0), te.min(stop, limit)

    def spans(b, y, x):
        return span(Boxes[b, 1], Boxes[b, 3], y, height), span(Boxes[b, 2], Boxes[b, 4], x, width)

    def peak(b, y, x, c):
        rows, columns = spans(b, y, x)
        ry, rx = te.reduce_axis(rows, name="ry"), te.reduce_axis(columns, name="rx")
        return te.max(Images[Boxes[b, 0], ry, rx, c], axis=[ry, rx])

    def pooled(b, y, x, c):
        has_pixels = te.all(*(start < stop for start, stop in spans(b, y, x)))
        return te.if_then_else(has_pixels, Peak[b, y, x, c], 0.0)

    Peak = te.compute((boxes, bins, bins, channels), peak, name="Peak")
    Pooled = te.compute(Peak.shape, pooled, name="Pooled")

    s = te.create_schedule(Pooled.op)
    b, _, x, c = Pooled.op.axis
    s[Pooled].parallel(b)
    s[Pooled].vectorize(c)
    s[Peak].compute_at(s[Pooled], x)
    s[Peak].reorder(*Peak.op.reduce_axis, Peak.op.axis[3])
    s[Peak].vectorize(Peak.op.axis[3])
    return s, [Images, Boxes, Pooled]


if __name__ == "__main__":
    kernel = tl.build(*roi_max_pooling(channels=1, bins=2))
    image = np.arange(36, dtype="float32").reshape(1, 6, 6, 1)
    pooled = np.empty((2, 2, 2, 1), "float32")
    kernel(image, np.array([[0, 0, 0, 4, 4], [0, 1, 3, 6, 9]], "int32"), pooled)
    print(pooled[..., 0])
