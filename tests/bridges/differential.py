"""Compares values and gradients with PyTorch's in float64, on large random shapes, layouts and dtypes."""

import argparse
import ctypes
import functools
import itertools
import math
import random
import re
import sys
import time

import torch

F = torch.nn.functional
# Of the largest expected magnitude. Integers must be equal.
TOLERANCES = {torch.float16: 2e-3, torch.bfloat16: 1.6e-2, torch.float32: 2e-5, torch.float64: 1e-12}
python = ctypes.pythonapi
python.PyCapsule_GetPointer.restype = ctypes.c_void_p
python.PyCapsule_New.restype = ctypes.py_object
# A capsule keeps the address of its name.
FRESH, USED = b"dltensor", b"used_dltensor"


def between(low, high):
    return round(math.exp(random.uniform(math.log(low), math.log(high))))


def large_shape(rank):
    """Most are past the thresholds for threads and for streaming."""
    left = between(500_000, 12_000_000)
    extents = []
    for _ in range(rank - 1):
        extents.append(between(2, max(2, left // 4)))
        left = max(2, left // extents[-1])
    return random.sample([*extents, left], rank)


def broadcasting_to(shape):
    return [1 if random.random() < 0.3 else extent for extent in shape]


def positive(shape):
    return torch.rand(shape) + 0.5


def skewed_ids(shape, bound):
    """A few ids are very common, as words are."""
    return (torch.rand(shape, dtype=torch.float64) ** random.choice([1, 8]) * bound).long()


def nchw(function):
    return lambda x, *rest: function(x.permute(0, 3, 1, 2).contiguous(), *rest).permute(0, 2, 3, 1)


def sorted_values(x, axis, descending=False):
    return x.sort(dim=axis, stable=True, descending=descending).values


# Each family yields (name, inputs, numbers, reference). A list among the inputs is a shape to fill.
def elementwise_cases():
    shape = large_shape(random.randint(2, 4))
    other = broadcasting_to(shape)
    yield "add", [shape, other], [], torch.add
    yield "multiply", [other, shape], [], torch.mul
    yield "divide", [shape, positive(other)], [], torch.div
    yield "maximum", [shape, other], [], torch.maximum
    yield "where", [shape, other], [], lambda a, b: torch.where(a > b, a, b)
    yield "pow", [positive(shape)], [], lambda x: x**1.7
    yield "rsqrt", [positive(shape)], [], torch.rsqrt
    yield "scale", [shape], [], lambda x: x * 0.3
    yield "cast", [shape], [], torch.clone
    for name, reference in [("relu", torch.relu), ("gelu", F.gelu), ("exp", torch.exp)]:
        yield name, [shape], [], reference
    yield "gelu_tanh", [shape], [], lambda x: F.gelu(x, approximate="tanh")
    yield "log_sigmoid", [shape], [], F.logsigmoid
    yield "asinh", [shape], [], torch.asinh
    yield "hypot", [shape, positive(other)], [], torch.hypot
    yield "logaddexp", [other, shape], [], torch.logaddexp


def movement_cases():
    shape, axis = large_shape(3), random.randrange(3)
    piece = [*shape[:axis], between(1, shape[axis]), *shape[axis + 1 :]]
    yield "concat", [shape, piece], [axis], lambda *x: torch.cat(x, axis)
    yield "roll", [shape], [axis], lambda x: x.roll(3, axis)
    a, b = (random.randrange(min(*shape[1:], 4)) for _ in range(2))
    yield "pad", [shape], [a, b], lambda x: F.pad(x, (b, a, a, b), value=2)
    yield "reflect", [shape], [a, b], lambda x: F.pad(x, (b, a, a, b), "reflect")
    rows = skewed_ids([between(1, 2 * shape[axis])], shape[axis])
    yield "gather", [shape, rows], [axis], lambda x, i: x.index_select(axis, i)
    yield "take_along_axis", [shape, skewed_ids(piece, shape[axis])], [axis], lambda x, i: x.gather(axis, i)
    count = between(1, 2 * shape[0])
    ids = skewed_ids(shape[:1], count)
    yield "segment_sum", [shape, ids], [count], lambda x, i: x.new_zeros(count, *shape[1:]).index_add(0, i, x)
    unique = torch.randperm(shape[0])[: between(1, shape[0])]
    yield (
        "scatter_update",
        [shape, unique, [len(unique), *shape[1:]]],
        [],
        lambda x, i, u: x.index_copy(0, i, u),
    )
    yield "tril", [shape], [a - b], lambda x: x.tril(a - b)
    odd = torch.arange(1, shape[2], 2)
    yield "at_add", [shape, [*shape[:2], len(odd)]], [1], lambda x, u: x.index_add(2, odd.to(x.device), u)
    # Duplicates would add up in the tensor's own dtype, as the plain loop does, and drift from float64.
    targets = [shape, torch.rand(shape).argsort(axis).narrow(axis, 0, piece[axis]), piece]
    yield "scatter_add_along_axis", targets, [axis], lambda x, i, u: x.scatter_add(axis, i, u)
    edges = sorted_values(torch.randn(shape[0]), 0)
    yield "searchsorted", [edges, shape], [], lambda e, x: torch.searchsorted(e.contiguous(), x.contiguous())


def reduction_cases():
    shape = large_shape(random.randint(2, 4))
    axes = random.sample(range(len(shape)), random.randint(1, len(shape)))
    axis, k = axes[0], between(1, shape[-1])
    for name, reference in [("sum", torch.sum), ("mean", torch.mean), ("max", torch.amax)]:
        yield name, [positive(shape)], axes, lambda x, f=reference: f(x, axes)
    yield "logsumexp", [shape], axes, lambda x: x.logsumexp(axes)
    yield "variance", [shape], axes, lambda x: x.var(axes, correction=0)
    yield "norm", [shape], axes, lambda x: torch.linalg.vector_norm(x, dim=axes)
    for name in ["cumsum", "argmax", "softmax", "log_softmax"]:
        yield name, [shape], [axis], lambda x, f=name: getattr(x, f)(axis)
    yield "sort", [shape], [axis], lambda x: sorted_values(x, axis)
    yield "top_k", [shape], [k], lambda x: sorted_values(x, -1, True)[..., :k]


def row_cases():
    rows, width = (max(extent, 16) for extent in large_shape(2))
    labels = skewed_ids([rows], width)
    yield "cross_entropy", [[rows, width], labels], [], lambda x, i: F.cross_entropy(x, i, reduction="none")
    yield "layer_norm", [[rows, width], [width], [width]], [], lambda x, *p: F.layer_norm(x, [width], *p)
    yield "batch_norm", [[rows, width]], [], lambda x: F.batch_norm(x, None, None, training=True, eps=1e-3)
    yield "rms_norm", [[rows, width], [width]], [], lambda x, scale: F.rms_norm(x, [width], scale, 1e-6)
    smoothed = functools.partial(F.cross_entropy, reduction="none", label_smoothing=0.1, ignore_index=0)
    yield "smoothed_cross_entropy", [[rows, width], labels], [], smoothed


def product_cases():
    m, n, k = between(1, 3000), between(1, 60_000), between(1, 2_000_000)
    while m * n * k > 2e9 or max(m * k, k * n, m * n) > 2e7:
        m, n, k = random.sample([max(m // 2, 1), n, k], 3)
    yield "linear", [[m, k], [k, n], [n]], [], lambda x, w, b: x @ w + b
    yield "matmul", [positive([m, k]), positive([k, n])], [], torch.matmul
    batch, (p, q, r) = [between(1, 6), between(1, 30)], (between(2, 400) for _ in range(3))
    yield "matmul", [[*broadcasting_to(batch), p, q], [*broadcasting_to(batch), q, r]], [], torch.matmul
    yield "einsum", [[batch[1], p, q], [q, r, batch[1]]], [], lambda *x: torch.einsum("bik,kjb->jib", *x)
    heads, length, width, causal = between(1, 8), between(64, 1200), between(8, 128), random.randint(0, 1)
    shared = [2, random.choice([1, heads]), length, width]

    def attend(*x):
        return F.scaled_dot_product_attention(*torch.broadcast_tensors(*x), is_causal=bool(causal))

    yield "attention", [[2, heads, length, width], shared, shared], [causal], attend


def window_cases():
    taps, stride, groups = random.choice([1, 1, 2, 3, 3, 7]), random.randint(1, 2), random.choice([1, 1, 4])
    inputs, outputs, side = between(1, 600 // groups), groups * between(1, 600 // groups), between(7, 300)
    while side * side * taps * taps * inputs * outputs > 1e9:
        side = max(side // 2, 7)
        inputs = max(inputs // 2, 1)
    pixels = side * (side + 1)
    batch = between(
        1,
        max(
            1,
            min(
                64,
                1e9 / (pixels * taps**2 * inputs * outputs),
                1e7 / (pixels * max(groups * inputs, outputs)),
            ),
        ),
    )
    image, same = [batch, side, side + 1, groups * inputs], int(stride == 1 and taps % 2 == 1)
    convolve = nchw(
        lambda x, w: F.conv2d(
            x, w.permute(3, 2, 0, 1).contiguous(), None, stride, same * taps // 2, 1, groups
        )
    )
    yield "conv2d", [image, [taps, taps, inputs, outputs]], [stride, same], convolve
    if taps >= stride:
        upward = nchw(lambda x, w: F.conv_transpose2d(x, w.permute(3, 2, 0, 1).contiguous(), None, stride))
        yield "conv2d_transpose", [image, [taps, taps, outputs // groups, image[3]]], [stride], upward
    for name in ["max_pool2d", "avg_pool2d"]:
        yield name, [image], [taps, stride], nchw(lambda x, f=name: getattr(F, f)(x, taps, stride))
    a, b = random.randint(0, 3), random.randint(0, 3)
    padded = nchw(
        lambda x, w: F.conv2d(
            F.pad(x, (b, a, a, b)), w.permute(3, 2, 0, 1).contiguous(), None, stride, groups=groups
        )
    )
    yield "padded_conv2d", [image, [taps, taps, inputs, outputs]], [stride, a, b], padded
    size, corners = [between(2, 2 * side), between(2, 2 * side)], random.randint(0, 1)
    resize = nchw(lambda x: F.interpolate(x, size, mode="bilinear", align_corners=bool(corners)))
    yield "resize2d", [image], [*size, corners], resize


def line_and_volume_cases():
    taps, stride, pad = random.randint(1, 3), random.randint(1, 2), random.randint(0, 3)
    inputs, outputs = between(1, 48), between(1, 48)
    line = [between(1, 8), between(1000, 30_000), inputs]
    volume = [between(1, 3), *(between(4, 40) for _ in range(3)), inputs]

    def channels_last(function):
        return lambda x, *rest: function(x.movedim(-1, 1).contiguous(), *rest).movedim(1, -1)

    along = channels_last(lambda x, w: F.conv1d(x, w.permute(2, 1, 0).contiguous(), None, stride, pad))
    yield "conv1d", [line, [3 * taps, inputs, outputs]], [stride, pad], along
    through = channels_last(lambda x, w: F.conv3d(x, w.permute(4, 3, 0, 1, 2).contiguous(), None, stride))
    yield "conv3d", [volume, [taps, taps, taps, inputs, outputs]], [stride], through
    yield "max_pool3d", [volume], [taps, stride], channels_last(lambda x: F.max_pool3d(x, taps, stride))


FAMILIES = [
    elementwise_cases,
    movement_cases,
    reduction_cases,
    row_cases,
    product_cases,
    window_cases,
    line_and_volume_cases,
]
FOR_INTEGERS = {
    "add",
    "multiply",
    "maximum",
    "where",
    "relu",
    "concat",
    "roll",
    "pad",
    "gather",
    "argmax",
    "sort",
    "top_k",
}


def laid_out(x):
    """The same values, with the axes in any order in memory, and perhaps with gaps."""
    order = random.sample(range(x.dim()), x.dim()) if random.random() < 0.6 else list(range(x.dim()))
    stored = x.permute(order).contiguous()
    if x.dim() > 0 and random.random() < 0.2:
        stored = F.pad(stored, (1, 2))[..., 1:-2]
    return stored.permute([order.index(axis) for axis in range(x.dim())])


def run_tape(library, options, name, arrays, numbers):
    """Return the gradients and then the output, or nothing if tape refused."""
    addresses = []
    for array in arrays:
        capsule = None if array is None else ctypes.py_object(torch.utils.dlpack.to_dlpack(array))
        addresses.append(None if array is None else python.PyCapsule_GetPointer(capsule, FRESH))
        if array is not None:
            python.PyCapsule_SetName(capsule, USED)
    slots, listed = (ctypes.c_void_p * len(arrays))(*addresses), (ctypes.c_int64 * len(numbers))(*numbers)
    if not library.run_case(
        name.encode(), options.device == "cuda", slots, len(arrays) - 1, listed, len(numbers)
    ):
        return []
    count = 1 if arrays[-1] is None else sum(array.is_floating_point() for array in arrays)
    return [
        torch.from_dlpack(python.PyCapsule_New(ctypes.c_void_p(slot), FRESH, None)) for slot in slots[:count]
    ]


def check(library, options, name, given, numbers, reference):
    """Return a description of the case, and its largest error as a share of the tolerance."""
    dtypes = [torch.float32, *TOLERANCES, *([torch.int32, torch.int64] if name in FOR_INTEGERS else [])]
    dtype = random.choice(dtypes)
    given = [
        torch.randn(x) * (1 if dtype.is_floating_point else 50) if isinstance(x, list) else x for x in given
    ]
    inputs = [laid_out(x.to(dtype) if x.is_floating_point() else x) for x in given]
    wide = [x.to(options.device) for x in inputs]
    wide = [x.double().requires_grad_() if x.is_floating_point() else x for x in wide]
    output, seed, expected = reference(*wide), None, []
    if output.requires_grad:
        seed = laid_out(
            (torch.randn(output.shape) / 8).to(dtype).to(torch.float64 if name == "cast" else dtype)
        )
        expected = torch.autograd.grad(output, [x for x in wide if x.requires_grad], seed.to(output))
    actual = run_tape(library, options, name, [*inputs, seed], numbers)
    worst = 0.0 if actual else math.inf
    for ours, theirs in zip(actual, [*expected, output.detach()], strict=bool(actual)):
        if theirs.is_floating_point():
            limits = torch.finfo(ours.dtype)
            allowed = TOLERANCES[dtype] * max(theirs.abs().max().item(), limits.tiny)
            apart = ours.to(theirs).clamp(limits.min, limits.max) - theirs.clamp(limits.min, limits.max)
            worst = max(worst, apart.abs().nan_to_num(math.inf).max().item() / allowed)
        elif not torch.equal(ours.to(theirs), theirs):
            worst = math.inf
    return f"{name} {dtype} {[(list(x.shape), x.stride()) for x in inputs]} {numbers}", worst


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="the path of libdifferential.so")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0, help="of the first round")
    parser.add_argument("--filter", default="", help="a regular expression for the cases' names")
    options = parser.parse_args()
    # PyDLL holds the interpreter's lock, which PyTorch's deleters want.
    library = ctypes.PyDLL(options.library)
    library.run_case.restype = ctypes.c_bool
    start, passed, failed = time.monotonic(), 0, 0
    for seed in itertools.count(options.seed):
        if time.monotonic() - start > options.seconds:
            break
        random.seed(seed)
        torch.manual_seed(seed)
        cases = list(FAMILIES[seed % len(FAMILIES)]())
        for case in random.sample(cases, min(len(cases), 4)):
            if not re.search(options.filter, case[0]):
                continue
            description, error = check(library, options, *case)
            passed, failed = passed + (error <= 1), failed + (error > 1)
            if error > 1:
                print(f"seed {seed}: {error:.3g} times the tolerance in {description}", flush=True)
    print(f"{passed} cases agree with PyTorch {torch.__version__} on {options.device}, and {failed} do not.")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
