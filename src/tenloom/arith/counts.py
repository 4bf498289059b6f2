"""Counting tiles, where the sizes are plain integers."""


def ceil_div(a: int, b: int) -> int:
    """How many pieces of `b` it takes to hold `a`."""
    return -(-a // b)


def evened(extent: int, most: int, unit: int = 1) -> int:
    """The least multiple of `unit` that cuts `extent` into as few pieces as `most` does."""
    units = ceil_div(extent, unit)
    return ceil_div(units, ceil_div(units, max(1, most // unit))) * unit
