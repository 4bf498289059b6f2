"""Bound inference: the region that each stage must compute, and its loops over that."""
