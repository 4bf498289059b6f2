"""How OpenCL C and CUDA C differ from C, and from each other."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from tenloom.codegen.c.dialect import Dialect
from tenloom.codegen.c.standard import CPP_KEYWORDS
from tenloom.codegen.c.text import Code, Level, braced, call, prefixed
from tenloom.codegen.kernels import SHARED_ALIGNMENT, Kernel, require_within_warp
from tenloom.errors import TargetError, diagnosis
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import FLOAT32, INDEX, INT32, INT64, DType, as_dtype
from tenloom.ir.stmt import Thread

_WARP = 32
_SIZED = [f"{kind}{bits}_t" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
_OPENCL_SCALARS = "char short int long uchar ushort uint ulong float double half bool"
_OPENCL_WORDS = """
    global local constant private generic kernel read_only write_only read_write uniform pipe quad
    imaginary vec_step barrier get_group_id get_local_id atomic_cmpxchg atomic_or popcount clz
    MAXFLOAT
"""
_CUDA_WORDS = "threadIdx blockIdx blockDim gridDim warpSize atomicCAS"


class GpuDialect(Dialect, ABC):
    """The dialect of one kernel. Neither language has C's headers."""

    half_functions_type = FLOAT32
    needs_prototypes = False
    has_arithmetic_shift = True
    parallel_loop = ()
    needs_aligned_vectors: ClassVar[bool]
    global_space: ClassVar[str]
    shared_space: ClassVar[str]  # For a pointer.
    restrict: ClassVar[str]
    barrier: ClassVar[str]
    spellings: ClassVar[Mapping[str, str]]  # For the names that C's headers define.

    def __init__(self, index_type: DType = INT64, has_barrier: bool = False) -> None:
        self.index_type = index_type
        self._has_barrier = has_barrier

    def respelled(self, text: str) -> str:
        """No variable has one of the standard names, so none is touched."""
        return re.sub(r"\w+", lambda word: self.spellings.get(word[0], word[0]), text)

    def type_name(self, dtype: DType) -> str:
        return self.respelled(
            super().type_name(self.index_type if dtype.element == INDEX else dtype)
        )

    def stored_type(self, buffer: Buffer) -> str:
        element = buffer.dtype.element
        return self.type_name(as_dtype({"bool": "uint8", "index": "int64"}.get(element, element)))

    def pointer(self, buffer: Buffer, name: str, is_written: bool) -> str:
        element = "const " * (not is_written) + self.stored_type(buffer)
        # `restrict` would deny other threads' writes, and let accesses move across a barrier.
        promise = "" if is_written and self._has_barrier else f"{self.restrict} "
        return f"{self.global_space}{element} *{promise}{name}"

    def array(self, buffer: Buffer, name: str, length: int) -> str:
        return f"{self.stored_type(buffer)} {name}[{length}]"

    def carved(self, buffer: Buffer, name: str, place: str) -> str:
        """A buffer that starts at the byte `place` of dynamic shared memory."""
        pointer = f"{self.shared_space}{self.stored_type(buffer)} *"
        return f"{pointer}{name} = ({pointer})&{place};"

    def address(self, element: str) -> Code:
        return Code(f"&{element}", Level.UNARY)

    def record_failure(self, record: str, number: int, note: str, rest: list[str]) -> list[str]:
        claim = self.claim(record, number)
        return [note, *(braced(f"if ({claim} == 0)", rest) if rest else [f"{claim};"])]

    @abstractmethod
    def qualified(self, kernel: Kernel) -> str:
        """A kernel's name, with all that goes before it."""

    @abstractmethod
    def hardware_id(self, thread: Thread) -> str: ...

    @abstractmethod
    def shared(self, declaration: str) -> str:
        """A statement that puts a variable or an array in shared memory."""

    @abstractmethod
    def dynamic_shared(self, name: str) -> tuple[list[str], list[str]]:
        """The parameters and the statements that declare the bytes of dynamic shared memory."""

    @abstractmethod
    def claim(self, record: str, number: int) -> Code:
        """Put `number` in the failure record unless one is there, and give what was there."""

    def ballot_box(self, ballot: str) -> list[str]:
        """What a kernel that votes must declare."""
        return []

    @abstractmethod
    def vote(self, ballot: str, truth: str) -> Code:
        """Whether `truth` holds in any thread of the block. It is a barrier too."""

    @abstractmethod
    def copy(self, target: Code, source: Code, dtype: DType) -> Code:
        """Move one vector between two addresses."""

    @abstractmethod
    def shuffle(self, value: Code, dtype: DType, distance: int) -> Code: ...


