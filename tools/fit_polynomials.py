"""Fits the polynomials of the inline floating-point functions. Needs mpmath.

python tools/fit_polynomials.py > src/tenloom/codegen/llvm/math/coefficients.py
"""

from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp
import numpy as np

# The normal equations in powers of x lose tens of digits.
mp.mp.dps = 100
PRECISION = {"float": 24, "double": 53}
POINTS = 200
ROUNDS = 30


@dataclass(frozen=True)
class Problem:
    """Approximate `function`. An error of e in it is a relative error of `weight` * e in use."""

    name: str
    formula: str
    function: Callable
    weight: Callable
    interval: dict[str, tuple[float, float]]
    terms: dict[str, int]


PROBLEMS = (
    Problem(
        "EXPM1",
        "exp(r) - 1 = r + r^2 P(r)",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / abs(mp.expm1(r)),
        {"float": (-0.3467, 0.3467), "double": (-0.3466, 0.3466)},
        {"float": 5, "double": 10},
    ),
    Problem(
        "ATANH",
        "2 atanh(s) = 2 s + s^3 P(s^2)",
        lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z,
        lambda z: z / 2,
        {"float": (0, 0.02944), "double": (0, 0.02944)},
        {"float": 3, "double": 7},
    ),
    Problem(
        "LOG_ERFC",
        "log(1 - erf(x)) = x P(x) - x",
        lambda x: mp.log(mp.erfc(x)) / x + 1,
        lambda x: x * mp.erfc(x) / mp.erf(x),
        {"float": (0, 4), "double": (0, 6)},
        {"float": 9, "double": 25},
    ),
    Problem(
        "ATANH_TAIL",
        "2 atanh(s) = 2 s + 2/3 s^3 + s^5 P(s^2)",
        lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2 - 2 * z / 3) / z**2,
        lambda z: z**2 / 2,
        {"float": (0, 0.02944), "double": (0, 0.02944)},
        {"float": 3, "double": 7},
    ),
    Problem(
        "SINH",
        "sinh(x) = x + x^3 P(x^2)",
        lambda z: (mp.sinh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z,
        {"float": (0, 1), "double": (0, 1)},
        {"float": 4, "double": 7},
    ),
    Problem(
        "SIN",
        "sin(r) = r + r^3 P(r^2)",
        lambda z: (mp.sin(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z,
        {"float": (0, 0.63), "double": (0, 0.617)},
        {"float": 3, "double": 6},
    ),
    Problem(
        "COS",
        "cos(r) = 1 - r^2 / 2 + r^4 P(r^2)",
        lambda z: (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2,
        lambda z: z**2 / mp.cos(mp.sqrt(z)),
        {"float": (0, 0.63), "double": (0, 0.617)},
        {"float": 3, "double": 6},
    ),
    Problem(
        "ASIN",
        "asin(x) = x + x^3 P(x^2)",
        lambda z: (mp.asin(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z,
        {"float": (0, 0.25), "double": (0, 0.25)},
        {"float": 5, "double": 12},
    ),
    Problem(
        "ATAN",
        "atan(x) = x + x^3 P(x^2)",
        lambda z: (mp.atan(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / mp.atan(mp.sqrt(z)),
        {"float": (0, 1), "double": (0, 1)},
        {"float": 9, "double": 20},
    ),
)
ERF_PIECES, ERF_TERMS = 16, 6


def erf_piece(number: int) -> list[float]:
    """The float32 polynomial in t for erf(number / 4 + t), where t is within 1/8 of zero."""
    centre = mp.mpf(number) / 4
    # The first piece has no constant term, so that its error is relative down to zero.
    power = int(number == 0)
    problem = Problem(
        "",
        "",
        lambda t: mp.erf(centre + t) / t**power,
        lambda t: t**power / mp.erf(centre + t),
        {"float": (-0.125 if number else 0, 0.125)},
        {"float": ERF_TERMS - power},
    )
    return [0.0] * power + fit(problem, "float")[0]


def fit(problem: Problem, element: str) -> tuple[list[float], float]:
    """The coefficients, lowest power first, and the greatest relative error that they leave."""
    (low, high), terms = problem.interval[element], problem.terms[element]
    xs = [low + (high - low) * mp.sin(mp.pi / 2 * (i + 0.5) / POINTS) ** 2 for i in range(POINTS)]
    columns = [[problem.weight(x) * x**power for x in xs] for power in range(terms)]
    wanted = [problem.weight(x) * problem.function(x) for x in xs]

    def errors(coefficients):
        rows = zip(*columns[: len(coefficients)], strict=True)
        return [y - mp.fdot(row, coefficients) for y, row in zip(wanted, rows, strict=True)]

    # Lawson's iteration: least squares, with ever more emphasis on the points that fit worst.
    emphasis = [mp.mpf(1)] * POINTS
    for _ in range(ROUNDS):
        stressed = [[e * v for e, v in zip(emphasis, column, strict=True)] for column in columns]
        gram = mp.matrix([[mp.fdot(a, b) for b in columns] for a in stressed])
        moments = mp.matrix([mp.fdot(a, wanted) for a in stressed])
        left = errors(list(mp.lu_solve(gram, moments)))
        worst = max(map(abs, left))
        emphasis = [e * abs(error) / worst for e, error in zip(emphasis, left, strict=True)]

    # Round one coefficient at a time, and let the later ones make up for it.
    rounded = []
    for i in range(terms):
        exact = mp.lu_solve(gram[i:, i:], moments[i:, 0])[0]
        rounded.append(float(mp.fadd(exact, 0, prec=PRECISION[element])))
        moments -= gram[:, i] * rounded[i]
    return rounded, float(max(map(abs, errors(rounded))))


def main() -> None:
    print('"""Polynomials P, lowest power first. tools/fit_polynomials.py writes this file."""')
    for problem in PROBLEMS:
        print(f"\n# {problem.formula}\n{problem.name} = {{")
        for element in PRECISION:
            coefficients, error = fit(problem, element)
            low, high = problem.interval[element]
            print(f"    # From {low} to {high}, it adds a relative error of {error:.1e}.")
            print(f'    "{element}": (', *(f"        {c!r}," for c in coefficients), sep="\n")
            print("    ),")
        print("}")
    print("\n# erf(n / 4 + t) = P(t) in float32, with a row for each n\n# fmt: off\nERF_PIECES = (")
    for number in range(ERF_PIECES):
        print(f"    ({', '.join(str(np.float32(c)) for c in erf_piece(number))}),")
    print(")\n# fmt: on")


if __name__ == "__main__":
    main()
