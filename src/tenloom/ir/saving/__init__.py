"""The saved form of programs, and structural equality, both driven by one table of node kinds.

This package knows the IR's own kinds. `tensor` and `schedule` add theirs when they are imported.
"""

from tenloom.ir.saving import nodes  # noqa: F401  (It fills the table.)
