"""Times bench_tape beside this machine's PyTorch, and prints a Markdown table.

Both sides wait for the device after every step, and neither uses TF32. PyTorch has its fused Adam, and its
deterministic mode for the scatter kernels.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch  # type: ignore[import-not-found, unused-ignore]
from torch_workloads import KERNELS, STEPS, Step, device_copy

REPETITIONS = 3
COPY_BYTES = 2 * 4096 * 1536 * 4


@dataclass
class Comparison:
    program: str
    device: str
    seconds: float

    def run_tape(self, name: str, scale: int, repetitions: int) -> list[dict[str, float]]:
        """Return Google Benchmark's record of each repetition."""
        command = [
            self.program,
            f"--benchmark_filter=^{name}/threads:1/scale:{scale}/",
            f"--benchmark_min_time={self.seconds}",
            f"--benchmark_repetitions={repetitions}",
            "--benchmark_format=json",
        ]
        environment = {**os.environ, "TAPE_BENCH_DEVICE": self.device}
        output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
        return [run for run in json.loads(output)["benchmarks"] if run["run_type"] == "iteration"]

    def tape_microseconds(self, name: str, scale: int) -> float:
        return statistics.median(run["real_time"] for run in self.run_tape(name, scale, REPETITIONS))

    def least_bytes(self, name: str) -> float:
        """Return what a kernel must read and write at scale 1, as bench_tape counts it, or 0."""
        (run,) = self.run_tape(name, 1, 1)
        return run.get("bytes", 0) * run["real_time"] * 1e-6

    def torch_microseconds(self, make_step: Callable[..., Step], *arguments: int) -> float:
        # A default device puts a Python hook on every call, so it must end before the timing.
        with torch.device(self.device):
            step = make_step(*arguments)

        def mean_time() -> float:
            start, count = time.perf_counter(), 0
            while count == 0 or time.perf_counter() - start < self.seconds:
                step()
                if self.device == "cuda":
                    torch.cuda.synchronize()
                count += 1
            return (time.perf_counter() - start) / count * 1e6

        mean_time()  # to warm up
        return statistics.median(mean_time() for _ in range(REPETITIONS))


def print_row(name: str, ours: float, theirs: float, bandwidth: str = "") -> None:
    print(f"| {name} | {ours:.1f} | {theirs:.1f} | {theirs / ours:.2f} | {bandwidth} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the path of bench_tape")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--filter", default="", help="a regular expression for the workloads' names")
    parser.add_argument("--seconds", type=float, default=0.3, help="the least time for one repetition")
    parser.add_argument(
        "--scale",
        type=int,
        choices=[1, 10],
        default=10,
        help="multiplies the kernels' rows; at 1 they fit in a large GPU's cache",
    )
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.exit(1, f"PyTorch {torch.__version__} sees no GPU.\n")

    torch.set_num_threads(1)
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    torch.utils.deterministic.fill_uninitialized_memory = False
    comparison = Comparison(options.program, options.device, options.seconds)
    copy_rate = COPY_BYTES * options.scale / comparison.torch_microseconds(device_copy, options.scale)
    hardware = torch.cuda.get_device_name() if options.device == "cuda" else "one CPU thread"
    print(f"{hardware}, PyTorch {torch.__version__}. A copy moves {copy_rate / 1e3:.0f} GB/s.\n")
    print("| Workload | tape, µs | PyTorch, µs | Speed-up | Share of copy bandwidth |")
    print("| --- | ---: | ---: | ---: | ---: |")

    for name in filter(re.compile(options.filter).search, STEPS):
        print_row(name, comparison.tape_microseconds(name, 1), comparison.torch_microseconds(STEPS[name]))
    for name in filter(re.compile(options.filter).search, KERNELS):
        torch.use_deterministic_algorithms("scatter" in name)
        ours = comparison.tape_microseconds(name, options.scale)
        share = comparison.least_bytes(name) * options.scale / ours / copy_rate
        theirs = comparison.torch_microseconds(KERNELS[name], options.scale)
        print_row(name, ours, theirs, f"{share:.0%}" if share else "")


if __name__ == "__main__":
    main()
