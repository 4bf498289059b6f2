"""Padding, resizing and sampling."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from tenloom.ir import ops
from tenloom.ir.index import as_index
from tenloom.relax import op as R
from tenloom.relax.expr import Expr, const
from tenloom.relax.frontend.layers import padded
from tenloom.relax.frontend.onnx.node import Node
from tenloom.relax.frontend.onnx.table import Takes, translates
from tenloom.relax.frontend.onnx.values import dtype_of, is_known, rank_of, shape_of
from tenloom.relax.op.elementwise import converted
from tenloom.topi.dtypes import working_type
from tenloom.topi.image.coordinates import CROP, scaled_extent
from tenloom.topi.shapes import check_choice, one_each, refuse, tidy

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}
_BLOCK_MODES = {"DCR": "DCR", "CRD": "CDR"}
_METHODS = {"nearest": "nearest_neighbor", "linear": "linear", "cubic": "cubic"}


def _given(value: Expr | None) -> Any:
    """An empty input stands for one that is left out."""
    return None if value is None or 0 in shape_of(value) else value


@translates("Pad", since=2, takes=Takes.BITS)
def _pad(
    node: Node,
    x: Expr,
    pads: Expr | None = None,
    value: Any = None,
    axes: Expr | None = None,
) -> Any:
    check_choice("its mode", node["mode"], list(_PAD_MODES))
    places = range(rank_of(x)) if axes is None else node.ints(axes, "axes")
    amounts = node.sizes(node["pads"] if pads is None else pads, signed=True)
    amounts, widths = one_each(amounts, 2 * len(places), "its pads"), [[0, 0]] * rank_of(x)
    for n, axis in enumerate(places):
        widths[node.axis(x, axis)] = amounts[n :: len(places)]
    value = const(node.get("value", 0), dtype_of(x)) if _given(value) is None else value
    return padded(x, widths, _PAD_MODES[node["mode"]], value)


@translates("DepthToSpace SpaceToDepth", takes=Takes.BITS)
def _blocks(node: Node, x: Expr) -> Any:
    move = R.nn.depth_to_space if node.op_type == "DepthToSpace" else R.nn.space_to_depth
    check_choice("its mode", mode := node.get("mode", "DCR"), list(_BLOCK_MODES))
    return move(x, node["blocksize"], mode=_BLOCK_MODES[mode])


def _method(node: Node) -> str:
    check_choice("its mode", node["mode"], list(_METHODS))
    return _METHODS[node["mode"]]


def _scaled(node: Node, extents: Sequence[Any], scales: Any) -> tuple[list[Any], list[float]]:
    given = node.constant(scales, "scales").flat if isinstance(scales, Expr) else scales
    factors = one_each([float(x) for x in given], len(extents), "its scales")
    return list(map(scaled_extent, extents, factors)), factors


def _in_proportion(extents: Sequence[Any], sizes: Sequence[Any], policy: str) -> tuple[Any, Any]:
    """The sizes, and the one scale, that keep the aspect ratio."""

    def chosen(a: Sequence[Any], b: Sequence[Any]) -> list[Any]:
        is_less = a[0] * b[1] < b[0] * a[1]
        pairs = zip(a, b, strict=True) if policy == "not_larger" else zip(b, a, strict=True)
        return [ops.select(is_less, *pair) for pair in pairs]

    ratios = [[as_index(new), as_index(old)] for new, old in zip(sizes, extents, strict=True)]
    made, per = reduce(chosen, ratios)
    sizes = [tidy((2 * made * extent + per) // (2 * per)) for extent in extents]
    return sizes, [(tidy(made), tidy(per))] * len(extents)


@translates("Upsample", since=7)
@translates("Resize", since=10)
def _upsample(node: Node, x: Expr, scales: Expr | None = None) -> Any:
    sizes, factors = _scaled(node, shape_of(x), node["scales"] if scales is None else scales)
    return R.image.resize(x, sizes, range(rank_of(x)), _method(node), "asymmetric", scales=factors)


@translates("Resize", since=11)
def _resize(
    node: Node, x: Expr, roi: Any = None, scales: Expr | None = None, sizes: Expr | None = None
) -> Any:
    axes = [node.axis(x, axis) for axis in node.get("axes", range(rank_of(x)))]
    extents, factors = [shape_of(x)[axis] for axis in axes], None
    policy = node.get("keep_aspect_ratio_policy", "stretch")
    check_choice("its keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    if (_given(scales) is None) == (_given(sizes) is None):
        refuse("it needs either scales or sizes")
    if _given(sizes) is None:
        new, factors = _scaled(node, extents, scales)
    else:
        new = one_each(node.sizes(sizes), len(axes), "its sizes")
        if policy != "stretch":
            new, factors = _in_proportion(extents, new, policy)
    options = {
        "method": _method(node),
        "rounding": node["nearest_mode"],
        "scales": factors,
        "cubic_alpha": node["cubic_coeff_a"],
        "exclude_outside": bool(node["exclude_outside"]),
        "antialias": bool(node["antialias"]),
        "extrapolation_value": node["extrapolation_value"],
    }
    if (coordinates := node["coordinate_transformation_mode"]) != CROP:
        return R.image.resize(x, new, axes, coordinates=coordinates, **options)
    if _given(roi) is None:
        refuse(f"{CROP} needs a roi")
    if is_known(roi):
        box = node.constant(roi, "roi").tolist()
        return R.image.resize(x, new, axes, coordinates=CROP, roi=box, **options)
    return R.image.crop_and_resize(x, roi, new, axes, list(options.items()))


@translates("GridSample")
def _grid_sample(node: Node, x: Expr, grid: Expr) -> Any:
    method = node["mode"].removeprefix("bi")
    return R.image.grid_sample(x, grid, method, node["padding_mode"], bool(node["align_corners"]))


@translates("AffineGrid")
def _affine_grid(node: Node, theta: Expr, size: Expr) -> Any:
    return R.image.affine_grid(theta, node.sizes(size)[2:], bool(node["align_corners"]))


@translates("RoiAlign")
def _roi_align(node: Node, x: Expr, rois: Expr, batch_indices: Expr) -> Any:
    coordinates = node.get("coordinate_transformation_mode", "output_half_pixel")
    check_choice(
        "its coordinate_transformation_mode", coordinates, ("half_pixel", "output_half_pixel")
    )
    columns = [R.expand_dims(batch_indices, 1), rois]
    boxes = R.concat([converted(part, working_type(dtype_of(rois))) for part in columns], 1)
    size = node["output_height"], node["output_width"]
    sampling = node["spatial_scale"], node["sampling_ratio"], coordinates == "half_pixel"
    return R.image.roi_align(x, boxes, size, *sampling, node["mode"])


@translates("MaxRoiPool")
def _max_roi_pool(node: Node, x: Expr, rois: Expr) -> Any:
    return R.image.roi_pool(x, rois, node["pooled_shape"], node["spatial_scale"])
