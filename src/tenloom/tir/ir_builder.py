"""Loops written by hand, spelled as in TVM."""

from tenloom.tensor.handwritten.builder import IRBuilder, create

__all__ = ["IRBuilder", "create"]
