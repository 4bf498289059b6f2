"""Immutable definitions of what to compute."""
