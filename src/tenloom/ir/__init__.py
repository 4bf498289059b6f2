"""The intermediate representation: types, expressions, statements, buffers and functions."""
