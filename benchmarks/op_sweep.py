"""Times every public op alone, beside eager PyTorch. The rows are in sweep/."""

import os
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from report import table

PREFIX = "op."
SCRIPT = Path(__file__).with_name("sweep") / "torch_side.py"
LEAST_RATIO, LEAST_MEAN = 0.67, 1.5


@dataclass
class Timing:
    """The least microseconds of each side."""

    name: str
    tape: float
    pytorch: float | None = None


@dataclass
class Server:
    """A side that answers lines. Between them it is stopped, or its idle threads would keep spinning."""

    process: "subprocess.Popen[str]"
    greeting: str = field(init=False)

    def __post_init__(self) -> None:
        self.greeting = self.answer()

    def answer(self) -> str:
        assert self.process.stdout
        line: str = self.process.stdout.readline()
        if not line:
            sys.exit(f"{self.process.args!r} has failed")
        self.process.send_signal(signal.SIGSTOP)
        return line.strip()

    def ask(self, *words: object) -> str:
        self.process.send_signal(signal.SIGCONT)
        print(*words, file=self.process.stdin, flush=True)
        return self.answer()


@contextmanager
def serving(threads: int, *command: str | Path) -> Iterator[Server]:
    environment = os.environ | {"TAPE_NUM_THREADS": str(threads)}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as process:
        try:
            yield Server(process)
        finally:
            process.kill()


def names_of(program: Path) -> list[str]:
    with serving(1, program) as tape:
        return [PREFIX + name for name in tape.greeting.split()]


def measure(
    names: list[str], program: Path, python: Path | None, threads: int, rounds: int, seconds: float
) -> list[Timing]:
    """Check that the sides agree on a row, and then let them take turns, which share `seconds`."""
    timings = []
    with ExitStack() as stack:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "row.npz"
        sides = [stack.enter_context(serving(threads, program))]
        if python:
            sides.append(stack.enter_context(serving(threads, python, "-B", SCRIPT, str(threads))))
            print(f"{sides[1].greeting}, on {threads} threads", file=sys.stderr)
        for row, own in groupby((name.removeprefix(PREFIX) for name in names), lambda name: name[:-4]):
            if python:
                sides[0].ask("write", row, path)
                if not (excess := float(sides[1].ask("read", row, path))) < 1:
                    sys.exit(f"{row}: the two sides disagree, by {excess:.3g} times the tolerance")
            for name in own:
                request = ("time", name, seconds / rounds)
                turns = [[float(side.ask(*request)) for side in sides] for _ in range(rounds)]
                timings.append(Timing(PREFIX + name, *map(min, zip(*turns, strict=True))))
    return timings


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
