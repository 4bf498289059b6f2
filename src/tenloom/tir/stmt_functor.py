"""Visiting and rewriting statements, spelled as in TVM."""

from tenloom.tensor.visitors import ir_transform, post_order_visit, pre_order_visit, substitute

__all__ = ["ir_transform", "post_order_visit", "pre_order_visit", "substitute"]
