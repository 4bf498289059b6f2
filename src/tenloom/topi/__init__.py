"""What is built on tensor expressions, under the names of TVM's `topi`."""

from tenloom.topi import utils

__all__ = ["utils"]