class OpenCL(GpuDialect):
    """OpenCL C 1.2."""

    name = "opencl"
    needs_aligned_vectors = False
    global_space, shared_space, restrict = "__global ", "__local ", "restrict"
    barrier = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"
    spellings: ClassVar[Mapping[str, str]] = {
        **dict(zip(_SIZED, _OPENCL_SCALARS.split(), strict=False)),
        **{"INT8_MIN": "SCHAR_MIN", "INT16_MIN": "SHRT_MIN"},
        **{"INT32_MIN": "INT_MIN", "INT64_MIN": "LONG_MIN", "NULL": "0"},
    }
    reserved = frozenset(_OPENCL_WORDS.split()) | {
        f"{stem}{lanes}"
        for scalar in _OPENCL_SCALARS.split()
        for stem in (scalar, f"as_{scalar}", "vload", "vstore")
        for lanes in ("", 2, 3, 4, 8, 16)
    }
    helper_templates: Mapping[str, str] = {
        "reinterpret": "$T $name($S x) { return as_$T(x); }",
        "product": """
            $T $name($T a, $T b) {
            #pragma OPENCL FP_CONTRACT OFF
              return a * b;
            }""",
        "muladd": "$T $name($T a, $T b, $T c) { return fma(a, b, c); }",
        "popcount": "$T $name($T a) { return popcount(a); }",
        "clz": "$T $name($T a) { return clz(a); }",
        "any": f"""
            bool $name(__local int *ballot, bool truth) {{
              {barrier}
              if (get_local_id(0) + get_local_id(1) + get_local_id(2) == 0) *ballot = 0;
              {barrier}
              if (truth) atomic_or(ballot, 1);
              {barrier}
              return *ballot;
            }}""",
    }

    def math_function(self, name: str, dtype: DType) -> str:
        return "rint" if name == "nearbyint" else name

    def qualified(self, kernel: Kernel) -> str:
        return f"__kernel void {kernel.symbol}"

    def hardware_id(self, thread: Thread) -> str:
        axis = "xyz".index(thread.value[-1])
        return f"get_group_id({axis})" if thread.is_block else f"get_local_id({axis})"

    def shared(self, declaration: str) -> str:
        return f"__local {declaration};"

    def dynamic_shared(self, name: str) -> tuple[list[str], list[str]]:
        # A local argument is aligned only for the type that it points to.
        pool = f"__local uchar *{name} = (__local uchar *)tenloom_shared;"
        return ["__local uint4 *tenloom_shared"], [pool]

    def claim(self, record: str, number: int) -> Code:
        return call("atomic_cmpxchg", f"(volatile __global int *){record}", "0", str(number))

    def ballot_box(self, ballot: str) -> list[str]:
        return [self.shared(f"int {ballot}")]

    def vote(self, ballot: str, truth: str) -> Code:
        return call("tl_any", f"&{ballot}", truth)

    def copy(self, target: Code, source: Code, dtype: DType) -> Code:
        return call(f"vstore{dtype.lanes}", call(f"vload{dtype.lanes}", "0", source), "0", target)

    def shuffle(self, value: Code, dtype: DType, distance: int) -> Code:
        raise TargetError(
            diagnosis(
                "target 'opencl' has no warp shuffles",
                "Lower the schedule for this target: pass it to build, or give lower the target.",
            )
        )


def _conversion(result: str, source: str, suffix: str, registers: str) -> str:
    """A helper that is one `cvt` instruction. NVRTC has no `cuda_fp16.h` of its own."""
    operands = f'"={registers[0]}"(y) : "{registers[1]}"(x)'
    body = f'{result} y; asm("cvt.{suffix} %0, %1;" : {operands}); return y;'
    return f"{result} $name({source} x) {{ {body} }}"


