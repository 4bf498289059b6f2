"""How to compute: stages, the primitives that change them, and a record of those."""

from tenloom.schedule import saving  # noqa: F401  (It adds this layer's kinds to the saved format.)
