"""The built-in functions that a `Call` may name. Each means what NumPy's or C's namesake does."""

# Float arguments, and a result, all of one type. `round` and `nearbyint` round halves to even.
FLOAT_UNARY = frozenset(
    {"exp", "exp2", "exp10", "expm1", "log", "log2", "log10", "log1p", "sqrt", "rsqrt", "sigmoid"}
    | {"erf", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh"}
    | {"acosh", "atanh", "floor", "ceil", "trunc", "round", "nearbyint"}
)
FLOAT_BINARY = frozenset({"pow", "atan2", "hypot", "copysign", "nextafter"})

# An integer, and a result of its type. `clz` of zero is the width.
INTEGER_UNARY = frozenset({"popcount", "clz"})

# Of float32 or float64, with their numbers of arguments. Each gives the same bits wherever it is in
# a kernel. `multiply_add(a, b, c)` is `a * b + c`, fused either always or never, as the target
# has it. `rounded_product(a, b)` is `a * b`, never fused into a sum.
MULTIPLY_ADD, ROUNDED_PRODUCT = "multiply_add", "rounded_product"
PINNED = {MULTIPLY_ADD: 3, ROUNDED_PRODUCT: 2}

# `dot_product(total, a0, a1, ..., b0, b1, ...)` adds each `a * b` to an int32 or a float32, in that
# type and in any order. Subnormal floats may count as zero.
DOT_PRODUCT = "dot_product"

# `abs` takes a float or a signed integer. `reinterpret` keeps the bits and changes the type.
OTHER = frozenset({"abs", "reinterpret", DOT_PRODUCT, *PINNED})

ALL = FLOAT_UNARY | FLOAT_BINARY | INTEGER_UNARY | OTHER
