"""The masks of reductions, and the ranges of terms that they leave."""
