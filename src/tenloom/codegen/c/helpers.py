"""Small functions for what C's operators leave undefined, or lack.

A helper's name is `tl_`, its operation, then its dtypes, so that its use is enough to define it.
They assume only that `int` has 32 bits, that floats are IEEE's, and that a conversion to a signed
type wraps.
"""

from __future__ import annotations

import textwrap
from string import Template

from tenloom.codegen.c.dialect import Dialect
from tenloom.codegen.c.text import Code, call, identifiers
from tenloom.ir.dtype import INDEX, INT64, DType, as_dtype
from tenloom.runtime.slots import ALLOCATION_FAILED

# By operation, alone or with the kind of its first dtype. $T is that dtype, $S is the last one,
# $U is the unsigned type of its width, and $W is an unsigned type that C does not promote.
_TEMPLATES = {
    "add": "$T $name($T a, $T b) { return ($T)(($W)a + ($W)b); }",
    "sub": "$T $name($T a, $T b) { return ($T)(($W)a - ($W)b); }",
    "mul": "$T $name($T a, $T b) { return ($T)(($W)a * ($W)b); }",
    "div unsigned": "$T $name($T a, $T b) { return b == 0 ? 0 : a / b; }",
    "mod unsigned": "$T $name($T a, $T b) { return b == 0 ? 0 : a % b; }",
    "div": "$T $name($T a, $T b) { return b == 0 ? 0 : b == -1 ? ($T)-($W)a : a / b; }",
    "mod": "$T $name($T a, $T b) { return b == 0 || b == -1 ? 0 : a % b; }",
    "floordiv": """
        $T $name($T a, $T b) {
          if (b == 0 || b == -1) return b == 0 ? 0 : ($T)-($W)a;
          return a / b - (a % b != 0 && (a < 0) != (b < 0));
        }""",
    "floormod": """
        $T $name($T a, $T b) {
          $T rest = b == 0 || b == -1 ? 0 : a % b;
          return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
        }""",
    "min": "$T $name($T a, $T b) { return a < b ? a : b; }",
    "max": "$T $name($T a, $T b) { return a > b ? a : b; }",
    "min float": "$T $name($T a, $T b) { return a < b || a != a ? a : b; }",
    "max float": "$T $name($T a, $T b) { return a > b || a != a ? a : b; }",
    "shiftleft": "$T $name($T a, $T n) { return ($U)n < $bits ? ($T)(($W)a << n) : 0; }",
    "shiftright unsigned": "$T $name($T a, $T n) { return n < $bits ? a >> n : 0; }",
    "shiftright": """
        $T $name($T a, $T n) {
          if (($U)n >= $bits) n = $bits - 1;
          return a < 0 ? ~(~a >> n) : a >> n;
        }""",
    "eq": "bool $name($T a, $T b) { return a == b; }",
    "ne": "bool $name($T a, $T b) { return a != b; }",
    "lt": "bool $name($T a, $T b) { return a < b; }",
    "le": "bool $name($T a, $T b) { return a <= b; }",
    "abs": "$T $name($T a) { return a < 0 ? ($T)-($W)a : a; }",
    "popcount": """
        $T $name($T a) {
          $T count = 0;
          for ($U rest = ($U)a; rest != 0; rest &= rest - 1) ++count;
          return count;
        }""",
    "clz": """
        $T $name($T a) {
          $T count = $bits;
          for ($U rest = ($U)a; rest != 0; rest >>= 1) --count;
          return count;
        }""",
    # Standard C fuses only within one expression. Outside that standard, GCC fuses anywhere.
    "product": """
        $T $name($T a, $T b) {
        #if defined __FP_FAST_FMAF && !(defined __STRICT_ANSI__ && __GCC_IEC_559)
          volatile
        #endif
          $T product = a * b;
          return product;
        }""",
    "muladd": "$T $name($T a, $T b, $T c) { return tl_product_$dtype(a, b) + c; }",
    "exp10": "$T $name($T x) { return $pow(($T)10, x); }",
    "rsqrt": "$T $name($T x) { return 1 / $sqrt(x); }",
    "sigmoid": """
        $T $name($T x) {
          $T small = $exp(-$fabs(x));
          return (x < 0 ? small : 1) / (1 + small);
        }""",
    "nextafter": """
        $T $name($T a, $T b) {
          float from = tl_from_$dtype(a), to = tl_from_$dtype(b);
          if (from != from) return a;
          if (to != to || from == to) return b;
          if (from == 0) return (b & 0x8000) | 1;
          return (from < to) == (from > 0) ? a + 1 : a - 1;
        }""",
    "reinterpret": """
        $T $name($S x) {
          $T result;
          memcpy(&result, &x, sizeof result);
          return result;
        }""",
    "to": "$T $name($S x) { return x > $below && x < $above ? ($T)x : $least; }",
    "to float16": "$T $name(double x) { return tl_narrow(x, 10); }",
    "to bfloat16": "$T $name(double x) { return tl_narrow(x, 7); }",
    "round float16": """
        $T $name(float x) {
          uint32_t bits = tl_reinterpret_uint32_float32(x);
          uint32_t sign = bits >> 16 & 0x8000, rest = bits & 0x7fffffff;
          if (rest >= 0x47800000) return sign | (rest > 0x7f800000 ? 0x7e00 : 0x7c00);
          if (rest >= 0x38800000) return sign | (rest - 0x37fff001 + (rest >> 13 & 1)) >> 13;
          /* Beside a half, a float has the spacing of the subnormals. */
          float rounded = tl_reinterpret_float32_uint32(rest) + 0.5f;
          return sign | (tl_reinterpret_uint32_float32(rounded) - 0x3f000000);
        }""",
    "round bfloat16": """
        $T $name(float x) {
          uint32_t bits = tl_reinterpret_uint32_float32(x);
          return x != x ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
        }""",
    "from bfloat16": """
        float $name($T x) {
          return tl_reinterpret_float32_uint32((uint32_t)x << 16);
        }""",
    "from float16": """
        float $name($T x) {
          uint32_t rest = x & 0x7fff;
          uint32_t bits = (rest << 13) + (rest >= 0x7c00 ? 0x70000000 : 0x38000000);
          float size = rest < 0x400 ? rest * 0x1p-24f : tl_reinterpret_float32_uint32(bits);
          return x & 0x8000 ? -size : size;
        }""",
    "narrow": """
        uint16_t $name(double x, int fraction_bits) {
          /* The nearest 16-bit float, ties to even. */
          uint64_t bits = tl_reinterpret_uint64_float64(x), one = 1;
          int bias = (1 << (14 - fraction_bits)) - 1;
          int sign = bits >> 48 & 0x8000, infinity = (2 * bias + 1) << fraction_bits;
          int exponent = (int)(bits >> 52 & 0x7ff) - 1023 + bias;
          int dropped = 52 - fraction_bits + (exponent < 1 ? 1 - exponent : 0);
          if (x != x) return sign | infinity | 1 << (fraction_bits - 1);
          if (exponent > 2 * bias) return sign | infinity;
          if (dropped > 53) return sign;
          uint64_t digits = (bits & ((one << 52) - 1)) | one << 52;
          int kept = (digits + (one << (dropped - 1)) - 1 + (digits >> dropped & 1)) >> dropped;
          return sign | (kept + (exponent < 1 ? 0 : (exponent - 1) << fraction_bits));
        }""",
    "sticky unsigned": """
        double $name($T x) {
          /* Rounds to odd, so that rounding again to fewer bits is as good as rounding once. */
          return x >> 53 ? (x | ((x & 0x7ff) + 0x7ff)) >> 11 << 11 : x;
        }""",
    "sticky": """
        double $name($T x) {
          return x < 0 ? -tl_sticky_uint64(-($U)x) : tl_sticky_uint64(x);
        }""",
    "allocate": f"""
        void *$name(double bytes, int64_t *failure) {{
          /* A product of extents cannot overflow a double, and is exact for any real memory. */
          bool possible = bytes >= 0 && bytes < 0x1p53 && bytes < (double)(SIZE_MAX / 2);
          void *memory = possible ? aligned_alloc(64, ((size_t)bytes / 64 + 1) * 64) : NULL;
          if (memory == NULL) {{
            failure[0] = {ALLOCATION_FAILED};
            failure[1] = bytes >= 0 && bytes < 0x1p63 ? (int64_t)bytes : INT64_MAX;
          }}
          return memory;
        }}""",
}


