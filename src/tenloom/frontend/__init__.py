"""The ways in that are not text."""
