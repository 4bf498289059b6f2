"""Passes that place, pad, copy and prefetch buffers."""
