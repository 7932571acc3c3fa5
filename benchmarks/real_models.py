"""Times GPT-2, long attention and a large embedding table, beside eager PyTorch. The rows are in models/."""

import math
import re
import statistics
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from report import table
from servers import Server, serving

PREFIX = "model."
SCRIPT = Path(__file__).with_name("models") / "torch_models.py"
# The rows of a family take turns, so that each can be compared with the first.
FAMILIES = {
    "gpt2_step": ["", "_compiled", "_bfloat16"],
    "gpt2_decoding": ["", "_bfloat16"],
    "attention": [""],
    "embedding": ["", "_compiled"],
}
NAMES = [PREFIX + family + form for family, forms in FAMILIES.items() for form in forms]
TARGETS = {
    "gpt2_step": "1.2x PyTorch, in no more memory",
    "gpt2_step_bfloat16": "1.3x float32, with bfloat16 instructions",
    "gpt2_decoding_bfloat16": "1.5x float32",
    "attention": "1x PyTorch, under 100 MB extra",
    "embedding": "2x PyTorch",
}
CHECKED_STEPS = 3


@dataclass
class Side:
    """Resident bytes count from the start of the process, and extra ones from when it has its inputs."""

    microseconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0
    extra_bytes: int = 0


@dataclass
class Row:
    name: str
    family: str
    tape: Side = field(default_factory=Side)
    pytorch: Side | None = None
    flops: float = 0
    peaks: list[float] = field(default_factory=list)  # FLOP a second, in each round


class RunningSide:
    def __init__(self, server: Server, side: Side, row: Row, path: Path) -> None:
        self.server, self.side = server, side
        self.at_start = self.resident("VmRSS")
        row.flops = float(server.ask("set_up", row.name, path) or row.flops)
        self.with_inputs = self.resident("VmRSS")
        Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # starts a new peak
        self.results = [float(norm) for _ in range(CHECKED_STEPS) for norm in server.ask("check").split()]

    def resident(self, key: str) -> int:
        status = Path(f"/proc/{self.server.process.pid}/status").read_text()
        return 1024 * int(re.findall(rf"{key}:\s*(\d+)", status)[0])

    def take_turn(self, seconds: float) -> None:
        self.side.microseconds.append(float(self.server.ask("time", seconds)))
        self.side.peak_bytes = self.resident("VmHWM") - self.at_start
        self.side.extra_bytes = self.resident("VmHWM") - self.with_inputs


def start(row: Row, program: Path, python: Path | None, threads: int, stack: ExitStack) -> list[RunningSide]:
    """Stop unless the two sides make the same results of the same inputs."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "inputs.npz"
        sides = [RunningSide(stack.enter_context(serving(threads, program)), row.tape, row, path)]
        if not python:
            return sides
        row.pytorch = Side()
        peer = stack.enter_context(serving(threads, python, "-B", SCRIPT, str(threads)))
        sides.append(RunningSide(peer, row.pytorch, row, path))
    tolerance = 2e-2 if row.name.endswith("bfloat16") else 1e-4
    pairs = list(zip(sides[0].results, sides[1].results, strict=True))
    if not all(math.isclose(*pair, rel_tol=tolerance) for pair in pairs):
        sys.exit(f"{row.name}: the two sides disagree: {pairs}")
    return sides


def measure(
    names: list[str], program: Path, python: Path | None, threads: int, rounds: int, seconds: float
) -> list[Row]:
    own_names = [name.removeprefix(PREFIX) for name in names]
    rows = [Row(name, next(filter(name.startswith, FAMILIES))) for name in own_names]
    for family, members in groupby(rows, lambda row: row.family):
        with ExitStack() as stack:
            running = [(row, start(row, program, python, threads, stack)) for row in members]
            print(family, *(side.server.greeting for side in running[0][1]), sep="; ", file=sys.stderr)
            for _ in range(rounds):
                for row, sides in running:
                    row.peaks.append(float(sides[0].server.ask("peak", seconds)))
                    for side in sides:
                        side.take_turn(seconds)
    return rows


def speed_up(side: Side, over: Side | None) -> str:
    """Return the median ratio of the rounds, and their range."""
    if over is None or over is side:
        return ""
    ratios = [theirs / ours for theirs, ours in zip(over.microseconds, side.microseconds, strict=True)]
    return f"{statistics.median(ratios):.2f}x ({min(ratios):.2f}-{max(ratios):.2f})"


def row_table(rows: list[Row]) -> str:
    firsts = {row.name: row.tape for row in rows}

    def cells(row: Row) -> list[str]:
        sides = [side for side in (row.tape, row.pytorch) if side]
        peak = statistics.median(row.peaks)
        share = 1e6 * row.flops / statistics.median(row.tape.microseconds) / peak
        return [
            PREFIX + row.name,
            " / ".join(f"{statistics.median(side.microseconds) / 1e3:,.1f}" for side in sides),
            speed_up(row.tape, row.pytorch),
            speed_up(row.tape, firsts.get(row.family)),
            f"{share:.0%} of {peak / 1e9:.0f} GFLOP/s" if row.flops else "",
            " / ".join(f"{side.peak_bytes / 1e6:,.0f}" for side in sides),
            " / ".join(f"{side.extra_bytes / 1e6:,.0f}" for side in sides),
            TARGETS.get(row.name, ""),
        ]

    header = [
        "Workload",
        "ms",
        "Over PyTorch",
        "Over eager float32",
        "FMA peak",
        "Peak MB",
        "Extra MB",
        "Target",
    ]
    return table(header, list(map(cells, rows))) + "\n\nPairs are tape / PyTorch."
