"""The primitives that rewrite a stage's formula, and mostly give part of it to a new stage."""
