"""Times tape's workloads, beside LibTorch's if that side is built."""

import argparse
import dataclasses
import json
import os
import re
from pathlib import Path

import compiled
import footprint
import functional
import onnx_models
import op_sweep
import real_models
import science
from measure import Program, measure
from report import chart, cost_table, speed_table, table


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--libtorch", metavar="DIR", help="the LibTorch install to compare with")
    parser.add_argument(
        "--pytorch",
        type=Path,
        metavar="PYTHON",
        help="one with PyTorch, for the func, op and model workloads",
    )
    parser.add_argument(
        "--jax", type=Path, metavar="PYTHON", help="one with JAX, for the workloads beside jax.jit"
    )
    parser.add_argument(
        "--onnx",
        type=Path,
        metavar="PYTHON",
        help="one with ONNX Runtime and PyTorch, for the onnx workloads",
    )
    parser.add_argument("--filter", type=re.compile, default="", metavar="REGEX", help="the workloads to run")
    parser.add_argument(
        "--device", choices=["cpu", "cuda"], default="cpu", help="cuda times tape alone (cpu)"
    )
    parser.add_argument("--threads", default="1,2", metavar="N,N", help="each side gets its best (1,2)")
    parser.add_argument("--rounds", type=int, default=5, help="how often each side is timed (5)")
    parser.add_argument("--seconds", type=float, default=0.2, help="the least length of one timing (0.2)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="writes every figure")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draws the ratios as SVG")
    options = parser.parse_args()
    most = max(os.cpu_count() or 1, 2)
    counts = options.threads.split(",")
    if not all(count.isdigit() and 1 <= int(count) <= most for count in counts):
        parser.error(f"--threads takes numbers from 1 to {most}, separated by commas")
    if options.rounds < 1 or not options.seconds > 0:
        parser.error("--rounds and --seconds must be above 0")
    if options.device == "cuda":
        options.libtorch = options.pytorch = options.jax = None
    if options.chart and not options.libtorch:
        parser.error("--chart needs --libtorch, on the CPU")
    options.threads = sorted(set(map(int, counts)))
    return options


def report_workloads(options: argparse.Namespace, names: list[str], tape: Program) -> dict[str, object]:
    libtorch = Program(options.programs / "bench_libtorch") if options.libtorch else None
    engines = [program.describe()[0] for program in (tape, libtorch) if program]
    results = measure(names, tape, libtorch, options.threads, options.rounds, options.seconds)
    print("\n".join(engines), speed_table(results), cost_table(results), sep="\n\n", end="\n\n")
    if distances := [result.distance for result in results if result.distance is not None]:
        print(f"Pairs are tape / LibTorch. Results agree to a relative distance of {max(distances):.1e}.\n")
    if options.chart:
        options.chart.write_text(chart(results))
    workloads = [dataclasses.asdict(result) | {"ratios": result.ratios} for result in results]
    return {"engines": engines, "workloads": workloads}


def report_compiled(options: argparse.Namespace, names: list[str], tape: Program) -> dict[str, object]:
    pairs = compiled.measure(names, tape, options.threads, options.rounds, options.seconds)
    print(compiled.pair_table(pairs), "Pairs are eager / compiled.", sep="\n\n", end="\n\n")
    return {"compiled": [dataclasses.asdict(pair) | {"ratios": pair.ratios} for pair in pairs]}


def report_functional(options: argparse.Namespace, names: list[str], tape: Program) -> dict[str, object]:
    python = Program(options.pytorch) if options.pytorch else None
    results = functional.measure(names, tape, python, options.threads, options.rounds, options.seconds)
    print(functional.result_table(results), end="\n\n")
    return {"functional": [dataclasses.asdict(result) | {"ratios": result.ratios} for result in results]}


def report_science(options: argparse.Namespace, names: list[str], tape: Program) -> list[object]:
    python = Program(options.jax) if options.jax else None
    rows = science.measure(names, tape, python, options.threads, options.rounds, options.seconds)
    print(science.row_table(rows), end="\n\n")
    return [dataclasses.asdict(row) for row in rows]


