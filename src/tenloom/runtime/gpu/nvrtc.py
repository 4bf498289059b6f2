"""Compiling CUDA C with NVRTC, which needs no GPU."""

from __future__ import annotations

from typing import Any

from tenloom.errors import TargetError, diagnosis

_ERROR_LINES = 20


def compile_cuda(source: str, architecture: str) -> bytes:
    """A cubin for an architecture such as `sm_80`, or PTX for one such as `compute_80`."""
    nvrtc = _library()
    program = _result(nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], []))
    try:
        options = [f"--gpu-architecture={architecture}".encode(), b"--std=c++17"]
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
            log = _output(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            lines = log.rstrip(b"\0").decode(errors="replace").splitlines()[:_ERROR_LINES]
            raise TargetError(diagnosis(f"NVRTC cannot compile for {architecture}", *lines))
        if architecture.startswith("compute_"):
            return _output(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
        return _output(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _library() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()  # The first call loads the library.
    except (ImportError, RuntimeError) as error:
        raise TargetError(
            diagnosis(
                f"compiling CUDA needs NVRTC and cuda-bindings: {str(error).splitlines()[0]}",
                "Install them with: pip install 'tenloom[cuda]'. get_source() needs neither.",
            )
        ) from None
    return nvrtc


def _result(answer: tuple[Any, ...]) -> Any:
    """Each call gives its status, then any result."""
    if answer[0]:
        raise TargetError(diagnosis(f"NVRTC failed with {answer[0].name}"))
    return answer[-1]


def _output(program: Any, get_size: Any, get: Any) -> bytes:
    output = bytearray(_result(get_size(program)))
    _result(get(program, output))
    return bytes(output)
