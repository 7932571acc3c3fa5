"""Writes linalg_values.json: hard matrices, with mpmath's results at 80 digits and SciPy's least squares."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mpmath
import numpy as np
import scipy.linalg

mpmath.mp.dps = 80
random = np.random.default_rng(1)


def rounded(values: Any) -> Any:
    return np.array(values.tolist() if isinstance(values, mpmath.matrix) else values, dtype=float)


def whole_numbers(rows: int, columns: int) -> Any:
    return random.integers(-4, 5, (rows, columns)).astype(float)


def cofactors(a: Any) -> Any:
    def minor(i: int, j: int) -> Any:
        return mpmath.det(mpmath.matrix(np.delete(np.delete(a, i, 0), j, 1).tolist()))

    return [[(-1) ** (i + j) * minor(i, j) for j in range(len(a))] for i in range(len(a))]


def cases() -> Iterator[tuple[str, str, list[Any], Any, float]]:
    """Yield the call, a name, the inputs, the result, and the error allowed in units of its rounding."""
    hilbert = scipy.linalg.hilbert(7)
    wilkinson = np.diag(np.abs(np.arange(-5.0, 6))) + np.eye(11, k=1) + np.eye(11, k=-1)
    low_rank = whole_numbers(6, 2) @ whole_numbers(2, 5)
    kahan = np.diag(0.6 ** np.arange(8)) @ (np.eye(8) - 0.8 * np.triu(np.ones((8, 8)), 1))
    general = whole_numbers(5, 5)
    for name, a in {"Hilbert": hilbert, "Wilkinson": wilkinson, "rank 2": low_rank @ low_rank.T}.items():
        yield "eigh", name, [a], sorted(mpmath.eigsy(mpmath.matrix(a.tolist()), eigvals_only=True)), 8
    for name, a in {"Hilbert": hilbert, "Kahan": kahan, "rank 2": low_rank, "huge": general * 1e300}.items():
        yield "svd", name, [a], list(mpmath.svd_r(mpmath.matrix(a.tolist()), compute_uv=False)), 8
    for name, a in {"Hilbert": hilbert, "Kahan": kahan, "general": general}.items():
        exact, b, condition = mpmath.matrix(a.tolist()), whole_numbers(len(a), 1), np.linalg.cond(a)
        yield "solve", name, [a, b], mpmath.lu_solve(exact, mpmath.matrix(b.tolist())), condition
        yield "inverse", name, [a], exact**-1, condition
        yield "det", name, [a], mpmath.det(exact), condition
        yield "log_abs_det", name, [a], mpmath.log(abs(mpmath.det(exact))), condition
        yield "qr", name, [a], mpmath.cholesky(exact.T * exact).T, condition
    yield "cholesky", "Hilbert", [hilbert], mpmath.cholesky(mpmath.matrix(hilbert.tolist())), 2e4
    vandermonde = np.vander(np.linspace(0, 1, 12), 6)
    for name, a in {"rank 2": low_rank, "wide": whole_numbers(3, 6), "Vandermonde": vandermonde}.items():
        b = whole_numbers(len(a), 2)
        yield "lstsq", name, [a, b], scipy.linalg.lstsq(a, b, cond=1e-14)[0], 4e3 if a is vandermonde else 32
    singular = whole_numbers(5, 4) @ whole_numbers(4, 5)
    for name, a in {"rank 4": singular, "nilpotent": np.eye(5, k=1), "general": general}.items():
        yield "cofactors", name, [a], cofactors(a), 64
    for name, a, allowed in [
        ("Moler and Van Loan's", np.array([[-49.0, 24], [-64, 31]]), 1024),
        ("far from normal", np.array([[1, 1e12], [0, -1]]), 8),
        ("decay", -60 * np.eye(3) + whole_numbers(3, 3), 512),
        ("rotation", np.array([[0.0, 100], [-100, 0]]), 256),
        ("tiny", general * 1e-9, 2),
    ]:
        yield "expm", name, [a], mpmath.expm(mpmath.matrix(a.tolist())), allowed


def described(values: Any) -> dict[str, Any]:
    return {"shape": rounded(values).shape, "values": rounded(values).ravel().tolist()}


def main() -> None:
    lines = [
        json.dumps(
            {"call": call, "name": name, "inputs": [described(a) for a in inputs]}
            | {"result": described(result), "units": round(allowed)}
        )
        for call, name, inputs, result, allowed in cases()
    ]
    Path(__file__).with_name("linalg_values.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()
