"""Times tape's workloads, beside LibTorch's if that side is built."""

import argparse
import dataclasses
import json
import os
import re
from pathlib import Path

from measure import Program, measure
from report import chart, cost_table, speed_table


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--libtorch", metavar="DIR", help="the LibTorch install to compare with")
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
        options.libtorch = None
    if options.chart and not options.libtorch:
        parser.error("--chart needs --libtorch, on the CPU")
    options.threads = sorted(set(map(int, counts)))
    return options


def main() -> None:
    options = parse_options()
    os.environ["TAPE_BENCH_DEVICE"] = options.device
    tape = Program(options.programs / "bench_tape")
    libtorch = Program(options.programs / "bench_libtorch") if options.libtorch else None
    engines = [program.describe()[0] for program in (tape, libtorch) if program]
    names = [name for name in tape.describe()[1] if options.filter.search(name)]
    if not names:
        raise SystemExit("No workload matches. They are:\n" + "\n".join(tape.describe()[1]))

    results = measure(names, tape, libtorch, options.threads, options.rounds, options.seconds)
    print("\n".join(engines), speed_table(results), cost_table(results), sep="\n\n")
    if distances := [result.distance for result in results if result.distance is not None]:
        print(
            f"\nPairs are tape / LibTorch. Results agree to a relative distance of {max(distances):.1e}."
        )
    if options.json:
        workloads = [dataclasses.asdict(result) | {"ratios": result.ratios} for result in results]
        options.json.write_text(json.dumps({"engines": engines, "workloads": workloads}, indent=1) + "\n")
    if options.chart:
        options.chart.write_text(chart(results))


if __name__ == "__main__":
    main()
