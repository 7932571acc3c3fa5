"""Runs clang-tidy on every C++ file of the project, given a unity build's folder and compiler flags.

Most of the time goes into other libraries' headers. So whole unity files are checked, and by version 22,
which no longer searches system headers.
"""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# These need the headers of LibTorch or of CUDA, which the linted build does without.
LEFT_OUT = re.compile(r"benchmarks/libtorch/|src/kernels/cuda/libraries\.cpp")


def included_sources(unit: Path) -> set[Path]:
    names = re.findall(r'^#include "(.+\.(?:cpp|cu))"', unit.read_text(), re.MULTILINE)
    return {ROOT / "src" / name for name in names}


def files_to_check(build: Path) -> list[Path]:
    """Return the build's units, largest first, and the files that no unit covers."""
    units = {Path(entry["file"]) for entry in json.loads((build / "compile_commands.json").read_text())}
    units = {unit for unit in units if unit.exists()}
    covered = units.union(*map(included_sources, units))
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "*.cpp", "*.cu"]
    names = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    others = {ROOT / name for name in names if not LEFT_OUT.match(name)} - covered
    return sorted(units | others, key=lambda unit: (-len(included_sources(unit)), unit))


def is_clean(build: Path, unit: Path) -> bool:
    command = ["clang-tidy-22", f"-p={build}", f"--config-file={ROOT}/.clang-tidy", "--quiet", str(unit)]
    command += [f"--extra-arg={flag}" for flag in sys.argv[2:]]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        print(done.stdout or done.stderr, flush=True)
    return done.returncode == 0


def main() -> None:
    build = Path(sys.argv[1]).resolve()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(lambda unit: is_clean(build, unit), files_to_check(build)))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
