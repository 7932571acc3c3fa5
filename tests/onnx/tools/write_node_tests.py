"""Writes the node tests of the installed ONNX, in the layout that onnx_node_tests reads.

Usage: write_node_tests.py FOLDER
"""

import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case import node


def serialized(value: Any, declared: onnx.ValueInfoProto) -> bytes:
    if declared.type.HasField("sequence_type"):
        value = numpy_helper.from_list(value)
    elif declared.type.HasField("optional_type"):
        value = numpy_helper.from_optional(value)
    elif not isinstance(value, onnx.TensorProto):
        value = numpy_helper.from_array(np.asarray(value))
    return bytes(value.SerializeToString())


def main() -> None:
    with warnings.catch_warnings(action="ignore"):  # the cases overflow on purpose
        cases = node.collect_testcases()
    for case in cases:
        folder = Path(sys.argv[1]) / case.name
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(case.model, folder / "model.onnx")
        (folder / "tolerance.txt").write_text(f"{case.rtol} {case.atol}\n")
        for number, (inputs, outputs) in enumerate(case.data_sets):
            data = folder / f"test_data_set_{number}"
            data.mkdir(exist_ok=True)
            graph = case.model.graph
            for stem, values, declared in ("input", inputs, graph.input), ("output", outputs, graph.output):
                for i, value in enumerate(values):
                    (data / f"{stem}_{i}.pb").write_bytes(serialized(value, declared[i]))


if __name__ == "__main__":
    main()
