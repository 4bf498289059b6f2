"""OpenCL C and CUDA C, from the same emitter as C."""

from tenloom.codegen.c.gpu.kernel import emit_cuda, emit_opencl

__all__ = ["emit_cuda", "emit_opencl"]
