"""PyTorch's side of the sweep. It answers each line that it reads, as main.cpp does:

read ROW FILE      takes the inputs that tape's side wrote, and prints how far the results are apart
time NAME SECONDS  the least microseconds of ROW.fwd or ROW.bwd
"""

import sys

import numpy
import torch
from least_time import least_microseconds
from torch_rows import ROWS, Images


def as_image(x: torch.Tensor) -> torch.Tensor:
    # PyTorch has no channels-last kernels for one axis, so that case gets its own layout.
    return x.movedim(-1, 1).contiguous() if x.dim() == 3 else x.movedim(-1, 1)


def as_filter(x: torch.Tensor) -> torch.Tensor:
    return as_image(x.movedim(-1, 0).contiguous())


def distance(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return float("inf")
    return float((ours.double() - theirs.double()).norm() / (theirs.double().norm() + 1e-60))


class PreparedRow:
    def __init__(self, name: str, path: str) -> None:
        row = ROWS[name]
        self.op = row.op if isinstance(row, Images) else row
        self.stored: dict[str, torch.Tensor] = {}
        for full_key, array in numpy.load(path).items():
            key, _, suffix = full_key.partition(".")
            x = torch.from_numpy(array).to(torch.bfloat16) if suffix else torch.from_numpy(array).clone()
            if isinstance(row, Images):
                x = as_filter(x) if key.endswith("1") else as_image(x)
            self.stored[key] = x
        self.inputs = self.numbered("input")
        self.watched = [x.detach().requires_grad_(x.is_floating_point()) for x in self.inputs]
        self.floats = [x for x in self.watched if x.requires_grad]

    def numbered(self, prefix: str) -> list[torch.Tensor]:
        return [x for key, x in sorted(self.stored.items()) if key.startswith(prefix)]

    def forward(self) -> list[torch.Tensor]:
        return [self.op(*self.inputs)]

    def backward(self) -> list[torch.Tensor]:
        return list(torch.autograd.grad(self.op(*self.watched), self.floats, self.stored["seed"]))

    def disagreement(self) -> float:
        """Return the largest relative distance from tape's results, in units of the dtype's tolerance."""
        results = self.forward() + (self.backward() if "seed" in self.stored else [])
        if "sample" in self.stored:
            return distance(torch.zeros_like(self.stored["sample"]), torch.zeros_like(results[0]))
        pairs = zip([self.stored["result"], *self.numbered("gradient")], results, strict=True)
        # PyTorch sums some 16-bit gradients in 16 bits, and is then 4% off.
        return max(distance(a, b) / (0.1 if a.element_size() == 2 else 1e-3) for a, b in pairs)


def main() -> None:
    torch.set_num_threads(int(sys.argv[1]))
    print(f"PyTorch {torch.__version__}", flush=True)
    for line in sys.stdin:
        command, name, argument = line.rstrip("\n").split(" ", 2)
        if command == "read":
            row = PreparedRow(name, argument)
            print(row.disagreement(), flush=True)
        else:
            step = row.backward if name.endswith(".bwd") else row.forward
            print(least_microseconds(step, float(argument)), flush=True)


if __name__ == "__main__":
    main()
