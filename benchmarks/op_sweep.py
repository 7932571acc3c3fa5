"""Times every public op alone, beside eager PyTorch. The rows are in sweep/."""

import statistics
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from report import table
from servers import Server, serving

PREFIX = "op."
SCRIPT = Path(__file__).with_name("sweep") / "torch_side.py"
LEAST_RATIO, LEAST_MEAN = 0.67, 1.5


@dataclass
class Timing:
    """The least microseconds of each side."""

    name: str
    tape: float
    pytorch: float | None = None


def names_of(program: Path) -> list[str]:
    with serving(1, program) as tape:
        return [PREFIX + name for name in tape.greeting.split()]


def share_inputs(row: str, tape: Server, pytorch: Server, path: Path) -> None:
    """Stop unless the two sides make the same results of them."""
    tape.ask("write", row, path)
    if not (excess := float(pytorch.ask("read", row, path))) < 1:
        sys.exit(f"{row}: the two sides disagree, by {excess:.3g} times the tolerance")


def measure(
    names: list[str], program: Path, python: Path | None, threads: int, rounds: int, seconds: float
) -> list[Timing]:
    """Time the rows once in each round, so that a busy moment of the host spoils only one turn of a row."""
    turns: dict[str, list[list[float]]] = {name.removeprefix(PREFIX): [] for name in names}
    with ExitStack() as stack:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "row.npz"
        sides = [stack.enter_context(serving(threads, program))]
        if python:
            sides.append(stack.enter_context(serving(threads, python, "-B", SCRIPT, str(threads))))
            print(f"{sides[1].greeting}, on {threads} threads", file=sys.stderr)
        for _ in range(rounds):
            for row, own in groupby(turns, lambda name: name.partition(".")[0]):
                if python:
                    share_inputs(row, sides[0], sides[1], path)
                for name in own:
                    turns[name].append([float(side.ask("time", name, seconds / rounds)) for side in sides])
    return [Timing(PREFIX + name, *map(min, zip(*times, strict=True))) for name, times in turns.items()]


def timing_table(timings: list[Timing]) -> str:
    """Return the rows, with the worst last, and their summary."""
    ratios = {timing.name: timing.pytorch / timing.tape for timing in timings if timing.pytorch}
    if not ratios:
        return table(["Op", "tape, us"], [[timing.name, f"{timing.tape:,.1f}"] for timing in timings])
    rows = [
        [timing.name, f"{timing.tape:,.1f}", f"{timing.pytorch:,.1f}", f"{ratios[timing.name]:.2f}x"]
        for timing in sorted(timings, key=lambda timing: -ratios[timing.name])
    ]
    behind = sum(ratio < LEAST_RATIO for ratio in ratios.values())
    return (
        f"{table(['Op', 'tape, us', 'PyTorch, us', 'Ratio'], rows)}\n\n"
        f"Geometric mean of {len(ratios)} timings: {statistics.geometric_mean(ratios.values()):.2f}x "
        f"(target {LEAST_MEAN}x). Median: {statistics.median(ratios.values()):.2f}x. "
        f"Below 1x: {sum(ratio < 1 for ratio in ratios.values())}. Below {LEAST_RATIO}x: {behind} (target 0)."
    )
