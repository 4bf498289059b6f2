"""Building for GPUs, and the host's side of a call."""

from tenloom.driver.gpu.module import compile_gpu

__all__ = ["compile_gpu"]
