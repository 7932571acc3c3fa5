"""The peer's twin of least_time.h."""

import time
from collections.abc import Callable

LEAST_RUNS = 4


def least_microseconds(step: Callable[[], object], seconds: float) -> float:
    least, spent, runs = float("inf"), 0.0, 0
    while runs < LEAST_RUNS or spent < seconds:
        start = time.perf_counter()
        step()
        taken = time.perf_counter() - start
        least, spent, runs = min(least, taken), spent + taken, runs + 1
    return least * 1e6
