"""Writes the polynomials of the special functions. It needs mpmath.

    python scripts/fit_special.py > src/kernels/common/special_fits.h && scripts/format

Each is a Chebyshev series, cut where the rest is a fraction of an ulp, and expanded in powers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mpmath import mp

Real = Any  # mpmath has no type hints
mp.dps = 80
NODES = 48

HEAD = """\
// Written by scripts/fit_special.py. Change that, not this.
#pragma once

#include "kernels/common/polynomial.h"

namespace tape::detail {

template <class Math>
struct SpecialFits {
using V = typename Math::Value;
using T = typename Math::Element;
"""
TAIL = """\
};

}  // namespace tape::detail"""


@dataclass
class Fit:
    name: str
    meaning: str
    function: Callable[[Real], Real]
    low: float
    high: float
    slack: float = 1  # how much smaller it is than the sum that it goes into

    def powers(self, bits: int) -> list[Real]:
        """Return the coefficients, highest power first, for a relative error below 2^-bits."""
        middle, radius = (mp.mpf(self.high) + self.low) / 2, (mp.mpf(self.high) - self.low) / 2
        angles = [mp.pi * (i + 0.5) / NODES for i in range(NODES)]
        values = [self.function(middle + radius * mp.cos(angle)) for angle in angles]
        series = [mp.fdot(values, [mp.cos(k * angle) for angle in angles]) * 2 / NODES for k in range(NODES)]
        series[0] /= 2
        allowed = self.slack * min(map(abs, values)) / 2**bits
        count = next(k for k in range(2, NODES) if sum(map(abs, series[k:])) < allowed)
        total = [mp.zero] * count
        # T(-1) is T(1), which starts the recurrence.
        before = [-middle / radius, 1 / radius, *[mp.zero] * count]
        current = [mp.one, *[mp.zero] * (count + 1)]
        for weight in series[:count]:
            total = [t + weight * c for t, c in zip(total, current, strict=False)]
            terms = zip([0, *current], current, before, strict=False)
            before, current = current, [2 * (lower - middle * c) / radius - b for lower, c, b in terms]
        return total[::-1]


DIGAMMA_ZERO = mp.findroot(mp.digamma, 1.5)


def log_gamma_far(t: Real) -> Real:
    x = 1 / mp.sqrt(t)
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def digamma_near(t: Real) -> Real:
    x = t + 1.5
    return x * mp.digamma(x) / (x - DIGAMMA_ZERO)


def digamma_far(t: Real) -> Real:
    x = 1 / mp.sqrt(t)
    return (mp.log(x) - 0.5 / x - mp.digamma(x)) / t


def trigamma_far(t: Real) -> Real:
    x = 1 / mp.sqrt(t)
    return (mp.psi(1, x) - 1 / x - t / 2) * x / t


def erfc_growth(t: Real) -> Real:
    x = 3 / (0.5 - t) - 3
    return (mp.exp(-x * x) / mp.erfc(x) - 1) / x


def erfinv_ratio(w: Real) -> Real:
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def erfinv_tail(t: Real) -> Real:
    root = 1 / (t + 0.3125)
    return erfinv_ratio(root * root) / root


FITS = [
    Fit("log_gamma_near", "lgamma(2 + t) / t", lambda t: mp.loggamma(2 + t) / t, -0.5, 0.5),
    Fit("log_gamma_far", "x (lgamma(x) - Stirling's formula), at t = 1 / x^2", log_gamma_far, 0, 1 / 64, 500),
    Fit("digamma_near", "x digamma(x) / (x - its zero), at t = x - 3/2", digamma_near, -0.5, 0.5),
    Fit("digamma_far", "x^2 (log(x) - 1 / 2x - digamma(x)), at t = 1 / x^2", digamma_far, 0, 1 / 64, 500),
    Fit("trigamma_far", "x^3 (trigamma(x) - 1 / x - 1 / 2x^2), at t = 1 / x^2", trigamma_far, 0, 1 / 64, 200),
    Fit("erfc_growth", "(exp(-x^2) / erfc(x) - 1) / x, at t = 1/2 - 3 / (x + 3)", erfc_growth, -0.5, 0.5),
    Fit("erfinv_middle", "erfinv(x) / x, at t = -log(1 - x^2) - 2", lambda t: erfinv_ratio(t + 2), -2, 2),
    Fit(
        "erfinv_tail",
        "erfinv(x) / (x s), at t = 1 / s - 5/16 with s^2 = -log(1 - x^2)",
        erfinv_tail,
        -0.15,
        0.1875,
    ),
]


def listed(values: list[Real], digits: int) -> str:
    return ", ".join(f"{float(value):.{digits - 1}e}" for value in values)


def main() -> None:
    print(HEAD)
    print("// The zero of digamma, less 1, as the sum of two numbers.")
    print(f"static constexpr T digamma_zero = T({float(DIGAMMA_ZERO - 1)!r});")
    rest = float(DIGAMMA_ZERO - 1 - float(DIGAMMA_ZERO - 1))
    print(
        f"static constexpr T digamma_zero_rest = T(({float(DIGAMMA_ZERO - 1)!r} - digamma_zero) + {rest!r});"
    )
    for fit in FITS:
        print(f"\n// {fit.meaning}, for t in [{fit.low}, {fit.high}].")
        print(f"TAPE_ANY_DEVICE static V {fit.name}(V t) {{\nif constexpr (sizeof(T) == 4) {{")
        print(f"return polynomial_at<Math>(t, {listed(fit.powers(25), 9)});\n}} else {{")
        print(f"return polynomial_at<Math>(t, {listed(fit.powers(54), 17)});\n}}\n}}")
    print("\n// 1 / gamma(1 + t) to 106 bits, for t in [-0.5, 0.5].")
    print("TAPE_ANY_DEVICE static PreciseHorner reciprocal_gamma(double t) {\nPreciseHorner sum;")
    for power in Fit("", "", lambda t: mp.rgamma(1 + t), -0.5, 0.5).powers(106):
        print(f"sum.step(t, {{{listed([power, power - float(power)], 17)}}});")
    print("return sum;\n}")
    print(TAIL)


if __name__ == "__main__":
    main()
