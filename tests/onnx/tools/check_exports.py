"""Gives the cases that the export tests left in a folder to ONNX's checker and to ONNX Runtime."""

import collections
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as MissingKernel

# Cases in which ONNX Runtime's own op differs from tape's. docs/onnx-export.md explains each.
RUNTIME_DIFFERS = re.compile(
    r"(gelu\w*|max_pool\dd|det) float32 edges|(sum|prod|trace) int32 edges"
    r"|(mean|variance|mean_squared_error) float32 empty"
)


def complaint_about(actual: np.ndarray, expected: np.ndarray, tolerance: float) -> str:
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return f"is {actual.dtype} {actual.shape}, not {expected.dtype} {expected.shape}"
    if expected.dtype.kind == "f":
        # The rule of the C++ tests' `near`.
        wide = expected.astype(np.float64)
        scale = min(np.abs(wide[np.isfinite(wide)]).max(initial=0), 1) or 1
        with np.errstate(invalid="ignore"):
            near = np.isfinite(wide) & (np.abs(actual - wide) <= tolerance * np.maximum(np.abs(wide), scale))
        wrong = ~(near | (actual == expected) | (np.isnan(actual) & np.isnan(expected)))
    else:
        wrong = actual != expected
    return f"has {actual[wrong][:4]} for {expected[wrong][:4]}" if wrong.any() else ""


def check_case(folder: Path, tolerance: float) -> str:
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    for trial in sorted(folder.glob("*.npz")):
        data = np.load(trial)
        results = session.run(None, {given.name: data[given.name] for given in session.get_inputs()})
        for output, actual in zip(session.get_outputs(), results, strict=True):
            if complaint := complaint_about(actual, data[output.name], tolerance):
                return f"{trial.stem}, {output.name} {complaint}"
    return ""


def main() -> int:
    counts: collections.Counter[str] = collections.Counter()
    for description in sorted(Path(sys.argv[1]).glob("*/case.txt")):
        name, tolerance = description.read_text().splitlines()
        try:
            complaint = check_case(description.parent, float(tolerance))
            verdict = (
                "agree"
                if not complaint
                else "differ as documented"
                if RUNTIME_DIFFERS.fullmatch(name)
                else "fail"
            )
        except MissingKernel as error:
            complaint, verdict = str(error), "lack a float64 kernel" if " float64 " in name else "fail"
        except Exception as error:  # the checker's and the runtime's have no common base
            complaint, verdict = str(error), "fail"
        counts[verdict] += 1
        if verdict == "fail":
            print(f"{description.parent.name} {name}: {complaint[:300]}")
    summary = ", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items()))
    print(f"Exports in ONNX Runtime {onnxruntime.__version__}: {summary}")
    return 1 if counts["fail"] or not counts["agree"] else 0


if __name__ == "__main__":
    sys.exit(main())
