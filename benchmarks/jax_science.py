"""JAX's side of the science, stencil and linalg workloads, under jax.jit.

checksum NAME...                prints the version, and then each workload's checksum
time THREADS SECONDS NAME...    prints each workload's microseconds
"""

import functools
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import logsumexp

Arrays = tuple[Array, ...]
# All the data are arguments, so that XLA cannot fold them.
Problem = tuple[Callable[..., Any], tuple[Any, ...]]


def wave(shape: int | tuple[int, ...], c: float, scale: float = 1, offset: float = 0) -> Array:
    i = np.arange(np.prod(shape))
    return (offset + scale * np.sin(c * (i * (1 + i % 7)) + c)).reshape(shape)


def repeat(step: Callable[[Any], Any], state: Any, count: int) -> Any:
    return lax.scan(lambda before, _: (step(before), None), state, length=count)[0]


def gmm() -> Problem:
    d, k, n = 10, 25, 1000
    columns, rows = np.triu_indices(d, 1)

    def likelihood(p: Arrays, x: Array) -> Array:
        alphas, means, logs, entries = p[0], p[1], p[2][:, :d], p[2][:, d:]
        diagonal = jnp.exp(logs)
        q = jnp.zeros((k, d, d)).at[:, rows, columns].set(entries) + diagonal[:, :, None] * jnp.eye(d)
        z = jnp.einsum("kij,knj->kni", q, x - means[:, None])
        inner = (alphas + logs.sum(1))[:, None] - 0.5 * (z**2).sum(2)
        prior = 0.5 * ((diagonal**2).sum() + (entries**2).sum())
        return logsumexp(inner, 0).sum() - n * logsumexp(alphas) + prior

    p = wave(k, 1.1), wave((k, d), 1.3), wave((k, d + len(rows)), 1.7, 0.2)
    return jax.value_and_grad(likelihood), (p, wave((n, d), 0.7))


def bundle() -> Problem:
    def error(v: Array, feature: Array) -> Array:
        x, theta = v[11:14] - v[3:6], jnp.sqrt((v[:3] ** 2).sum())
        w, c = v[:3] / theta, jnp.cos(theta)
        seen = x * c + jnp.cross(w, x) * jnp.sin(theta) + w * ((w * x).sum() * (1 - c))
        flat = seen[:2] / seen[2]
        r2 = (flat**2).sum()
        return v[14] * (flat * (1 + v[9] * r2 + v[10] * r2**2) * v[6] + v[7:9] - feature)

    usual = np.array([0.3, -0.2, 0.4, 0, 0, 0, 4, 0, 0, 0, 0, 1, 1, 6, 1])
    return jax.vmap(jax.jacrev(error)), (wave((2000, 15), 0.9, 0.1) + usual, wave((2000, 2), 0.4))


def gp() -> Problem:
    n = 500

    def likelihood(theta: Array, x: Array, y: Array) -> Array:
        z = x * jnp.exp(-theta[:3])
        kernel = jnp.exp(theta[3] - 0.5 * ((z[:, None] - z) ** 2).sum(2)) + jnp.exp(theta[4]) * jnp.eye(n)
        factor = jnp.linalg.cholesky(kernel)
        return 0.5 * (solve_triangular(factor, y, lower=True) ** 2).sum() + jnp.log(jnp.diag(factor)).sum()

    theta = np.array([0.1, -0.2, 0.3, 0.2, -2])
    return jax.value_and_grad(likelihood), (theta, wave((n, 3), 0.61, 2), wave(n, 0.23))


