"""Reverse-mode differentiation, from definitions to definitions."""
