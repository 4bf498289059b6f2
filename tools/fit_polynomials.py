"""Fits the polynomials of the inline floating-point functions. Needs mpmath.

python tools/fit_polynomials.py > src/tenloom/codegen/llvm/math/coefficients.py
"""

from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp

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
)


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


if __name__ == "__main__":
    main()
