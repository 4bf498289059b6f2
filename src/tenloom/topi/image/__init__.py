"""Images at another size, and at given positions."""

from tenloom.topi.image.resampling import resize, resize1d, resize2d, resize3d

__all__ = ["resize", "resize1d", "resize2d", "resize3d"]
