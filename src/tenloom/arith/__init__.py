"""Reasoning about indices: a normal form, proofs, bounds and simplification."""

from tenloom.arith.analyzer import Analyzer, ConstIntBound

__all__ = ["Analyzer", "ConstIntBound"]
