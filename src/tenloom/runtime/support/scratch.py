"""The allocator of kernels' scratch memory, which is in `scratch.ll`."""

import os

from tenloom.runtime.support import jit


@jit.once
def allocator() -> jit.Library:
    """The library that exports `tenloom_alloc` and `tenloom_free`."""
    library = jit.load_support(
        "scratch.ll", ["tenloom_alloc", "tenloom_free", "tenloom_scratch_reset"]
    )
    os.register_at_fork(after_in_child=jit.procedure(library["tenloom_scratch_reset"]))
    return library
