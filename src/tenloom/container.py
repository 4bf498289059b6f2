"""Containers, under the names of `tvm.container`."""

from tenloom.ir.support.containers import Array, Map

__all__ = ["Array", "Map"]
