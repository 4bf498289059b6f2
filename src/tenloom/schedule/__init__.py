"""How to compute: stages, the primitives that change them, and a record of those."""
