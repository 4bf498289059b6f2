"""The names that C and its library have taken."""

from __future__ import annotations


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


KEYWORDS = _names("""
    alignas alignof asm auto bool break case char const constexpr continue default do double else
    enum extern false float for goto if inline int long nullptr register restrict return short
    signed sizeof static static_assert struct switch thread_local true typedef typeof union unsigned
    void volatile while
""")

CPP_KEYWORDS = _names("""
    and and_eq bitand bitor catch class compl concept consteval constinit const_cast co_await
    co_return co_yield decltype delete dynamic_cast explicit export friend mutable namespace new
    noexcept not not_eq operator or or_eq private protected public reinterpret_cast requires
    static_cast template this throw try typeid typename using virtual xor xor_eq
""")

# Those that no pattern gives away. They may come from a header that imported code includes.
MACROS = _names("""
    BUFSIZ EDOM EOF ERANGE INFINITY NAN NULL complex errno linux math_errhandling noreturn stderr
    stdin stdout unix
""")

_REAL_FUNCTIONS = _names("""
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 expm1 fabs
    fdim floor fma fmax fmin fmod frexp hypot ilogb ldexp lgamma llrint llround log log10 log1p log2
    logb lrint lround modf nan nearbyint nextafter nexttoward pow remainder remquo rint round
    scalbln scalbn sin sinh sqrt tan tanh tgamma trunc
""")

# What each header declares, as far as a kernel may use it.
HEADERS = {
    "ctype.h": _names("""
        isalnum isalpha isblank iscntrl isdigit isgraph islower isprint ispunct isspace isupper
        isxdigit tolower toupper
    """),
    "math.h": {name + suffix for name in _REAL_FUNCTIONS for suffix in ("", "f", "l")}
    | _names("INFINITY NAN fpclassify isfinite isinf isnan isnormal signbit"),
    "stdbool.h": _names("bool false true"),
    "stdint.h": _names("int32_t"),
    "stdio.h": _names("""
        fflush fprintf fputc fputs fwrite printf putc putchar puts scanf snprintf sprintf sscanf
    """),
    "stdlib.h": _names("""
        NULL abort abs aligned_alloc atexit atof atoi atol atoll bsearch calloc div exit free getenv
        labs ldiv llabs lldiv malloc qsort rand realloc srand strtod strtof strtol strtoll strtoul
        strtoull system
    """),
    "string.h": _names("""
        memchr memcmp memcpy memmove memset strcat strchr strcmp strcoll strcpy strcspn strerror
        strlen strncat strncmp strncpy strpbrk strrchr strspn strstr strtok strxfrm
    """),
}
LIBRARY = frozenset(name for names in HEADERS.values() for name in names)
