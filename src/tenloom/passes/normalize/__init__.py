"""Passes that bring a function to the form that the others expect."""
