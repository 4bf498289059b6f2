"""How C11 spells what its dialects spell differently. The rest of the emitter asks here."""

from __future__ import annotations

from collections.abc import Mapping

from tenloom.codegen.c.text import Code, Level, comment
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import FLOAT64, INT64, DType

# A 16-bit float is its bits: C11 has no type for it.
_TYPES = {
    "bool": "bool",
    "index": "int64_t",
    "handle": "void *",
    "float16": "uint16_t",
    "bfloat16": "uint16_t",
    "float32": "float",
    "float64": "double",
}


class Dialect:
    """Standard C11. It has no vector types, so a vector is an array of its lanes."""

    name = "c"
    index_type = INT64
    half_functions_type = FLOAT64  # What a math function of a 16-bit float is computed in.
    needs_prototypes = True
    has_arithmetic_shift = False
    reserved: frozenset[str] = frozenset()
    helper_qualifiers = "static inline"
    helper_templates: Mapping[str, str] = {}  # In addition to those of `helpers`, or instead.
    parallel_loop: tuple[str, ...] = ("#ifdef _OPENMP", "#pragma omp parallel for", "#endif")

    def type_name(self, dtype: DType) -> str:
        return _TYPES.get(dtype.element, f"{dtype.element}_t")

    def math_function(self, name: str, dtype: DType) -> str:
        """The function that `<math.h>` calls `name` for doubles."""
        return f"{name}f" if dtype == "float32" else name

    def variable(self, dtype: DType, name: str) -> str:
        return _declaration(self.type_name(dtype), name)

    def pointer(self, buffer: Buffer, name: str, is_written: bool) -> str:
        is_constant = not is_written and buffer.dtype.element != "handle"
        return "const " * is_constant + self._memory(buffer, f"*restrict {name}")

    def alias(self, buffer: Buffer, name: str) -> str:
        """A pointer into memory that other buffers have before and after."""
        return self._memory(buffer, f"*{name}")

    def array(self, buffer: Buffer, name: str, length: int) -> str:
        return "_Alignas(64) " + self._memory(buffer, f"{name}[{length}]")

    def address(self, element: str) -> Code:
        return Code(f"(void *)&{element}", Level.UNARY)

    def record_failure(self, record: str, number: int, note: str, rest: list[str]) -> list[str]:
        """Statements that write a failed check's number, and run `rest` to write its values."""
        return [f"{record}[0] = {number}; {note}", *rest]

    def _memory(self, buffer: Buffer, declarator: str) -> str:
        # An array of the caller's may hold bytes other than 0 and 1, which a C bool must not.
        element = "uint8_t" if buffer.dtype.is_bool else self.type_name(buffer.dtype)
        scope = "" if buffer.scope == "global" else f" {comment(f'scope: {buffer.scope}')}"
        return _declaration(element, declarator) + scope


def _declaration(type_name: str, declarator: str) -> str:
    return type_name + " " * (not type_name.endswith("*")) + declarator
