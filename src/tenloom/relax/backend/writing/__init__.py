"""From a graph to its program: its kernels, constants and costs, and the checks of its sizes."""
