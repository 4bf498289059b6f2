"""What operations on numbers mean: type promotion, constant folding and built-in functions."""