class Cuda(GpuDialect):
    """CUDA C++17, with nothing that NVRTC lacks."""

    name = "cuda"
    needs_aligned_vectors = True
    global_space, shared_space, restrict = "", "", "__restrict__"
    barrier = "__syncthreads();"
    spellings: ClassVar[Mapping[str, str]] = {
        **dict(zip(_SIZED[:4], ("signed char", "short", "int", "long long"), strict=True)),
        **{"uint8_t": "unsigned char", "uint16_t": "unsigned short", "uint32_t": "unsigned"},
        **dict.fromkeys(("uint64_t", "uintptr_t"), "unsigned long long"),
        **{f"INT{bits}_MIN": f"(-{2 ** (bits - 1) - 1} - 1)" for bits in (8, 16, 32, 64)},
        **{"INFINITY": "__int_as_float(0x7f800000)", "NAN": "__int_as_float(0x7fc00000)"},
        "NULL": "nullptr",
    }
    reserved = CPP_KEYWORDS.union(_CUDA_WORDS.split())
    helper_qualifiers = "static __device__ __forceinline__"
    helper_templates: Mapping[str, str] = {
        "product float32": "$T $name($T a, $T b) { return __fmul_rn(a, b); }",
        "product float64": "$T $name($T a, $T b) { return __dmul_rn(a, b); }",
        "muladd float32": "$T $name($T a, $T b, $T c) { return __fmaf_rn(a, b, c); }",
        "muladd float64": "$T $name($T a, $T b, $T c) { return __fma_rn(a, b, c); }",
        "from float16": _conversion("float", "$T", "f32.f16", "fh"),
        "round float16": _conversion("$T", "float", "rn.f16.f32", "hf"),
        "to float16": _conversion("$T", "double", "rn.f16.f64", "hd"),
        # Without the instruction, it is a few more on integers.
        "round bfloat16": """
            $T $name(float x) {
            #if __CUDA_ARCH__ >= 800
              $T y;
              asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x));
              return y;
            #else
              uint32_t bits = __float_as_uint(x);
              return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
            #endif
            }""",
        "popcount": "$T $name($T a) { return __popcll(($U)a); }",
        "clz": "$T $name($T a) { return __clzll(($U)a) - (64 - $bits); }",
        **{
            f"copy{size}": f"void $name(void *to, const void *from) "
            f"{{ *({word} *)to = *(const {word} *)from; }}"
            for size, word in ((2, "short"), (4, "int"), (8, "int2"), (16, "int4"))
        },
    }

    def variable(self, dtype: DType, name: str) -> str:
        return "__align__(16) " * (dtype.lanes > 1) + super().variable(dtype, name)

    def qualified(self, kernel: Kernel) -> str:
        bounds = "" if kernel.threads is None else f"__launch_bounds__({kernel.threads}) "
        return f'extern "C" __global__ void {bounds}{kernel.symbol}'

    def hardware_id(self, thread: Thread) -> str:
        return thread.value

    def shared(self, declaration: str) -> str:
        return f"__shared__ __align__({SHARED_ALIGNMENT}) {declaration};"

    def dynamic_shared(self, name: str) -> tuple[list[str], list[str]]:
        return [], ["extern " + self.shared(f"unsigned char {name}[]")]

    def claim(self, record: str, number: int) -> Code:
        return call("atomicCAS", f"(int *){record}", "0", str(number))

    def vote(self, ballot: str, truth: str) -> Code:
        return call("__syncthreads_or", truth)

    def copy(self, target: Code, source: Code, dtype: DType) -> Code:
        return call(f"tl_copy{dtype.itemsize}", target, source)

    def shuffle(self, value: Code, dtype: DType, distance: int) -> Code:
        require_within_warp(distance, _WARP, self.name)
        carrier = INT32 if dtype.bits < 32 else INT64 if dtype == "handle" else dtype
        # The cast picks the overload. A float has its type already, but a small constant has not.
        sent = value if carrier.is_float else prefixed(f"({self.type_name(carrier)})", value)
        received = call("__shfl_xor_sync", "0xffffffffu", sent, str(distance))
        return received if carrier == dtype else prefixed(f"({self.type_name(dtype)})", received)
