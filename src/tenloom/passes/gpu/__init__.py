"""Passes that turn loops over threads into kernels."""
