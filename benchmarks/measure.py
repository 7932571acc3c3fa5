"""Runs the two benchmark programs in turn, and collects their figures."""

import json
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

# Both sides compute in float32, and sum in different orders.
AGREEMENT = 1e-3


@dataclass
class Side:
    """One engine's figures for one workload. Times are microseconds a step, one for each round."""

    times: dict[int, list[float]] = field(default_factory=dict)
    allocations: float = 0
    peak_heap_bytes: int = 0
    peak_resident_bytes: int = 0

    @property
    def best_threads(self) -> int:
        return min(self.times, key=lambda threads: statistics.median(self.times[threads]))

    @property
    def time(self) -> float:
        return statistics.median(self.times[self.best_threads])


@dataclass
class Result:
    name: str
    tape: Side = field(default_factory=Side)
    libtorch: Side | None = None
    distance: float | None = None
    bytes_moved: float = 0
    flops: float = 0
    growth: float | None = None

    @property
    def ratios(self) -> list[float]:
        """LibTorch's time over ours in each round, each at its best count of threads."""
        if self.libtorch is None:
            return []
        theirs, ours = (side.times[side.best_threads] for side in (self.libtorch, self.tape))
        return [their_time / our_time for their_time, our_time in zip(theirs, ours, strict=True)]


@dataclass
class Program:
    path: Path

    def run(self, *arguments: str) -> str:
        done = subprocess.run([self.path, *arguments], capture_output=True, text=True, check=False)
        if done.returncode != 0:
            sys.exit(f"{self.path.name} {' '.join(arguments)} failed:\n{done.stderr}")
        return done.stdout

    def describe(self) -> tuple[str, list[str]]:
        engine, *names = self.run("describe").splitlines()
        return engine, names

    def time(self, name: str, threads: list[int], scales: str, seconds: float) -> list[dict[str, float]]:
        """Return Google Benchmark's rows: for each scale, one for each count of threads."""
        pattern = f"^{re.escape(name)}/threads:({'|'.join(map(str, threads))})/scale:({scales})/"
        flags = [
            f"--benchmark_filter={pattern}",
            f"--benchmark_min_time={seconds}",
            "--benchmark_format=json",
        ]
        rows: list[dict[str, float]] = json.loads(self.run(*flags))["benchmarks"]
        return rows


def check_agreement(result: Result, tape: Program, libtorch: Program) -> None:
    with tempfile.TemporaryDirectory() as folder:
        libtorch.run("write", result.name, f"{folder}/results")
        result.distance = float(tape.run("compare", result.name, f"{folder}/results"))
    if not result.distance < AGREEMENT:
        sys.exit(f"{result.name}: the two sides disagree, by a relative distance of {result.distance}")


def time_round(result: Result, side: Side, program: Program, threads: list[int], seconds: float) -> None:
    for count, row in zip(threads, program.time(result.name, threads, "1", seconds), strict=True):
        side.times.setdefault(count, []).append(row["real_time"])
        if side is result.tape:
            result.bytes_moved = row.get("bytes", 0) * row["real_time"] / 1e6
            result.flops = row.get("flops", 0) * row["real_time"] / 1e6


def growth_of(result: Result, tape: Program, rounds: int, seconds: float) -> float:
    """Return the time at ten times the size over the plain time. Rows with a target for it repeat."""
    repeats = min(rounds, 3) if result.name.startswith(("growth.", "tape.chain", "func.jacobian")) else 1
    pairs = [tape.time(result.name, [result.tape.best_threads], "1|10", seconds) for _ in range(repeats)]
    return statistics.median(tenfold["real_time"] / plain["real_time"] for plain, tenfold in pairs)


def measure(
    names: list[str], tape: Program, libtorch: Program | None, threads: list[int], rounds: int, seconds: float
) -> list[Result]:
    """Check, then time every workload once in each round, so that a slow spell touches all alike."""
    shared = libtorch.describe()[1] if libtorch else []
    results = [Result(name, libtorch=Side() if name in shared else None) for name in names]

    def sides(result: Result) -> list[tuple[Side, Program]]:
        return [(result.tape, tape), *([(result.libtorch, libtorch)] if result.libtorch and libtorch else [])]

    for result in results:
        if result.libtorch and libtorch:
            check_agreement(result, tape, libtorch)
    for index in range(rounds):
        print(f"round {index + 1} of {rounds}", file=sys.stderr)
        for result in results:
            for side, program in sides(result)[:: 1 if index % 2 else -1]:
                time_round(result, side, program, threads, seconds)
    for result in results:
        for side, program in sides(result):
            allocations, heap, resident = program.run("heap", result.name, str(side.best_threads)).split()
            side.allocations = float(allocations)
            side.peak_heap_bytes, side.peak_resident_bytes = int(heap), int(resident)
        result.growth = growth_of(result, tape, rounds, seconds)
    return results
