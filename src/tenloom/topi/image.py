"""Images at another size."""

from tenloom.topi.nn.resampling import resize1d, resize2d, resize3d

__all__ = ["resize1d", "resize2d", "resize3d"]
