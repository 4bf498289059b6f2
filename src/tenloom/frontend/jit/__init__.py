"""`@jit`: from a call with arrays to a definition, a kernel, and arrays again."""
