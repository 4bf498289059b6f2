"""Plumbing: interning, registries, and the containers that a user is handed."""
