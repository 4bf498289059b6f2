"""Loads, stores and scratch memory."""
