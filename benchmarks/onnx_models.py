"""Times ONNX files under compile, beside ONNX Runtime and PyTorch. The two sides are in imported/."""

import statistics
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from real_models import CHECKED_STEPS, Side, speed_up
from report import table
from servers import serving

PREFIX = "onnx."
SCRIPT = Path(__file__).with_name("imported") / "peers.py"
NAMES = [
    f"{PREFIX}{kind}.{model}.{batch}"
    for kind in ("run", "step")
    for model in ("resnet18", "mobilenet_v2", "minilm")
    for batch in (1, 8)
]
PEERS = {"run": "ONNX Runtime", "step": "PyTorch"}
TARGETS = {"run": "0.7x", "step": "1x"}
TOLERANCE = 1e-3


@dataclass
class Row:
    name: str
    kind: str
    distance: float = 0  # between the two sides' results, relative to the largest
    tape: Side = field(default_factory=Side)
    peer: Side = field(default_factory=Side)


def measure_row(name: str, program: Path, python: Path, threads: int, rounds: int, seconds: float) -> Row:
    """Stop unless the two sides make the same results of the same inputs."""
    kind, model, batch = name.removeprefix(PREFIX).split(".")
    row = Row(name, kind)
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(threads, program) as tape,
        serving(threads, python, "-B", SCRIPT, str(threads)) as peer,
    ):
        print(name, tape.greeting, peer.greeting, sep="; ", file=sys.stderr)
        peer.ask("set_up", kind, model, batch, folder)
        tape.ask("set_up", kind, folder)
        ours, theirs = (
            [float(value) for _ in range(CHECKED_STEPS) for value in side.ask("check").split()]
            for side in (tape, peer)
        )
        scale = max(map(abs, theirs))
        distances = [abs(a - b) / scale for a, b in zip(ours, theirs, strict=True)]
        row.distance = max(distances)
        if not all(distance <= TOLERANCE for distance in distances):
            sys.exit(f"{name}: the two sides disagree by {row.distance:.1e}")
        for _ in range(rounds):
            for server, side in ((tape, row.tape), (peer, row.peer)):
                side.microseconds.append(float(server.ask("time", seconds)))
    return row


def median_ratio(row: Row) -> float:
    pairs = zip(row.peer.microseconds, row.tape.microseconds, strict=True)
    return statistics.median(theirs / ours for theirs, ours in pairs)


def row_table(rows: list[Row]) -> str:
    def cells(row: Row) -> list[str]:
        times = " / ".join(
            f"{statistics.median(side.microseconds) / 1e3:,.1f}" for side in (row.tape, row.peer)
        )
        ratio = speed_up(row.tape, row.peer)
        return [row.name, PEERS[row.kind], times, ratio, TARGETS[row.kind], f"{row.distance:.0e}"]

    text = table(["Workload", "Peer", "ms", "Over the peer", "Least", "Distance"], list(map(cells, rows)))
    text += "\n\nPairs are tape / peer."
    if ratios := [median_ratio(row) for row in rows if row.kind == "run"]:
        text += (
            f" Over ONNX Runtime the geometric mean is {statistics.geometric_mean(ratios):.2f}x (least 0.9x)."
        )
    return text
