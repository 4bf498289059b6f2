"""Loops written by hand, spelled as in TVM."""

from tenloom.tensor.builder import IRBuilder, create

__all__ = ["IRBuilder", "create"]
