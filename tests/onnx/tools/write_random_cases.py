"""Writes one-node models with odd shapes and attributes, and ONNX Runtime's answers, for onnx_node_tests.

Usage: write_random_cases.py FOLDER [CASES_FOR_EACH_OP]. It prints how many it wrote.
"""

import math
import random
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Array: TypeAlias = NDArray[Any]
rng = np.random.default_rng(1)
random.seed(1)
between = random.randint


@dataclass
class Case:
    op: str
    inputs: Sequence[Array | None]
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1
    opset: int = 22


def pick(*options: Any) -> Any:
    return random.choice(options)


def some(count: int, low: int = 1, high: int = 4) -> list[int]:
    return [between(low, high) for _ in range(count)]


def reals(*shape: int) -> Array:
    return np.asarray(rng.normal(size=shape), np.float32)


def scales(*shape: int) -> Array:
    return np.asarray(rng.uniform(0.01, 0.05, shape), np.float32)


def integers(dtype: Any, *shape: int) -> Array:
    return np.asarray(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True))


def window(rank: int) -> dict[str, Any]:
    return {"strides": some(rank, 1, 3), "dilations": some(rank, 1, 2), "pads": some(2 * rank, 0, 2)}


def window_counts(extents: list[int], taps: list[int], attributes: dict[str, Any]) -> list[int]:
    pads = np.reshape(attributes["pads"], (2, -1)).sum(0)
    spans = (np.array(taps) - 1) * attributes["dilations"] + 1
    return [int(count) for count in (extents + pads - spans) // attributes["strides"] + 1]


def attention() -> Case:
    batch, shared, group, queries, keys, width, value_width = some(7)
    past = pick(0, 3)
    if past:
        keys = queries  # or else ONNX Runtime lets a single causal query see later keys
    q, k = reals(batch, shared * group, queries, width), reals(batch, shared, keys, width)
    v = reals(batch, shared, keys, value_width)
    attributes = {"is_causal": pick(0, 1), "softcap": pick(0.0, 1.5), "scale": pick(None, 0.3)}
    if pick(False, True):
        q, k, v = (x.swapaxes(1, 2).reshape(batch, x.shape[2], -1) for x in (q, k, v))
        attributes |= {"q_num_heads": shared * group, "kv_num_heads": shared}
    bias = reals(*pick((), (batch, 1), (batch, shared * group)), queries, past + keys)
    inputs = [q, k, v, pick(None, bias, bias > -1)]
    if past:
        inputs += [reals(batch, shared, past, width), reals(batch, shared, past, value_width)]
    elif pick(False, True):
        inputs += [None, None, np.array(some(batch, 1, keys))]
    return Case("Attention", inputs, attributes, 3 if past else 1, 24)


def rotary_embedding() -> Case:
    batch, heads, length, pairs = some(4)
    width = 2 * pairs + pick(0, 2)
    x = pick(reals(batch, heads, length, width), reals(batch, length, heads * width))
    rows, ids = pick(((batch, length), None), ((7,), rng.integers(0, 7, (batch, length))))
    attributes = {"interleaved": pick(0, 1), "rotary_embedding_dim": 2 * pairs, "num_heads": heads}
    return Case("RotaryEmbedding", [x, reals(*rows, pairs), reals(*rows, pairs), ids], attributes, opset=23)


def rms_normalization() -> Case:
    shape = some(between(1, 4))
    axis = between(-len(shape), len(shape) - 1)
    return Case("RMSNormalization", [reals(*shape), reals(*shape[axis:])], {"axis": axis}, opset=23)


def tensor_scatter() -> Case:
    shape = some(between(2, 4), 2, 5)
    axis, mode = between(1, len(shape) - 1), pick("linear", "circular")
    count = between(1, shape[axis])
    starts = np.array(some(shape[0], 0, shape[axis] - count if mode == "linear" else 20))
    inputs = [reals(*shape), reals(*shape[:axis], count, *shape[axis + 1 :]), starts]
    return Case("TensorScatter", inputs, {"axis": axis, "mode": mode}, opset=24)


def grid_sample() -> Case:
    rank, batch = between(2, 3), between(1, 2)
    attributes = {
        "mode": pick("linear", "nearest", "cubic" if rank == 2 else "linear"),
        "padding_mode": pick("zeros", "border", "reflection"),
        "align_corners": pick(0, 1),
    }
    return Case(
        "GridSample", [reals(batch, *some(rank + 1)), reals(batch, *some(rank), rank) * 2], attributes
    )


def affine_grid() -> Case:
    rank, batch = between(2, 3), between(1, 2)
    inputs = [reals(batch, rank, rank + 1), np.array([batch, 1, *some(rank, 2, 5)])]
    return Case("AffineGrid", inputs, {"align_corners": pick(0, 1)})


def roi_align() -> Case:
    count = between(1, 4)
    corners = np.sort(rng.uniform(-3, 12, (count, 2, 2)), 1).reshape(count, 4).astype(np.float32)
    attributes = {
        "mode": pick("avg", "max"),
        "coordinate_transformation_mode": pick("half_pixel", "output_half_pixel"),
        "output_height": between(1, 3),
        "output_width": between(1, 3),
        "sampling_ratio": between(0, 3),
        "spatial_scale": pick(1.0, 0.5),
    }
    return Case(
        "RoiAlign", [reals(2, 3, *some(2, 1, 9)), corners, rng.integers(0, 2, count)], attributes, opset=16
    )


def deform_conv() -> Case:
    groups, offset_groups, batch = some(3, 1, 2)
    extents, taps, attributes = some(2, 5, 7), some(2, 1, 3), window(2)
    counts, points = window_counts(extents, taps, attributes), offset_groups * math.prod(taps)
    inputs = [reals(batch, 4, *extents), reals(6, 4 // groups, *taps), reals(batch, 2 * points, *counts)]
    inputs += [reals(6), pick(None, reals(batch, points, *counts))]
    return Case("DeformConv", inputs, attributes | {"group": groups, "offset_group": offset_groups})


def non_max_suppression() -> Case:
    batch, classes, count = between(1, 2), between(1, 3), between(1, 40)
    inputs = [
        abs(reals(batch, count, 4)),
        np.round(reals(batch, classes, count), 1),
        np.array([between(0, 9)]),
    ]
    inputs += [np.array([pick(0, 0.2, 0.5)], np.float32), pick(None, np.zeros(1, np.float32))]
    return Case("NonMaxSuppression", inputs, {"center_point_box": pick(0, 1)})


def conv_transpose() -> Case:
    rank, groups = pick(1, 2, 3, 3), between(1, 3)
    attributes = window(rank) | {"group": groups, "pads": some(2 * rank, 0, 1)}
    attributes["output_padding"] = [between(0, stride - 1) for stride in attributes["strides"]]
    inputs = [
        reals(2, 2 * groups, *some(rank, 3, 5)),
        reals(2 * groups, 3, *some(rank, 1, 3)),
        reals(3 * groups),
    ]
    return Case("ConvTranspose", inputs, attributes)


def col2im() -> Case:
    rank = 2  # in 3-D, ONNX Runtime disagrees with ONNX's own evaluator
    extents, taps, attributes = some(rank, 5, 7), some(rank, 1, 3), window(rank)
    columns = reals(2, 3 * math.prod(taps), math.prod(window_counts(extents, taps, attributes)))
    return Case("Col2Im", [columns, np.array(extents), np.array(taps)], attributes)


def recurrent() -> Case:
    op, gates, functions, outputs = pick(("RNN", 1, 1, 2), ("GRU", 3, 2, 2), ("LSTM", 4, 3, 3))
    directions, length, batch, width, hidden = between(1, 2), *some(4)
    with_beta = ["Affine", "ScaledTanh", "HardSigmoid"]
    with_alpha = [*with_beta, "LeakyRelu", "ThresholdedRelu", "Elu"]
    names = random.choices(
        [*with_alpha, "Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"], k=functions * directions
    )
    attributes = {
        "hidden_size": hidden,
        "direction": "bidirectional" if directions == 2 else pick("forward", "reverse"),
        "activations": names,
        "activation_alpha": [random.uniform(0.1, 0.9) for name in names if name in with_alpha] or None,
        "activation_beta": [random.uniform(0.1, 0.9) for name in names if name in with_beta] or None,
        "input_forget": pick(0, 1) if op == "LSTM" else None,
        "linear_before_reset": pick(0, 1) if op == "GRU" else None,
    }
    rows = gates * hidden
    weights = [reals(directions, rows, width), reals(directions, rows, hidden), reals(directions, 2 * rows)]
    return Case(op, [reals(length, batch, width), *(w / 3 for w in weights)], attributes, outputs)


def quantize_or_dequantize() -> Case:
    shape, dtype = some(between(2, 4), 2, 7), pick(np.int8, np.uint8, np.int16, np.uint16)
    axis, block = between(-len(shape), len(shape) - 1), pick(0, 0, 2, 3)
    blocked = list(shape)
    blocked[axis] = math.ceil(shape[axis] / max(block, 1))
    spread = blocked if block else pick([], [shape[axis]])
    op, x = pick(("QuantizeLinear", reals(*shape) * 3), ("DequantizeLinear", integers(dtype, *shape)))
    return Case(op, [x, scales(*spread), integers(dtype, *spread)], {"axis": axis, "block_size": block})


def dynamic_quantize() -> Case:
    return Case("DynamicQuantizeLinear", [reals(*some(3)) + pick(-5, 0, 5)], outputs=3)


def quantized_matmul() -> Case:
    terms, columns = pick(3, 256, 257, 1500), between(1, 5)
    dtype, spread = pick(np.uint8, np.int8), pick([], [columns])
    a, b = integers(np.uint8, *some(between(1, 3)), terms), integers(dtype, terms, columns)
    a_zero, b_zero = integers(np.uint8), integers(dtype, *spread)
    if pick(False, True):
        return Case("MatMulInteger", [a, b, a_zero, b_zero])
    result = [np.asarray(scales() * terms * 4), integers(np.uint8)]
    return Case("QLinearMatMul", [a, scales(), a_zero, b, scales(*spread), b_zero, *result])


def quantized_conv() -> Case:
    rank, groups, channels = between(1, 3), between(1, 2), pick(1, 3, 150)
    x, w = (
        integers(np.uint8, 2, groups * channels, *some(rank, 5, 7)),
        integers(np.uint8, 4, channels, *some(rank, 1, 3)),
    )
    x_zero, w_zero, attributes = integers(np.uint8), integers(np.uint8), window(rank) | {"group": groups}
    if pick(False, True):
        return Case("ConvInteger", [x, w, x_zero, w_zero], attributes)
    result = [
        np.asarray(scales() * w[0].size * 4),
        integers(np.uint8),
        integers(np.int16, 4).astype(np.int32),
    ]
    return Case("QLinearConv", [x, scales(), x_zero, w, scales(*pick([], [4])), w_zero, *result], attributes)


def dft() -> Case:
    inverse, onesided = pick(0, 1), pick(0, 1)
    parts = 1 + inverse if onesided else between(1, 2)
    length = pick(2, 7, 16, 66, 128)  # ONNX Runtime loses digits at long lengths but powers of 2
    x = reals(2, length // 2 + 1 if inverse and onesided else length + between(-1, 1), 3, parts) / 16
    return Case("DFT", [x, np.array(length), np.array(1)], {"inverse": inverse, "onesided": onesided})


def stft() -> Case:
    length = pick(4, 9, 20)
    inputs = [
        reals(2, between(20, 50), 1),
        np.array(between(1, 7)),
        pick(None, reals(length)),
        np.array(length),
    ]
    return Case("STFT", inputs, {"onesided": pick(0, 1)})


def unique() -> Case:
    attributes = {"axis": pick(None, 0, -1), "sorted": pick(0, 1)}
    return Case("Unique", [np.round(reals(*some(2, 1, 6)) / 2) + 1], attributes, outputs=4)


def det() -> Case:
    size = between(1, 5)
    return Case("Det", [reals(*some(between(0, 2)), size, size)])


def integer_arithmetic() -> Case:
    op = pick("Add", "Sub", "Mul", "BitwiseAnd", "BitwiseOr", "BitwiseXor")
    dtype = pick(np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64)
    return Case(op, [integers(dtype, 3, 1), integers(dtype, 5)])


def resize_aligning_corners() -> Case:
    factors = np.array([1, 1, random.uniform(0.6, 2.5), random.uniform(0.6, 2.5)], np.float32)
    attributes = {"mode": pick("linear", "cubic"), "coordinate_transformation_mode": "align_corners"}
    return Case("Resize", [reals(1, 2, *some(2, 4, 7)), None, factors], attributes)


MAKERS: list[Callable[[], Case]] = [
    *(attention, rotary_embedding, rms_normalization, tensor_scatter),
    *(grid_sample, affine_grid, roi_align, deform_conv, non_max_suppression, resize_aligning_corners),
    *(quantize_or_dequantize, dynamic_quantize, quantized_matmul, quantized_conv, integer_arithmetic),
    *(conv_transpose, col2im, recurrent, dft, stft, unique, det),
]


def write(case: Case, folder: Path) -> None:
    names = [f"x{i}" if x is not None else "" for i, x in enumerate(case.inputs)]
    feed = {name: x for name, x in zip(names, case.inputs, strict=True) if x is not None}
    outputs = [f"y{i}" for i in range(case.outputs)]
    graph = helper.make_graph(
        [helper.make_node(case.op, names, outputs, **case.attributes)],
        folder.name,
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for n, x in feed.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", case.opset)], ir_version=10)
    options = onnxruntime.SessionOptions()
    # Without this, its 8-bit products saturate on processors that lack VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    answers = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)

    data = folder / "test_data_set_0"
    data.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx")
    (folder / "tolerance.txt").write_text("1e-4 1e-4\n")
    for stem, values in ("input", feed.values()), ("output", answers):
        for i, value in enumerate(values):
            onnx.save_tensor(numpy_helper.from_array(value), data / f"{stem}_{i}.pb")


if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(3)
    repeats = int(sys.argv[2]) if len(sys.argv) > 2 else 40
    for make in MAKERS:
        for number in range(repeats):
            write(make(), Path(sys.argv[1]) / f"{make.__name__}_{number}")
    print(len(MAKERS) * repeats)
