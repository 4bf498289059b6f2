"""The one way from definitions to machine code, which `jit` and `relax.build` share."""
