"""Reasoning about indices: a normal form, proofs, bounds and simplification."""
