"""PyTorch's side of the func workloads, in eager torch.func. functional_workloads.cpp has tape's.

write FOLDER NAME...            stores each workload's results, and prints the version
time THREADS SECONDS NAME...    prints each workload's microseconds
"""

import math
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, func
from torch.nn import functional

Step = Callable[[], list[Tensor]]


def wave(shape: tuple[int, ...], c: float, scale: float = 1, offset: float = 0) -> Tensor:
    i = torch.arange(math.prod(shape), dtype=torch.float64)
    return (offset + scale * torch.sin(c * (i * (1 + i % 7)) + c)).reshape(shape)


def bundle() -> Step:
    def error(v: Tensor, feature: Tensor) -> Tensor:
        x, theta = v[11:14] - v[3:6], v[:3].square().sum().sqrt()
        w, c = v[:3] / theta, theta.cos()
        seen = x * c + torch.linalg.cross(w, x) * theta.sin() + w * ((w * x).sum() * (1 - c))
        flat = seen[:2] / seen[2]
        r2 = flat.square().sum()
        return v[14] * (flat * (1 + v[9] * r2 + v[10] * r2.square()) * v[6] + v[7:9] - feature)

    start = torch.tensor([0.3, -0.2, 0.4, 0, 0, 0, 4, 0, 0, 0, 0, 1, 1, 6, 1], dtype=torch.float64)
    blocks, features = wave((2000, 15), 0.9, 0.1) + start, wave((2000, 2), 0.4)
    jacobians = func.vmap(func.jacrev(error))
    return lambda: [jacobians(blocks, features)]


def jacobian_tall() -> Step:
    at, t = wave((6,), 0.33, 0.3, 1), torch.linspace(0, 5, 2000, dtype=torch.float64)
    jacobian = func.jacfwd(lambda p: p[0] * torch.exp(-p[1] * t) + p[2] * torch.sin(p[3] * t + p[4]) + p[5])
    return lambda: [jacobian(at)]


def hessian_rosenbrock() -> Step:
    def rosenbrock(v: Tensor) -> Tensor:
        head = v[:-1]
        return (100 * (v[1:] - head.square()).square() + (1 - head).square()).sum()

    # Faster here than func.hessian, which is forward over reverse.
    at, hessian = wave((500,), 0.33), func.jacrev(func.grad(rosenbrock))
    return lambda: [hessian(at)]


def gradients_of_each(
    loss: Callable[[list[Tensor], Tensor, Tensor], Tensor], weights: list[Tensor], x: Tensor, y: Tensor
) -> Step:
    of_each = func.vmap(func.grad(loss), (None, 0, 0))
    return lambda: of_each(weights, x, y)


def per_example() -> Step:
    weights = [wave((20, 32), 0.7, 0.3), wave((32,), 0.9, 0.1), wave((32,), 1.1, 0.3)]
    return gradients_of_each(
        lambda w, x, y: (torch.tanh(x @ w[0] + w[1]) @ w[2] - y).square(),
        weights,
        wave((256, 20), 0.21),
        wave((256,), 0.67),
    )


def float_weights(*shapes: tuple[int, ...]) -> list[Tensor]:
    return [wave(shape, 0.7 + 0.1 * i, 0.1).float() for i, shape in enumerate(shapes)]


def classes(shape: tuple[int, ...], count: int) -> Tensor:
    return (wave(shape, 0.67, 0.499, 0.5) * count).long()


def per_example_cnn() -> Step:
    def loss(w: list[Tensor], image: Tensor, label: Tensor) -> Tensor:
        h = image[None]
        for weight in w[:3]:
            h = functional.avg_pool2d(torch.tanh(functional.conv2d(h, weight, padding=1)), 2)
        return functional.cross_entropy(h.permute(0, 2, 3, 1).flatten() @ w[3], label)

    # In PyTorch's own layouts. Only views turn the results into tape's.
    *filters, dense = float_weights((3, 3, 3, 32), (3, 3, 32, 64), (3, 3, 64, 64), (1024, 10))
    weights = [*(weight.permute(3, 2, 0, 1).contiguous() for weight in filters), dense]
    images = wave((64, 32, 32, 3), 0.21).float().permute(0, 3, 1, 2).contiguous()
    step = gradients_of_each(loss, weights, images, classes((64,), 10))
    return lambda: [g.permute(0, 3, 4, 2, 1) if g.dim() == 5 else g for g in step()]


def per_example_transformer() -> Step:
    def loss(w: list[Tensor], tokens: Tensor, label: Tensor) -> Tensor:
        h = functional.embedding(tokens, w[0])
        q, k, v = (functional.layer_norm(h, [128]) @ w[1]).reshape(64, 3, 4, 32).permute(1, 2, 0, 3)
        mixed = torch.softmax(q @ k.mT / math.sqrt(32), -1) @ v
        h = h + mixed.permute(1, 0, 2).reshape(64, 128) @ w[2]
        h = h + torch.tanh(functional.layer_norm(h, [128]) @ w[3]) @ w[4]
        return functional.cross_entropy(h.mean(0) @ w[5], label)

    weights = float_weights((2000, 128), (128, 384), (128, 128), (128, 512), (512, 128), (128, 10))
    return gradients_of_each(loss, weights, classes((32, 64), 2000), classes((32,), 10))


WORKLOADS = {
    f"func.{make.__name__}": make
    for make in (
        bundle,
        jacobian_tall,
        hessian_rosenbrock,
        per_example,
        per_example_cnn,
        per_example_transformer,
    )
}


def microseconds_of(step: Step, seconds: float) -> float:
    for _ in range(4):
        step()
    start, runs = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        step()
        runs += 1
    return (time.perf_counter() - start) / runs * 1e6


def main() -> None:
    match sys.argv[1:]:
        case ["write", folder, *names]:
            for name in names:
                results = [result.float().numpy().tobytes() for result in WORKLOADS[name]()()]
                Path(folder, name).write_bytes(b"".join(results))
            print("PyTorch", torch.__version__)
        case ["time", threads, seconds, *names]:
            torch.set_num_threads(int(threads))
            print(*(microseconds_of(WORKLOADS[name](), float(seconds)) for name in names))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