def report_ops(options: argparse.Namespace, names: list[str], program: Path) -> dict[str, object]:
    threads = options.threads[-1]
    timings = op_sweep.measure(names, program, options.pytorch, threads, options.rounds, options.seconds)
    print(op_sweep.timing_table(timings), end="\n\n")
    return {"ops": [dataclasses.asdict(timing) for timing in timings]}


def report_models(options: argparse.Namespace, names: list[str]) -> dict[str, object]:
    program, threads = options.programs / "bench_models", options.threads[-1]
    rows = real_models.measure(names, program, options.pytorch, threads, options.rounds, options.seconds)
    print(real_models.row_table(rows), end="\n\n")
    return {"models": [dataclasses.asdict(row) for row in rows]}


def report_onnx(options: argparse.Namespace, names: list[str]) -> dict[str, object]:
    program, threads = options.programs / "bench_imported", options.threads[-1]
    rows = [
        onnx_models.measure_row(name, program, options.onnx, threads, options.rounds, options.seconds)
        for name in names
    ]
    print(onnx_models.row_table(rows), end="\n\n")
    return {"onnx": [dataclasses.asdict(row) for row in rows]}


def report_footprint(options: argparse.Namespace) -> dict[str, object]:
    footprints = footprint.measure(
        options.programs.parent, Path(options.libtorch) if options.libtorch else None
    )
    header, *rows = footprints.rows()
    print(table(header, rows), end="\n\n")
    return {"footprint": dataclasses.asdict(footprints)}


def report_scaling(program: Path) -> dict[str, object]:
    # Open MPI refuses to run as root, which containers usually are.
    os.environ.update(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")
    os.environ.setdefault("OMPI_MCA_rmaps_base_oversubscribe", "1")
    text = footprint.output_of("mpirun", "-n", "2", program)
    print(text)
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines())
    return {"scaling": [dict(zip(header, row, strict=True)) for row in rows]}


def main() -> None:
    options = parse_options()
    os.environ["TAPE_BENCH_DEVICE"] = options.device
    tape = Program(options.programs / "bench_tape")
    scaling = options.programs / "scaling/bench_scaling"
    shown_with_eager = tuple(compiled.PREFIX + prefix for prefix in science.COMPILED_PREFIXES)
    workloads = [name for name in tape.describe()[1] if not name.startswith(shown_with_eager)]
    sweep = options.programs / "bench_sweep"
    others = [*op_sweep.names_of(sweep), *real_models.NAMES, "footprint"]
    others += onnx_models.NAMES if options.onnx else []
    others += ["scaling"] if scaling.exists() else []
    if options.device != "cpu":
        others = []
    chosen = [name for name in workloads + others if options.filter.search(name)]
    if not chosen:
        raise SystemExit("No workload matches. They are:\n" + "\n".join(workloads + others))

    figures: dict[str, object] = {}
    apart = (compiled.PREFIX, functional.PREFIX, *science.PREFIXES)
    if names := [name for name in chosen if name in workloads and not name.startswith(apart)]:
        figures |= report_workloads(options, names, tape)
    if names := [name for name in chosen if name.startswith(compiled.PREFIX)]:
        figures |= report_compiled(options, names, tape)
    if names := [name for name in chosen if name.startswith(functional.PREFIX)]:
        figures |= report_functional(options, names, tape)
    for prefix in science.PREFIXES:
        if names := [name for name in chosen if name.startswith(prefix)]:
            figures[prefix.rstrip(".")] = report_science(options, names, tape)
    if names := [name for name in chosen if name.startswith(op_sweep.PREFIX)]:
        figures |= report_ops(options, names, sweep)
    if names := [name for name in chosen if name.startswith(real_models.PREFIX)]:
        figures |= report_models(options, names)
    if names := [name for name in chosen if name.startswith(onnx_models.PREFIX)]:
        figures |= report_onnx(options, names)
    if "footprint" in chosen:
        figures |= report_footprint(options)
    if "scaling" in chosen:
        figures |= report_scaling(scaling)
    if options.json:
        options.json.write_text(json.dumps(figures, indent=1) + "\n")


if __name__ == "__main__":
    main()
