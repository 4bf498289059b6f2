"""Replacing a stage's innermost loops by a tensor intrinsic, on tiles of any size."""
