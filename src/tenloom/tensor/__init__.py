"""Immutable definitions of what to compute."""

from tenloom.tensor import saving  # noqa: F401  (It adds this layer's kinds to the saved format.)