def helper(operation: str, dtypes: tuple[DType, ...], *args: Code | str) -> Code:
    """A call to a helper."""
    parts = [INT64 if dtype == INDEX else dtype for dtype in dtypes]
    return call("_".join(["tl", operation, *parts]), *args)


def definitions(source: str, dialect: Dialect) -> list[str]:
    """The helpers that `source` needs, each after those that it needs itself."""
    defined: dict[str, str] = {}

    def define_for(text: str, own_name: str) -> None:
        for name in identifiers(text):
            if name.startswith("tl_") and name != own_name and name not in defined:
                definition = _definition(name, dialect)
                define_for(definition, name)
                defined[name] = definition

    define_for(source, "")
    return list(defined.values())


def _definition(name: str, dialect: Dialect) -> str:
    _, operation, *parts = name.split("_")
    keys, fields = [operation], {"name": name}
    if parts:
        dtype = as_dtype(parts[0])
        kind = "float" if dtype.is_float else "unsigned" if dtype.is_unsigned else "signed"
        keys = [f"{operation} {dtype}", f"{operation} {kind}", operation]
        fields |= _fields(dtype, as_dtype(parts[-1]), dialect)
    templates = {**_TEMPLATES, **dialect.helper_templates}
    template = next(templates[key] for key in keys if key in templates)
    text = Template(textwrap.dedent(template).strip()).substitute(fields)
    return f"{dialect.helper_qualifiers} {text}"


def _fields(dtype: DType, source: DType, dialect: Dialect) -> dict[str, str]:
    least, greatest = dtype.limits
    point = ".0f" if source == "float32" else ".0"
    return {
        "dtype": dtype,
        "T": dialect.type_name(dtype),
        "S": dialect.type_name(source),
        "U": dialect.type_name(as_dtype(f"uint{max(dtype.bits, 8)}")),
        "W": dialect.type_name(as_dtype(f"uint{max(dtype.bits, 32)}")),
        "bits": str(dtype.bits),
        "least": f"INT{dtype.bits}_MIN" if least else "0",
        "below": f"{least - 1}{point}",
        "above": f"{greatest + 1}{point}",
    } | {name: dialect.math_function(name, dtype) for name in ("exp", "fabs", "pow", "sqrt")}
