"""The workloads of ../workloads.cpp in eager PyTorch, with the same shapes.

Inputs go to the default device. A step names its device, because none is set while it runs.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import torch  # type: ignore[import-not-found, unused-ignore]
from torch import Tensor  # type: ignore[import-not-found, unused-ignore]

F = torch.nn.functional
Step = Callable[[], object]


def parameter(*shape: int) -> Tensor:
    return (torch.randn(shape) * 0.05).requires_grad_()


def integers(high: int, count: int) -> Tensor:
    return torch.randint(high, (count,))


def dense_parameters(*widths: int) -> list[Tensor]:
    return [p for rows, columns in pairwise(widths) for p in (parameter(rows, columns), parameter(columns))]


def dense_stack(
    h: Tensor, p: Sequence[Tensor], activation: Callable[[Tensor], Tensor] = torch.relu
) -> Tensor:
    for i in range(0, len(p), 2):
        h = torch.addmm(p[i + 1], h if i == 0 else activation(h), p[i])
    return h


def train(parameters: list[Tensor], loss: Callable[[], Tensor]) -> Step:
    adam = torch.optim.Adam(parameters, lr=1e-4, fused=True)

    def step() -> None:
        adam.zero_grad()
        torch.autograd.backward(loss(), inputs=parameters)
        adam.step()

    return step


def chain() -> Step:
    x, a, b = parameter(8), parameter(8), parameter(8)

    def step() -> object:
        h = x
        for _ in range(1000):
            h = torch.tanh(h * a + b)
        return torch.autograd.grad(h.sum(), (x, a, b))

    return step


def scatter_loop(count: int, add: bool) -> Step:
    indices = [torch.randperm(10000)[:8].clone() for _ in range(count)]
    u = parameter(8, 64)

    def step() -> object:
        z = u.new_zeros(10000, 64)
        for rows in indices:
            z = z.index_add_(0, rows, u) if add else z.index_copy_(0, rows, u)
        return torch.autograd.grad((z * z).sum(), u)

    return step


def mlp(batch: int, *widths: int) -> Step:
    p, x, y = dense_parameters(*widths), torch.randn(batch, widths[0]), integers(widths[-1], batch)
    return train(p, lambda: F.cross_entropy(dense_stack(x, p), y))


def concat_net() -> Step:
    left, right, head = (
        dense_parameters(128, 512),
        dense_parameters(128, 1024),
        dense_parameters(1536, 128, 10),
    )
    a, b, y = torch.randn(64, 128), torch.randn(64, 128), integers(10, 64)

    def loss() -> Tensor:
        both = torch.cat((dense_stack(a, left).relu(), dense_stack(b, right).relu()), 1)
        return F.cross_entropy(dense_stack(both, head), y)

    return train(left + right + head, loss)


def lstm() -> Step:
    p, x = dense_parameters(32 + 64, 256), torch.randn(100, 16, 32)

    def loss() -> Tensor:
        h = c = x.new_zeros(16, 64)
        for row in x.unbind(0):
            i, f, g, o = dense_stack(torch.cat((row, h), 1), p).chunk(4, 1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
        return (h * h).mean()

    return train(p, loss)


def gnn() -> Step:
    p, x = dense_parameters(64, 64, 64), torch.randn(20000, 64)
    sources, targets, y = integers(20000, 200000), integers(20000, 200000), integers(64, 20000)

    def loss() -> Tensor:
        h = x
        for layer in (p[:2], p[2:]):
            h = dense_stack(h, layer).relu()
            h = h.index_add(0, targets, h.index_select(0, sources))
        return F.cross_entropy(h, y)

    return train(p, loss)


def pinn() -> Step:
    p, x = dense_parameters(1, 32, 32, 32, 1), torch.randn(256, 1).requires_grad_()

    def loss() -> Tensor:
        u = dense_stack(x, p, torch.tanh)
        (ux,) = torch.autograd.grad(u.sum(), x, create_graph=True)
        (uxx,) = torch.autograd.grad(ux.sum(), x, create_graph=True)
        return (uxx + u).square().mean()

    return train(p, loss)


def dense_cnn() -> Step:
    def channels_last(*shape: int) -> Tensor:
        return torch.randn(shape).contiguous(memory_format=torch.channels_last)

    filters = [(channels_last(16, channels, 3, 3) * 0.05).requires_grad_() for channels in (16, 32, 48)]
    head, x, y = parameter(64, 10), channels_last(32, 16, 28, 28), integers(10, 32)

    def loss() -> Tensor:
        h = x
        for w in filters:
            h = torch.cat((h, F.conv2d(h, w, padding=1).relu()), 1)
        return F.cross_entropy(h.mean((2, 3)) @ head, y)

    return train([*filters, head], loss)


def transformer() -> Step:
    project, out, feed = (
        dense_parameters(128, 384),
        dense_parameters(128, 128),
        dense_parameters(128, 512, 128),
    )
    norm = [
        torch.ones(128, requires_grad=True),
        parameter(128),
        torch.ones(128, requires_grad=True),
        parameter(128),
    ]
    rows = torch.randn(16 * 64, 128)

    def loss() -> Tensor:
        projected = dense_stack(F.layer_norm(rows, (128,), norm[0], norm[1]), project)
        q, k, v = projected.reshape(16, 64, 3, 4, 32).permute(2, 0, 3, 1, 4).unbind(0)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True).permute(0, 2, 1, 3).reshape(-1, 128)
        h = rows + dense_stack(mixed, out)
        h = h + dense_stack(F.layer_norm(h, (128,), norm[2], norm[3]), feed, F.gelu)
        return (h * h).mean()

    return train(project + out + feed + norm, loss)


def scatter_rows(scale: int) -> Step:
    rows, updates = integers(20000 * scale, 200000 * scale), torch.randn(200000 * scale, 64)
    return lambda: updates.new_zeros(20000 * scale, 64).index_add_(0, rows, updates)


def scatter_points(scale: int) -> Step:
    count = 1000000 * scale
    points, updates = (integers(1000 * scale, count), integers(1000, count)), torch.randn(count)
    return lambda: updates.new_zeros(1000 * scale, 1000).index_put_(points, updates, accumulate=True)


def update_rows(scale: int) -> Step:
    z, rows = torch.randn(100000 * scale, 64), torch.randperm(100000 * scale)[: 20000 * scale].clone()
    return partial(z.index_copy, 0, rows, torch.randn(20000 * scale, 64))


def device_copy(scale: int) -> Step:
    return partial(torch.empty(4096 * scale, 1536).copy_, torch.randn(4096 * scale, 1536))


def concat(rows: int, left: int, right: int) -> Step:
    return partial(torch.cat, (torch.randn(rows, left), torch.randn(rows, right)), 1)


STEPS: dict[str, Callable[[], Step]] = {
    "tape.chain": chain,
    "tape.scatter_add_loop": partial(scatter_loop, 2000, True),
    "tape.scatter_update_loop": partial(scatter_loop, 200, False),
    "train.small_mlp": partial(mlp, 32, 32, 64, 64, 8),
    "train.mlp": partial(mlp, 128, 784, 256, 128, 100, 10),
    "train.concat_net": concat_net,
    "train.lstm": lstm,
    "train.gnn": gnn,
    "train.pinn": pinn,
    "train.dense_cnn": dense_cnn,
    "train.transformer": transformer,
}

# Each takes the factor by which its rows are multiplied.
KERNELS: dict[str, Callable[[int], Step]] = {
    "kernel.matmul": lambda n: partial(torch.mm, torch.randn(1024 * n, 1024), torch.randn(1024, 1024)),
    "kernel.concat": lambda n: concat(4096 * n, 512, 1024),
    "kernel.concat_narrow": lambda n: concat(500000 * n, 3, 1),
    "kernel.pad": lambda n: partial(F.pad, torch.randn(32 * n, 56, 56, 48), (0, 0, 2, 2, 2, 2)),
    "kernel.add": lambda n: partial(torch.add, torch.randn(4096 * n, 1536), torch.randn(4096 * n, 1536)),
    "kernel.add_bias": lambda n: partial(torch.add, torch.randn(4096 * n, 1536), torch.randn(1536)),
    "kernel.scatter_nd_rows": scatter_rows,
    "kernel.scatter_nd_points": scatter_points,
    "kernel.tensor_scatter_update": update_rows,
}
