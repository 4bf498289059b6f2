"""A simulated accelerator. From `examples`, `python -m accelerator` runs programs on it."""
