"""The C back end. It writes source, and needs no compiler to do so."""

from tenloom.codegen.c.kernel import emit_kernel

__all__ = ["emit_kernel"]
