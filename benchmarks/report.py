"""Turns the figures into Markdown tables and a chart."""

import math
import statistics

from measure import Result

# The least speed over LibTorch that each workload aims for. The other kernels aim for 1.
TARGETS = {
    "tape.chain": 30,
    "tape.scatter_add_loop": 8,
    "tape.scatter_update_loop": 15,
    "train.small_mlp": 4,
    "train.lstm": 3,
    "train.pinn": 2.5,
    "train.gnn": 2,
    "train.mlp": 1.5,
    "train.concat_net": 1.5,
    "train.dense_cnn": 1.2,
    "train.transformer": 1.15,
    "kernel.scatter_nd_points": 2,
    "kernel.scatter_nd_rows": 1.2,
}
# These measure the machine, and have no target.
COPY_BANDWIDTH, PRODUCT_RATE = "kernel.memcpy", "kernel.matmul"


def table(header: list[str], rows: list[list[str]]) -> str:
    widths = [max(len(row[i]) for row in [header, *rows]) for i in range(len(header))]

    def line(cells: list[str]) -> str:
        padded = [cells[0].ljust(widths[0]), *map(str.rjust, cells[1:], widths[1:])]
        return "| " + " | ".join(padded) + " |"

    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    return "\n".join(map(line, [header, rule, *rows]))


def target_of(result: Result) -> float | None:
    return None if result.name in (COPY_BANDWIDTH, PRODUCT_RATE) else TARGETS.get(result.name, 1)


def speed_row(result: Result) -> list[str]:
    row = [result.name, f"{result.tape.time:,.0f} ({result.tape.best_threads})", "", "", "", ""]
    if result.libtorch:
        ratio, target = statistics.median(result.ratios), target_of(result)
        row[2] = f"{result.libtorch.time:,.0f} ({result.libtorch.best_threads})"
        row[3:5] = f"{ratio:.2f}x", f"{min(result.ratios):.2f}-{max(result.ratios):.2f}"
        row[5] = "" if target is None else f"{target}x {'met' if ratio >= target else 'MISSED'}"
    return row


def speed_table(results: list[Result]) -> str:
    rows = [speed_row(result) for result in results]
    return table(["Workload", "tape, us (threads)", "LibTorch", "Ratio", "Spread", "Target"], rows)


def share_of_machine(result: Result, results: list[Result]) -> str:
    """Compare with the faster side's rate at plain copying or at a large product."""
    for reference in results:
        fastest = min(side.time for side in (reference.tape, reference.libtorch) if side)
        if reference.name == COPY_BANDWIDTH and result.bytes_moved:
            return f"{result.bytes_moved / result.tape.time * fastest / reference.bytes_moved:.0%} of copy"
        if reference.name == PRODUCT_RATE and result.flops:
            return f"{result.flops / result.tape.time * fastest / reference.flops:.0%} of products"
    return ""


def cost_table(results: list[Result]) -> str:
    rows = []
    for result in results:
        sides = [side for side in (result.tape, result.libtorch) if side]
        medians = [statistics.median(times) for _, times in sorted(result.tape.times.items())]
        rows.append(
            [
                result.name,
                " / ".join(f"{side.allocations:,.0f}" for side in sides),
                " / ".join(f"{side.peak_resident_bytes / 2**20:.0f}" for side in sides),
                " / ".join(f"{side.peak_heap_bytes / 2**20:.1f}" for side in sides),
                share_of_machine(result, results),
                f"{medians[0] / medians[-1]:.2f}x",
                f"{result.growth:.1f}x",
            ]
        )
    header = [
        "Workload",
        "Allocations",
        "Resident MiB",
        "Heap MiB",
        "Machine's rate",
        "Threads' gain",
        "At 10x size",
    ]
    return table(header, rows)


def chart(results: list[Result]) -> str:
    """Draw each ratio as a bar on a logarithmic axis, with its spread, as SVG."""
    shown = [result for result in results if result.libtorch]
    low = min([0.5, *(min(result.ratios) for result in shown)])
    high = max([2, *(max(result.ratios) for result in shown)]) * 1.6
    bottom = 50 + 24 * len(shown)

    def x(ratio: float) -> float:
        return round(200 + 540 * math.log(ratio / low) / math.log(high / low), 1)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 {bottom + 30}" font-family="sans-serif" '
        'font-size="12"><rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="20" font-size="15" font-weight="bold">Speed over LibTorch</text>',
        '<text x="10" y="38" fill="#555">Bar: the median. Line: the spread.</text>',
    ]
    for tick in (tick for tick in (0.5, 1, 2, 5, 10, 20, 50, 100) if tick < high):
        parts.append(f'<path d="M{x(tick)} 48V{bottom}" stroke="{"#333" if tick == 1 else "#ddd"}"/>')
        parts.append(f'<text x="{x(tick)}" y="{bottom + 16}" text-anchor="middle">{tick}x</text>')
    for index, result in enumerate(shown):
        y, ratio = 62 + 24 * index, statistics.median(result.ratios)
        parts += [
            f'<text x="190" y="{y + 4}" text-anchor="end">{result.name}</text>',
            f'<path d="M{x(1)} {y}H{x(ratio)}" stroke="#7fb0dc" stroke-width="14"/>',
            f'<path d="M{x(min(result.ratios))} {y}H{x(max(result.ratios))}" stroke="#123"/>',
            f'<text x="{x(max(*result.ratios, 1)) + 6:.1f}" y="{y + 4}">{ratio:.1f}x</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
