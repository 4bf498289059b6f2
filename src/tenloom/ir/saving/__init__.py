"""The saved form of programs, and structural equality, both driven by one table of node kinds.

This package knows the IR's own kinds. `tensor` and `schedule` add theirs when they are imported.
"""
