"""Lowering and building."""
