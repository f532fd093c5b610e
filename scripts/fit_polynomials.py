"""Derives the math library's constants and polynomials.

    python scripts/fit_polynomials.py > src/tilecast/lowering/scalar/coefficients.py

Each polynomial is the shortest whose minimax error, found by Remez's exchange on a grid, is within its allowance.
"""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp
import numpy as np

mp.mp.prec = 200
POINTS = 300
TWO_OVER_PI_BITS = 1280
PRECISIONS = {"float32": 24, "float64": 53}
ERF_LIMITS = {"float32": 4.0, "float64": 6.0}
TANH_LIMIT = 9.25


@dataclass(frozen=True)
class Fit:
    """`weight` turns the polynomial's error into a relative one, and `allowance` counts units of 2**-precision."""

    name: str
    meaning: str
    low: float
    high: float
    function: Callable
    weight: Callable
    allowance: float


def odd(name: str, function: Callable, limit: float, allowance: float) -> Fit:
    def series(z):
        return (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z

    meaning = f"{name.lower()}(x) = x + x**3 * p(x**2)"
    return Fit(name, meaning, 0, limit**2, series, lambda z: z / (1 + z * series(z)), allowance)


def fits(dtype: str) -> list[Fit]:
    half_ln2, quarter_pi, s_squared = 0.3467, 0.792, 0.02944

    def exp_series(x):
        return (mp.expm1(x) - x) / x**2

    def exp2_series(x):
        return (2**x - 1) / x

    def log_series(z):
        return (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z

    def erf_ratio(z):
        return mp.erf(mp.sqrt(z)) / mp.sqrt(z)

    return [
        Fit("EXP", "exp(x) = 1 + x + x**2 * p(x)", -half_ln2, half_ln2, exp_series, lambda x: x**2 / mp.exp(x), 0.2),
        Fit("EXPM1", "expm1(x) = x + x**2 * p(x)", -half_ln2, half_ln2, exp_series, lambda x: x**2 / mp.expm1(x), 0.3),
        Fit("EXP2", "2**x = 1 + x * p(x)", -0.5, 0.5, exp2_series, lambda x: x / 2**x, 0.2),
        Fit("ROUGH_EXP2", "the same, with one term fewer", -0.5, 0.5, exp2_series, lambda x: x / 2**x, 2),
        odd("SINH", mp.sinh, 1, 0.5),
        Fit("ERF", "erf(x) = x + x * p(x**2)", 0, 1, lambda z: erf_ratio(z) - 1, lambda z: 1 / erf_ratio(z), 0.5),
        Fit(
            "LOG2_ERFC",
            "log2(erfc(1 + x)) = p(x)",
            0,
            ERF_LIMITS[dtype] - 1,
            lambda x: mp.log(mp.erfc(1 + x), 2),
            lambda x: mp.erfc(1 + x) * mp.ln2 + mp.mpf(2) ** (4 - PRECISIONS[dtype]),
            0.5,
        ),
        Fit(
            "LOG", "2 * atanh(x) = 2 * x + x**3 * p(x**2)", 0, s_squared, lambda z: 2 * log_series(z), lambda z: z, 0.2
        ),
        Fit(
            "LONG_LOG",
            "3 * atanh(x) = 3 * x + x**3 + x**5 * p(x**2)",
            0,
            s_squared,
            lambda z: (3 * log_series(z) - 1) / z,
            lambda z: z**2 / 3,
            2**-10 if dtype == "float32" else 2**-13,
        ),
        odd("SIN", mp.sin, quarter_pi, 0.2),
        Fit(
            "COS",
            "cos(x) = 1 - x**2 / 2 + x**4 * p(x**2)",
            0,
            quarter_pi**2,
            lambda z: (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2,
            lambda z: z**2 / mp.cos(mp.sqrt(z)),
            0.2,
        ),
        odd("TAN", mp.tan, quarter_pi, 0.2),
        odd("ASIN", mp.asin, 0.5, 0.2),
        odd("ATAN", mp.atan, 1, 0.3),
    ]


def remez(points: list, values: list, weights: list, count: int) -> tuple[list, mp.mpf]:
    """The `count` coefficients with the least weighted error at the points, and that error."""
    chosen = [round((k + 0.5) * (POINTS - 1) / (count + 1.3)) for k in range(count + 1)]
    for _ in range(40):
        rows = [[points[i] ** j for j in range(count)] + [(-1) ** k / weights[i]] for k, i in enumerate(chosen)]
        *terms, level = mp.lu_solve(rows, [values[i] for i in chosen])
        errors = [(mp.fdot(terms, powers(x, count)) - y) * w for x, y, w in zip(points, values, weights)]
        worst = max(map(abs, errors))
        if worst < 1.02 * abs(level):
            return terms, worst
        chosen = []
        for i, error in enumerate(errors):
            if not chosen or (error > 0) != (errors[chosen[-1]] > 0):
                chosen.append(i)
            elif abs(error) > abs(errors[chosen[-1]]):
                chosen[-1] = i
        while len(chosen) > count + 1:
            chosen.pop(0 if abs(errors[chosen[0]]) < abs(errors[chosen[-1]]) else -1)
    raise ArithmeticError("the exchange did not settle")


def powers(x: mp.mpf, count: int) -> list:
    found = [mp.mpf(1)]
    while len(found) < count:
        found.append(found[-1] * x)
    return found


def shortest(fit: Fit, dtype: str) -> list[str]:
    spread = [(1 - mp.cospi((k + mp.mpf(0.5)) / POINTS)) / 2 for k in range(POINTS)]
    points = [fit.low + (fit.high - fit.low) * each for each in spread]
    values, weights = [fit.function(x) for x in points], [abs(fit.weight(x)) for x in points]
    count = 2
    while True:
        terms, error = remez(points, values, weights, count)
        excess = error / (fit.allowance * 2.0 ** -PRECISIONS[dtype])
        if excess <= 1:
            return [str(np.dtype(dtype).type(float(term))) for term in terms]
        count += max(1, int(mp.log(excess, 2)) // 10)


def half_tanh() -> list[list[str]]:
    """p and q for which a = x + x**3 * p(x**2) and b = 1 + x**2 * q(x**2) have the ratio 2 * tanh(x / 2), in float32.

    Least squares, weighted again and again by its own errors (Lawson's method), tends to the minimax fit. The errors
    are those of the tanh(x) that follows from a and b.
    """
    x = np.linspace(0.01, TANH_LIMIT, 4000)
    ratio, exact, square = 2 * np.tanh(x / 2), np.tanh(x), x * x
    columns = np.stack([x * square**k for k in (1, 2)] + [-ratio * square**k for k in (1, 2, 3)], axis=1)
    sensitivity = (1 - ratio**2 / 4) / (1 + ratio**2 / 4) ** 2 / exact
    b, emphasis = np.ones_like(x), np.ones_like(x)
    for step in range(300):
        weights = sensitivity / b * np.sqrt(emphasis)
        scales = np.abs(columns * weights[:, None]).max(axis=0)
        terms = np.linalg.lstsq(columns * weights[:, None] / scales, (ratio - x) * weights)[0] / scales
        a, b = x * np.polyval([*terms[1::-1], 1], square), np.polyval([*terms[:1:-1], 1], square)
        if step > 5:
            emphasis *= np.abs(a * b / (a * b + (b - a / 2) ** 2) / exact - 1)
            emphasis /= emphasis.mean()
    return [[str(np.float32(term)) for term in part] for part in (terms[:2], terms[2:])]


def wrapped(text: str, indent: int) -> str:
    return textwrap.fill(text, 120, initial_indent=" " * indent, subsequent_indent=" " * indent)


def main() -> None:
    print('"""Constants, and polynomials with the constant term first. Written by scripts/fit_polynomials.py."""\n')
    print("from fractions import Fraction\n\nfrom tilecast.dtypes import float32, float64\n\n# fmt: off")
    print(f'LN2 = Fraction("{mp.nstr(mp.log(2), 45)}")\nLN10 = Fraction("{mp.nstr(mp.log(10), 45)}")\n')
    with mp.workprec(TWO_OVER_PI_BITS + 64):
        digits = f"{int(mp.ldexp(2 / mp.pi, TWO_OVER_PI_BITS)):x}"
    lines = "\n".join(f'    "{line}"' for line in textwrap.wrap(digits, 80))
    print(f"TWO_OVER_PI_BITS = {TWO_OVER_PI_BITS}\nTWO_OVER_PI = int(\n{lines},\n    16,\n)\n")
    print("# From here on, erf rounds to 1")
    print(f"ERF_LIMIT = {{{', '.join(f'{dtype}: {limit}' for dtype, limit in ERF_LIMITS.items())}}}")
    for pair in zip(*map(fits, PRECISIONS)):
        print(f"\n# {pair[0].meaning}\n{pair[0].name} = {{")
        for fit, dtype in zip(pair, PRECISIONS):
            terms = ", ".join(shortest(fit, dtype))
            line = f"    {dtype}: ({terms}),"
            print(line if len(line) <= 120 else f"    {dtype}: (\n{wrapped(terms + ',', 8)}\n    ),")
        print("}")
    above, below = map(", ".join, half_tanh())
    print("\n# In float32, 2 * tanh(x / 2) = (x + x**3 * p(x**2)) / (1 + x**2 * q(x**2)), until tanh(x) rounds to 1")
    print(f"HALF_TANH_ABOVE = ({above})\nHALF_TANH_BELOW = ({below})\nTANH_LIMIT = {TANH_LIMIT}")
    print("# fmt: on")


if __name__ == "__main__":
    main()
