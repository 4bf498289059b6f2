"""Passes that reshape loops: peeling, versioning, unrolling and vectorization."""
