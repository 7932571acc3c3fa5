"""Times the science and stencil workloads, eager and compiled, and single calls of linalg, beside jax.jit."""

import math
import statistics
import sys
from dataclasses import dataclass, field
from pathlib import Path

import compiled
from measure import Program, Side
from report import table

PREFIX = "science."
COMPILED_PREFIXES = (PREFIX, "stencil.")
PREFIXES = (*COMPILED_PREFIXES, "linalg.")
SCRIPT = str(Path(__file__).with_name("jax_science.py"))
# Both sides compute in float64.
AGREEMENT = 1e-8
# Compiled code's speed over JAX's: in every row, and as the geometric mean of the science rows.
LEAST_RATIO = 0.7
LEAST_MEAN_RATIO = 2


@dataclass
class Row:
    """A linalg row is one call, so it has no compiled form."""

    name: str
    forms: dict[str, Side]
    jax: Side = field(default_factory=Side)

    def ratios(self, form: str) -> list[float]:
        """JAX's time over ours in each round, each at its best count of threads."""
        theirs, ours = (side.times[side.best_threads] for side in (self.jax, self.forms[form]))
        return [a / b for a, b in zip(theirs, ours, strict=True)]


def row_for(name: str) -> Row:
    forms = [name, compiled.PREFIX + name] if name.startswith(COMPILED_PREFIXES) else [name]
    return Row(name, {form: Side() for form in forms})


def check_checksums(rows: list[Row], tape: Program, python: Program) -> None:
    version, *checksums = python.run(SCRIPT, "checksum", *(row.name for row in rows)).split()
    print("JAX", version)
    for row, theirs in zip(rows, checksums, strict=True):
        for form in row.forms:
            ours = float(tape.run("checksum", form))
            if not math.isclose(ours, float(theirs), rel_tol=AGREEMENT):
                sys.exit(f"{form}: the checksum is {ours}, but JAX's is {theirs}")


def measure(
    names: list[str], tape: Program, python: Program | None, threads: list[int], rounds: int, seconds: float
) -> list[Row]:
    rows = [row_for(name) for name in names]
    if python:
        check_checksums(rows, tape, python)
    for index in range(rounds):
        print(f"science round {index + 1} of {rounds}", file=sys.stderr)
        for count in threads:
            for row in rows:
                for form, side in row.forms.items():
                    side.times.setdefault(count, []).append(
                        float(tape.run("time", form, str(count), str(seconds)))
                    )
            times = python.run(SCRIPT, "time", str(count), str(seconds), *names).split() if python else []
            for row, time in zip(rows, times, strict=False):
                row.jax.times.setdefault(count, []).append(float(time))
    return rows


def verdict(ratio: float, target: float) -> str:
    return f"{target}x {'met' if ratio >= target else 'MISSED'}"


def row_table(rows: list[Row]) -> str:
    """For rows of one kind."""
    has_compiled = len(rows[0].forms) > 1
    header = ["Workload", *(["Eager, us (threads)", "Compiled"] if has_compiled else ["tape, us (threads)"])]
    lines = [
        [row.name, *(f"{side.time:,.0f} ({side.best_threads})" for side in row.forms.values())]
        for row in rows
    ]
    if not rows[0].jax.times:
        return table(header, lines)
    medians = []
    for row, line in zip(rows, lines, strict=True):
        ratios = row.ratios(list(row.forms)[-1])
        medians.append(statistics.median(ratios))
        line += [f"{row.jax.time:,.0f} ({row.jax.best_threads})", f"{medians[-1]:.2f}x"]
        line += [
            f"{min(ratios):.2f}-{max(ratios):.2f}",
            *([verdict(medians[-1], LEAST_RATIO)] * has_compiled),
        ]
    if rows[0].name.startswith(PREFIX):
        mean = statistics.geometric_mean(medians)
        lines.append(["geometric mean", "", "", "", f"{mean:.2f}x", "", verdict(mean, LEAST_MEAN_RATIO)])
    return table([*header, "jax.jit", "Ratio", "Spread", *(["Target"] * has_compiled)], lines)
