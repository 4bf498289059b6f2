"""`precision=`: large products and their weights in narrow types. See docs/precision.md."""