def kalman() -> Problem:
    def likelihood(p: Arrays, ys: Array) -> Array:
        a, h, q, r = p[0], p[1], jnp.diag(jnp.exp(p[2])), jnp.diag(jnp.exp(p[3]))

        def step(state: Arrays, y: Array) -> tuple[Arrays, Array]:
            m, c = a @ state[0], a @ state[1] @ a.T + q
            v, ch = y - h @ m, c @ h.T
            s = h @ ch + r
            cofactors = s[::-1, ::-1] * np.array([[1.0, -1], [-1, 1]])
            det = 0.5 * (s * cofactors).sum()
            inverse = cofactors.T / det
            gain = ch @ inverse
            return (m + gain @ v, c - gain @ (h @ c)), 0.5 * (jnp.log(det) + v @ (inverse @ v))

        return lax.scan(step, (jnp.zeros(4), jnp.eye(4)), ys)[1].sum()

    transition = 0.9 * np.eye(4) + wave((4, 4), 0.8, 0.05)
    p = transition, wave((2, 4), 1.9), wave(4, 0.5, 0.3, -2), wave(2, 0.6, 0.3, -1)
    return jax.value_and_grad(likelihood), (p, wave((1000, 2), 0.31))


def hmc() -> Problem:
    def trajectory(start: Array, momentum: Array, y: Array, sigma: Array) -> Any:
        def density(q: Array) -> Array:
            mu, tau, eta = q[0], jnp.exp(q[1]), q[2:]
            fit = (((y - mu - tau * eta) / sigma) ** 2).sum()
            return q[1] - jnp.log1p((tau / 5) ** 2) - 0.5 * ((mu / 5) ** 2 + (eta**2).sum() + fit)

        def leapfrog(state: Arrays) -> Arrays:
            p = state[1] + 0.05 * jax.grad(density)(state[0])
            return state[0] + 0.05 * p, p

        return repeat(leapfrog, (start, momentum), 100)

    y, sigma = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    return trajectory, (wave(10, 0.45), wave(10, 0.85), y, sigma)


def pendulum() -> Problem:
    h = 0.01

    def final_size(p: Arrays) -> Array:
        def slope(y: Array) -> Array:
            return jnp.stack([y[1], -p[1] * jnp.sin(y[0]) - p[2] * y[1]])

        def step(y: Array) -> Array:
            k1 = slope(y)
            k2 = slope(y + h / 2 * k1)
            k3 = slope(y + h / 2 * k2)
            return y + h / 6 * (k1 + 2 * (k2 + k3) + slope(y + h * k3))

        return (repeat(step, p[0], 1000) ** 2).sum()

    return jax.value_and_grad(final_size), ((np.array([1.2, 0]), np.array(9.81), np.array(0.1)),)


def lj_forces() -> Problem:
    def energy(r: Array) -> Array:
        s6 = (1 / (((r[:, None] - r) ** 2).sum(2) + np.eye(64))) ** 3
        return 2 * ((1 - np.eye(64)) * (s6**2 - s6)).sum()

    lattice = np.indices((4, 4, 4)).reshape(3, -1).T
    return lambda r: -jax.grad(energy)(r), (1.1 * lattice + wave((64, 3), 0.83, 0.05),)


def jacobian_tall() -> Problem:
    slopes = jax.jacfwd(lambda p, t: p[0] * jnp.exp(-p[1] * t) + p[2] * jnp.sin(p[3] * t + p[4]) + p[5])
    return slopes, (wave(6, 0.33, 0.3, 1), np.linspace(0, 5, 2000))


def hessian_rosenbrock() -> Problem:
    curvature = jax.hessian(lambda v: (100 * (v[1:] - v[:-1] ** 2) ** 2 + (1 - v[:-1]) ** 2).sum())
    return curvature, (wave(500, 0.33),)


def per_example() -> Problem:
    of_one = jax.grad(lambda p, x, y: (jnp.tanh(x @ p[0] + p[1]) @ p[2] - y) ** 2)
    weights = wave((20, 32), 0.7, 0.3), wave(32, 0.9, 0.1), wave(32, 1.1, 0.3)
    return jax.vmap(of_one, (None, 0, 0)), (weights, wave((256, 20), 0.21), wave(256, 0.67))


def heat_left(start: Array) -> Array:
    def step(u: Array) -> Array:
        p = jnp.pad(u, 1)
        return u + 0.2 * (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * u)

    return jnp.square(repeat(step, start, 50)).sum()


