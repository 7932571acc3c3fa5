"""Measures what a first program pays for its library: time to build, resident memory and size on disk."""

import argparse
import os
import resource
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
COMPILER = os.environ.get("CXX", "g++")


@dataclass
class Footprint:
    build_seconds: float  # the processor time to compile at -O2 and link
    resident_bytes: int  # the peak
    library_bytes: int  # stripped, without the libraries that it loads, such as oneDNN or MKL


@dataclass
class Footprints:
    tape: Footprint
    libtorch: Footprint | None

    def rows(self) -> list[list[str]]:
        """Return a table for a report, with its header first."""
        sides = [self.tape, *([self.libtorch] if self.libtorch else [])]
        return [
            ["First program", *["tape", "LibTorch"][: len(sides)]],
            ["Compile and link", *(f"{side.build_seconds:.1f} s" for side in sides)],
            ["Peak resident memory", *(f"{side.resident_bytes / 1e6:.1f} MB" for side in sides)],
            ["Stripped library", *(f"{side.library_bytes / 1e6:.1f} MB" for side in sides)],
        ]


def output_of(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{shlex.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


def seconds_in_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def footprint(source: Path, flags: list[str], library: Path, scratch: Path) -> Footprint:
    start = seconds_in_children()
    output_of(COMPILER, "-std=c++20", "-O2", source, "-o", scratch / "program", *flags)
    seconds = seconds_in_children() - start
    # The program reports its own peak, because getrusage() would count the Python that it was forked from.
    kibibytes = int(output_of(scratch / "program").partition("VmHWM:")[2].split()[0])
    output_of("strip", "-o", scratch / "stripped", library)
    return Footprint(seconds, 1024 * kibibytes, (scratch / "stripped").stat().st_size)


def tape_footprint(build_dir: Path, scratch: Path) -> Footprint:
    libraries = shlex.split(output_of("pkg-config", "--libs", build_dir / "tape.pc"))
    flags = [f"-I{HERE.parent}/include", f"-L{build_dir}", f"-Wl,-rpath,{build_dir}", *libraries]
    library = build_dir / "libtape.so"
    if not library.exists():
        # An archive cannot be stripped of its symbols, so all of it is linked into a shared library.
        library = scratch / "whole.so"
        whole = f"-Wl,--whole-archive,{build_dir}/libtape.a,--no-whole-archive"
        exports = f"-Wl,--version-script={HERE.parent}/cmake/exports.map"
        output_of(COMPILER, "-shared", "-o", library, whole, exports)
    return footprint(HERE / "first_program.cpp", flags, library, scratch)


def libtorch_footprint(prefix: Path, scratch: Path) -> Footprint:
    flags = [f"-I{prefix}/include", f"-I{prefix}/include/torch/csrc/api/include"]
    flags += [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-ltorch", "-ltorch_cpu", "-lc10"]
    return footprint(HERE / "libtorch/first_program.cpp", flags, prefix / "lib/libtorch_cpu.so", scratch)


def measure(build_dir: Path, libtorch: Path | None) -> Footprints:
    """Measure the library that is built in build_dir, and the LibTorch install if one is named."""
    with tempfile.TemporaryDirectory() as folder:
        ours = tape_footprint(build_dir.resolve(), Path(folder))
        return Footprints(ours, libtorch_footprint(libtorch.resolve(), Path(folder)) if libtorch else None)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build_dir", type=Path, help="the folder in which tape is built")
    parser.add_argument("--libtorch", type=Path, metavar="DIR", help="the LibTorch install to compare with")
    options = parser.parse_args()
    for label, *cells in measure(options.build_dir, options.libtorch).rows():
        print(label.ljust(22), *(cell.rjust(10) for cell in cells))
