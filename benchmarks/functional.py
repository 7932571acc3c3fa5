"""Times vmap and Jacobians beside eager torch.func."""

import sys
import tempfile
from pathlib import Path

from measure import AGREEMENT, Program, Result, Side, growth_of, time_round
from report import speed_row, table

PREFIX = "func."
SCRIPT = str(Path(__file__).with_name("torch_func.py"))


def check_agreement(results: list[Result], tape: Program, python: Program) -> None:
    with tempfile.TemporaryDirectory() as folder:
        print(python.run(SCRIPT, "write", folder, *(result.name for result in results)))
        for result in results:
            result.distance = float(tape.run("compare", result.name, f"{folder}/{result.name}"))
            if not result.distance < AGREEMENT:
                sys.exit(
                    f"{result.name}: the two sides disagree, by a relative distance of {result.distance}"
                )


def measure(
    names: list[str], tape: Program, python: Program | None, threads: list[int], rounds: int, seconds: float
) -> list[Result]:
    results = [Result(name, libtorch=Side() if python else None) for name in names]
    if python:
        check_agreement(results, tape, python)
    for index in range(rounds):
        print(f"functional round {index + 1} of {rounds}", file=sys.stderr)
        for result in results:
            time_round(result, result.tape, tape, threads, seconds)
        for count in threads:
            times = python.run(SCRIPT, "time", str(count), str(seconds), *names).split() if python else []
            for result, time in zip(results, times, strict=False):
                if result.libtorch:
                    result.libtorch.times.setdefault(count, []).append(float(time))
    for result in results:
        result.growth = growth_of(result, tape, rounds, seconds)
    return results


def result_table(results: list[Result]) -> str:
    rows = [[*speed_row(result), f"{result.growth:.1f}x"] for result in results]
    return table(
        ["Workload", "tape, us (threads)", "torch.func", "Ratio", "Spread", "Target", "At 10x size"], rows
    )