def heat() -> Problem:
    return heat_left, (wave((64, 64), 0.3),)


def heat_gradient() -> Problem:
    return jax.grad(heat_left), (wave((128, 128), 0.3),)


def gray_scott() -> Problem:
    def laplacian(u: Array) -> Array:
        return jnp.roll(u, 1, 0) + jnp.roll(u, -1, 0) + jnp.roll(u, 1, 1) + jnp.roll(u, -1, 1) - 4 * u

    def step(state: Arrays) -> Arrays:
        u, v = state
        reaction = u * v * v
        return (
            u + 0.16 * laplacian(u) - reaction + 0.035 * (1 - u),
            v + 0.08 * laplacian(v) + reaction - 0.1 * v,
        )

    start = wave((100, 100), 0.3, 0.1, 0.8), wave((100, 100), 0.7, 0.1, 0.2)
    return lambda state: repeat(step, state, 50), (start,)


def burgers() -> Problem:
    def step(u: Array) -> Array:
        left, right = jnp.roll(u, 1), jnp.roll(u, -1)
        return u - 0.05 * u * (right - left) + 0.2 * (left - 2 * u + right)

    return lambda u: repeat(step, u, 200), (wave(1024, 0.3),)


def on_definite(call: Callable[[Array], Any], count: int, n: int) -> Problem:
    a = wave((count, n, n), 0.37)
    return call, (a + a.swapaxes(1, 2) + 2 * n * np.eye(n),)


def qr(a: Array) -> dict[str, Any]:
    q, r = jnp.linalg.qr(a)
    return {"compared": jnp.abs(jnp.diagonal(r, axis1=1, axis2=2)), "rest": q}


def eigh(a: Array) -> dict[str, Any]:
    values, vectors = jnp.linalg.eigh(a)
    return {"compared": values, "rest": vectors}


def svd(a: Array) -> dict[str, Any]:
    u, s, vt = jnp.linalg.svd(a, full_matrices=False)
    return {"compared": s, "rest": (u, vt)}


CALLS: dict[str, Callable[[Array], Any]] = {
    "cholesky": jnp.linalg.cholesky,
    "solve": lambda a: jnp.linalg.solve(a, a[:, :, :1]),
    "inverse": jnp.linalg.inv,
    "qr": qr,
    "eigh": eigh,
    "svd": svd,
}
SCIENCE = gmm, bundle, gp, kalman, hmc, pendulum, lj_forces, jacobian_tall, hessian_rosenbrock, per_example
WORKLOADS: dict[str, Callable[[], Problem]] = {
    **{f"science.{make.__name__}": make for make in SCIENCE},
    **{f"stencil.{make.__name__}": make for make in (heat, heat_gradient, gray_scott, burgers)},
    **{
        f"linalg.{name}_{n}": functools.partial(on_definite, call, count, n)
        for name, call in CALLS.items()
        for count, n in ((10000, 3), (1, 2000))
    },
}


def step_of(name: str) -> Callable[[], Any]:
    function, arguments = WORKLOADS[name]()
    jitted, placed = jax.jit(function), jax.device_put(arguments)
    return lambda: jax.block_until_ready(jitted(*placed))


def checksum_of(results: Any) -> float:
    compared = results["compared"] if isinstance(results, dict) else results
    leaves = [np.asarray(leaf).ravel() for leaf in jax.tree.leaves(compared)]
    return sum(float(leaf @ (1.5 + np.cos(0.37 * np.arange(leaf.size)))) for leaf in leaves)


def microseconds_of(step: Callable[[], Any], seconds: float) -> float:
    step()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not times:
        step()
        times.append(time.perf_counter() - start)
    return float(np.median(times)) * 1e6


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    match sys.argv[1:]:
        case ["checksum", *names]:
            print(jax.__version__, *(checksum_of(step_of(name)()) for name in names))
        case ["time", threads, seconds, *names]:
            # XLA and LAPACK size their pools by the cores that they may use when they start.
            os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(threads)])
            print(*(microseconds_of(step_of(name), float(seconds)) for name in names))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
