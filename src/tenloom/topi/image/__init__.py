"""Images at another size, and at given positions."""

from tenloom.topi.image.regions import roi_align, roi_pool
from tenloom.topi.image.resampling import resize, resize1d, resize2d, resize3d
from tenloom.topi.image.sampling import affine_grid, grid_sample

__all__ = [
    "affine_grid",
    "grid_sample",
    "resize",
    "resize1d",
    "resize2d",
    "resize3d",
    "roi_align",
    "roi_pool",
]
