"""Checks that includes point one way, and that third-party headers stay where they belong."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# The folders whose headers each layer may include, beside its own and the public ones.
CORE = ["tape/core"]
ENGINE = [*CORE, "kernels/common", "tape/dispatch", "ops", "tape/batch", "tape/autodiff"]
LAYERS = {
    "tape/core": [],
    "kernels/common": CORE,
    "kernels/cpu": [*CORE, "kernels/common"],
    "kernels/cuda": [*CORE, "kernels/common"],
    "kernels": [*CORE, "kernels/cpu", "kernels/cuda"],
    "tape/dispatch": [*CORE, "kernels/common"],
    "ops": [*CORE, "kernels/common", "tape/dispatch"],
    "tape/batch": [*CORE, "kernels/common", "tape/dispatch", "ops"],
    "tape/autodiff": ENGINE,
    "tape/program": ENGINE,
    "tape/compile": [*ENGINE, "tape/program"],
    "tape/distributed": [*ENGINE, "tape/optim"],
    "tape/optim": ENGINE,
    "tape/nn": ENGINE,
    "tape/io": [*ENGINE, "tape/optim", "tape/nn"],
    "tape/onnx": [*ENGINE, "tape/nn", "tape/io", "tape/program"],
}
KERNEL_LIBRARIES = re.compile(r"(unsupported/)?Eigen/|oneapi/|dnnl|omp\.h|immintrin|cuda|cublas|cusolver")
BRIDGES = {"tape/eigen.h": "Eigen/Core", "tape/dlpack.h": "dlpack/dlpack.h", "tape/format.h": "fmt/format.h"}
STANDARD_HEADER = re.compile(r"[a-z_]+")
INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)[>"]', re.MULTILINE)


def layer_of(path: str) -> str | None:
    """Return the most specific layer that holds a path relative to src/."""
    return max((layer for layer in LAYERS if path.startswith(layer + "/")), key=len, default=None)


def is_public(header: str) -> bool:
    return (ROOT / "include" / header).is_file()


def includes_under(folder: str) -> Iterator[tuple[str, str]]:
    """Yield each file's path below the folder, once with each header that it includes."""
    for path in sorted((ROOT / folder).rglob("*")):
        if path.is_file():
            for header in INCLUDE.findall(path.read_text(encoding="utf-8")):
                yield path.relative_to(ROOT / folder).as_posix(), header


def faults() -> Iterator[str]:
    for path, header in includes_under("include"):
        allowed = is_public(header) or STANDARD_HEADER.fullmatch(header) or BRIDGES.get(path) == header
        if not allowed or header in BRIDGES:
            yield f"include/{path}: a public header may not include {header}"
    for path, header in includes_under("src"):
        layer, target = layer_of(path), layer_of(header)
        if layer is None:
            yield f"src/{path}: its folder is not one of the layers"
        elif target is not None and target not in [layer, *LAYERS[layer]]:
            yield f"src/{path}: {layer} may not include {header}"
        elif KERNEL_LIBRARIES.match(header) and not layer.startswith("kernels/"):
            yield f"src/{path}: {header} belongs in a backend"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
