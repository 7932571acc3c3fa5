"""Times compiled steps beside our own eager ones."""

import statistics
import sys
import tempfile
from dataclasses import dataclass, field

from measure import AGREEMENT, Program, Side
from report import table

# Before the name of an eager workload.
PREFIX = "compiled."
# The least speed over eager code. The other rows aim for 1.
TARGETS = {
    "tape.chain": 8,
    "tape.pendulum": 40,
    "train.gnn": 1.6,
    "train.lstm": 1.5,
    "train.small_mlp": 1.25,
    "train.pinn": 1.25,
}


@dataclass
class Pair:
    name: str
    eager: Side = field(default_factory=Side)
    compiled: Side = field(default_factory=Side)
    # The first call's time, over five eager calls plus 10 ms.
    first_call_shares: list[float] = field(default_factory=list)
    tenfold_ratio: float = 0

    @property
    def ratios(self) -> list[float]:
        """Eager time over compiled time in each round, on the count of threads that suits eager code."""
        threads = self.eager.best_threads
        return [a / b for a, b in zip(self.eager.times[threads], self.compiled.times[threads], strict=True)]


def time_pair(tape: Program, name: str, threads: int, scale: int, seconds: float) -> list[float]:
    return [float(time) for time in tape.run("pair", name, str(threads), str(scale), str(seconds)).split()]


def check_agreement(tape: Program, name: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        tape.run("write", name, f"{folder}/results")
        distance = float(tape.run("compare", PREFIX + name, f"{folder}/results"))
    if not distance < AGREEMENT:
        sys.exit(f"{name}: compiled and eager code disagree, by a relative distance of {distance}")


def measure(names: list[str], tape: Program, threads: list[int], rounds: int, seconds: float) -> list[Pair]:
    pairs = [Pair(name.removeprefix(PREFIX)) for name in names]
    for pair in pairs:
        check_agreement(tape, pair.name)
    for index in range(rounds):
        print(f"compiled round {index + 1} of {rounds}", file=sys.stderr)
        for pair in pairs:
            for count in threads:
                eager, compiled, first = time_pair(tape, pair.name, count, 1, seconds)
                pair.eager.times.setdefault(count, []).append(eager)
                pair.compiled.times.setdefault(count, []).append(compiled)
                pair.first_call_shares.append(first / (5 * eager + 10_000))
    for pair in pairs:
        count = pair.eager.best_threads
        for side, name in ((pair.eager, pair.name), (pair.compiled, PREFIX + pair.name)):
            side.peak_heap_bytes = int(tape.run("heap", name, str(count)).split()[1])
        eager, compiled, _ = time_pair(tape, pair.name, count, 10, seconds)
        pair.tenfold_ratio = eager / compiled
    return pairs


def pair_table(pairs: list[Pair]) -> str:
    rows = []
    for pair in pairs:
        count, sides = pair.eager.best_threads, (pair.eager, pair.compiled)
        ratio, target = statistics.median(pair.ratios), TARGETS.get(pair.name, 1)
        rows.append(
            [
                pair.name,
                " / ".join(f"{statistics.median(side.times[count]):,.0f}" for side in sides) + f" ({count})",
                f"{ratio:.2f}x",
                f"{min(pair.ratios):.2f}-{max(pair.ratios):.2f}",
                f"{target}x {'met' if ratio >= target else 'MISSED'}",
                f"{pair.tenfold_ratio:.2f}x",
                " / ".join(f"{side.peak_heap_bytes / 2**20:.1f}" for side in sides),
                f"{statistics.median(pair.first_call_shares):.0%}",
            ]
        )
    header = ["Workload", "us (threads)", "Ratio", "Spread", "Target", "At 10x size", "Heap MiB"]
    return table([*header, "First call"], rows)
