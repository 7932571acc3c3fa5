"""Writes the values of special_test.cpp: python make_special_values.py > special_values.txt

A line is a function, x, and the value there. mpmath's lines go on with three derivatives. SciPy's lines, at
the poles and the ends, have none.

special_values.txt is from mpmath 1.4.1 and SciPy 1.17.1.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from mpmath import mp
from scipy import special

Real = Any  # mpmath has no type hints
mp.dps = 250


def single(*points: float) -> list[float]:
    """Round the points to float32, so that they test both dtypes."""
    return [float(np.float32(x)) for x in points]


def polygamma(order: int, x: Real) -> Real:
    if order == -1:
        return mp.loggamma(x).real
    steps = max(0, 1 - int(x))
    poles = mp.fsum((x + k) ** (-order - 1) for k in range(steps))
    return mp.psi(order, x + steps) - (-1) ** order * mp.factorial(order) * poles


def gamma_family(order: int, x: Real) -> list[Real]:
    return [polygamma(order + k, x) for k in range(4)]


def erfc(x: Real) -> list[Real]:
    slope = -2 / mp.sqrt(mp.pi) * mp.exp(-x * x)
    return [mp.erfc(x), slope, -2 * x * slope, (4 * x * x - 2) * slope]


def erfinv(x: Real) -> list[Real]:
    y = mp.erfinv(x)
    slope = mp.sqrt(mp.pi) / 2 * mp.exp(y * y)
    return [y, slope, 2 * y * slope**2, (2 + 8 * y * y) * slope**3]


def log_ndtr(x: Real) -> list[Real]:
    r = mp.npdf(x) / mp.ncdf(x)
    value = mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))
    return [value, r, -r * (x + r), r * ((x + r) * (x + 2 * r) - 1)]


GAMMA = single(
    1e-40, 1e-8, 0.3, 0.5, 1, 1.49, 2.5, 7.99, 8, 100, 1e10, 1e30, -1e-8, -0.2, -0.5, -7.01, -200.3
)
LGAMMA_ZEROS = [*single(1.000001, 1.999999, 2, -2.4570247), 1 - 1e-12, -2.4570247382208, -3.955294284858598]
DIGAMMA_ZEROS = [*single(1.4616321, -0.504083), 1.4616321449683623, -0.5040830082644554, -2.610720868444]
LEFT_TAIL = single(-0.7, -0.8, -2, -9, -40, -1e3, -1e5, -1e10, -1e15)
CASES: list[tuple[str, Callable[[Real], list[Real]], list[float]]] = [
    ("lgamma", partial(gamma_family, -1), [*GAMMA, *LGAMMA_ZEROS, 0.49999999999999994, 5e-324, 1e300]),
    ("digamma", partial(gamma_family, 0), [*GAMMA, *DIGAMMA_ZEROS, 1e300]),
    ("polygamma5", partial(gamma_family, 5), single(1e-3, 0.7, 12, 14, 1e4, -0.25, -3.5, -3.500001)),
    ("polygamma30", partial(gamma_family, 30), single(0.1, 3, 25, 60, -1.5, -2.4)),
    ("polygamma200", partial(gamma_family, 200), single(1, 5, 70, 300, 2000, -0.3)),
    ("polygamma1000", partial(gamma_family, 1000), single(200, 370, 700)),
    ("erfc", erfc, single(-5, -0.3, 0, 1e-20, 0.5, 2, 4.1, 9.1, 9.9, 20.3, 26.1, 26.6)),
    ("erfinv", erfinv, [*single(0, 1e-40, 1e-20, -0.3, 0.99, 0.991, 1 - 2**-24), 1 - 2**-40, 2**-53 - 1]),
    ("log_ndtr", log_ndtr, [*LEFT_TAIL, *single(-1e-9, 0, 0.4, 3, 9.1, 12.7, 30.3, 37.1, 40)]),
]
POLES = [0.0, -0.0, -1, -2, -(2.0**100), math.inf, -math.inf, math.nan]
EDGES: list[tuple[str, Callable[[float], float], list[float]]] = [
    ("lgamma", special.gammaln, POLES),
    ("digamma", special.digamma, POLES),
    *((f"polygamma{n}", partial(special.polygamma, n), POLES) for n in range(3)),
    ("erfc", special.erfc, [2.0**100, -(2.0**100), math.inf, -math.inf, math.nan]),
    ("erfinv", special.erfinv, [1, -1, 1.5, -2, math.inf, -math.inf, math.nan]),
    ("log_ndtr", special.log_ndtr, [2.0**100, -1e300, math.inf, -math.inf, math.nan]),
]

if __name__ == "__main__":
    for name, derivatives, points in CASES:
        for x in points:
            print(name, x, *map(float, derivatives(mp.mpf(x))))
    for name, function, points in EDGES:
        for x in points:
            print(name, x, float(function(x)))
