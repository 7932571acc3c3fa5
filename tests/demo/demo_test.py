"""Runs the demo and its data-parallel twin as a user would, on a small made-up data set.

Usage: demo_test.py BUILD_DIR [UNITTEST_OPTION...]
"""

import array
import json
import os
import random
import signal
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

BUILD = Path(sys.argv.pop(1)).resolve()
DEMO = [str(BUILD / "examples/fashion_mnist")]
PARALLEL = BUILD / "examples/data_parallel/data_parallel"
LAUNCH = Path(__file__).resolve().parent.parent / "distributed/launch"


def write_data(folder: Path, part: str, count: int) -> None:
    """Write noisy images in which the label chooses two bright rows."""
    generator = random.Random(count)
    labels = bytes(generator.randrange(10) for _ in range(count))
    pixels = bytes(
        generator.randrange(100) + (150 if position // 56 == label else 0)
        for label in labels
        for position in range(28 * 28)
    )
    (folder / f"{part}-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, count, 28, 28) + pixels)
    (folder / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, count) + labels)


def weights_in(checkpoint: Path) -> list[float]:
    contents = checkpoint.read_bytes()
    start = 8 + int.from_bytes(contents[:8], "little")
    values = array.array("f")
    for name, entry in sorted(json.loads(contents[8:start]).items()):
        if name.startswith("model/") and entry["dtype"] == "F32":
            first, last = entry["data_offsets"]
            values.frombytes(contents[start + first : start + last])
    return values.tolist()


def on_ranks(count: int) -> list[str]:
    return [str(LAUNCH), str(count), str(PARALLEL)]


def last_descendant(process: int) -> int:
    """Return the process itself or, below a launcher, one of its ranks."""
    children = Path(f"/proc/{process}/task/{process}/children").read_text().split()
    return last_descendant(int(children[-1])) if children else process


class ProgramTest(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        # The last batch has one example, so some ranks get none of it.
        write_data(self.folder, "train", 129)
        write_data(self.folder, "t10k", 50)

    def command(self, program: list[str], options: str) -> list[str]:
        return [*program, "--data", ".", "--threads", "1", *options.split()]

    def output_of(self, program: list[str], options: str, status: int = 0) -> str:
        result = subprocess.run(
            self.command(program, options), cwd=self.folder, capture_output=True, text=True
        )
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return result.stderr if status else result.stdout

    def check_resuming(self, program: list[str]) -> None:
        options = "--model cnn --epochs 8 --checkpoint"
        self.output_of(program, f"{options} whole")
        command = self.command(program, f"{options} killed")
        with subprocess.Popen(
            command, cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            assert process.stdout is not None
            for line in process.stdout:
                if line.startswith("epoch 2/"):
                    os.kill(last_descendant(process.pid), signal.SIGKILL)
        self.assertNotEqual(process.returncode, 0)
        self.assertRegex(
            self.output_of(program, f"{options} killed"), "resumed from killed after epoch [1-7]"
        )
        self.assertTrue((self.folder / "killed").read_bytes() == (self.folder / "whole").read_bytes())


class Demo(ProgramTest):
    def test_learns_and_draws_its_loss(self) -> None:
        self.assertRegex(
            self.output_of(DEMO, "--epochs 20 --device cpu"), r"(?s)\*.*test accuracy (1\.0|0\.9)"
        )

    def test_a_killed_run_resumes_to_the_same_bits(self) -> None:
        self.check_resuming(DEMO)

    def test_the_seed_decides_the_run(self) -> None:
        for name, seed in [("first", 1), ("again", 1), ("other", 2)]:
            self.output_of(DEMO, f"--epochs 1 --seed {seed} --checkpoint {name}")
        self.assertTrue(weights_in(self.folder / "first") == weights_in(self.folder / "again"))
        self.assertFalse(weights_in(self.folder / "first") == weights_in(self.folder / "other"))

    def test_a_checkpoint_that_does_not_fit_is_refused_and_kept(self) -> None:
        self.output_of(DEMO, "--epochs 1 --checkpoint run")
        saved = (self.folder / "run").read_bytes()
        self.assertIn("--epochs 1", self.output_of(DEMO, "--epochs 2 --checkpoint run", 1))
        self.assertIn("--model mlp", self.output_of(DEMO, "--epochs 1 --model cnn --checkpoint run", 1))
        write_data(self.folder, "train", 130)
        self.assertIn("other training data", self.output_of(DEMO, "--epochs 1 --checkpoint run", 1))
        self.assertTrue((self.folder / "run").read_bytes() == saved)
        (self.folder / "run").write_bytes(saved[:-1])
        self.assertIn("cut short", self.output_of(DEMO, "--epochs 1 --checkpoint run", 1))
        self.assertIn("nowhere/run", self.output_of(DEMO, "--checkpoint nowhere/run", 1))

    def test_options_are_explained(self) -> None:
        self.assertIn("--checkpoint FILE", self.output_of(DEMO, "--help"))
        for options in ["--model rnn", "--device tpu", "--epochs 0", "--threads 2x", "--seed", "--fast"]:
            self.assertIn(options.split()[0], self.output_of(DEMO, options, 1))
        self.assertIn("nowhere/train-images", self.output_of(DEMO, "--data nowhere", 1))


@unittest.skipUnless(PARALLEL.exists(), "the build has no MPI")
class DataParallel(ProgramTest):
    def test_ranks_follow_the_demo(self) -> None:
        self.output_of(DEMO, "--epochs 3 --checkpoint alone")
        alone = weights_in(self.folder / "alone")
        for ranks in [2, 3]:
            self.output_of(on_ranks(ranks), f"--epochs 3 --checkpoint on{ranks}")
            together = weights_in(self.folder / f"on{ranks}")
            # Adam magnifies the rounding of the few gradients that are all but zero, so this is a mean.
            distance = sum(abs(a - b) for a, b in zip(alone, together, strict=True)) / len(alone)
            self.assertLess(distance, 1e-7)

    def test_a_job_ends_when_a_rank_is_killed_and_resumes_to_the_same_bits(self) -> None:
        self.check_resuming(on_ranks(2))

    def test_an_error_on_one_rank_ends_the_job(self) -> None:
        self.assertIn("nowhere/run", self.output_of(on_ranks(2), "--checkpoint nowhere/run", 1))


if __name__ == "__main__":
    unittest.main()
