"""The kernels that graphs call: their definitions, and their places in a module."""
