"""Runs published models, as they are shipped, in tape and in ONNX Runtime. It fails if they disagree.

Usage: compare_models.py ONNX_RUN_MODEL
"""

import json
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

Array: TypeAlias = NDArray[Any]
Named = dict[str, Array]

PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ."


def in_tape(model: str, feed: Named, mode: str = "eager") -> tuple[Named, float]:
    """The outputs, and the milliseconds of a call."""
    with tempfile.TemporaryDirectory() as folder:
        inputs, outputs = Path(folder, "inputs.safetensors"), Path(folder, "outputs.safetensors")
        save_file(feed, inputs)
        milliseconds = subprocess.check_output([sys.argv[1], model, inputs, outputs, mode])
        return load_file(outputs), float(milliseconds)


def in_runtime(model: str | bytes, feed: Named, optimized: bool = True) -> tuple[Named, float]:
    options = onnxruntime.SessionOptions()
    # Without this, its 8-bit products saturate on processors that lack VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options)
    names = [output.name for output in session.get_outputs()]
    outputs = dict(zip(names, session.run(names, feed), strict=True))
    return outputs, 1000 * min(timeit.repeat(lambda: session.run(names, feed), number=1, repeat=5))


def largest_error(actual: Named, expected: Named) -> float:
    """Relative, in the Euclidean norm. Integers must be equal."""
    errors = [0.0]
    for name, wanted in expected.items():
        got = actual[name]
        if got.shape != wanted.shape or (wanted.dtype.kind != "f" and not np.array_equal(got, wanted)):
            sys.exit(f"{name} has another shape or other integers")
        if not np.array_equal(got, wanted, equal_nan=True):
            errors.append(float(np.linalg.norm(got - wanted) / np.linalg.norm(wanted)))
    return float(np.max(errors))


def whole_model_error(name: str, model: str, feed: Named, modes: tuple[str, ...] = ("eager",)) -> float:
    expected, their_time = in_runtime(model, feed)
    own_error = largest_error(in_runtime(model, feed, optimized=False)[0], expected)
    print(f"{name}, giving {next(iter(expected.values())).shape}")
    print(f"  ONNX Runtime {their_time:7.1f} ms, and unoptimised it differs from itself by {own_error:.1e}")
    errors = []
    for mode in modes:
        actual, our_time = in_tape(model, feed, mode)
        errors.append(largest_error(actual, expected))
        print(f"  {mode:12} {our_time:7.1f} ms, error {errors[-1]:.1e}", flush=True)
    return float(np.max(errors))


def every_node_agrees(path: str, feed: Named) -> bool:
    """Gives each node ONNX Runtime's inputs, so that no difference can grow from node to node."""
    model = onnx.load(path)
    graph = model.graph
    del graph.output[:]
    graph.output.extend(onnx.ValueInfoProto(name=name) for node in graph.node for name in node.output if name)
    expected = in_runtime(model.SerializeToString(), feed, optimized=False)[0]
    given = {f"given {name}": value.copy() for name, value in expected.items()}
    graph.input.extend(onnx.ValueInfoProto(name=name) for name in given)
    for node in graph.node:
        node.input[:] = [f"given {name}" if name in expected else name for name in node.input]
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        onnx.save(model, file.name)
        error = largest_error(in_tape(file.name, feed | given)[0], expected)
    print(f"  node by node, the largest error is {error:.1e}", flush=True)
    return error < 1e-4


def minilm_agrees() -> bool:
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    agrees = True
    for batch, length in (1, 32), (8, 64):
        ids = np.random.default_rng(1).integers(1000, 20000, (batch, length))
        ids[:, 0], ids[:, -1] = 101, 102
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
        # A last bit can move an activation to the next of its 256 levels, and later layers spread that.
        agrees &= whole_model_error("Quantised MiniLM", model, feed, ("eager", "compiled")) < 0.2
        agrees &= every_node_agrees(model, feed)
    return agrees


def sounds_alike(model: str, feed: Named) -> bool:
    (ours,), (theirs,) = in_tape(model, feed)[0].values(), in_runtime(model, feed)[0].values()
    length, loudness = ours.size / theirs.size, float(ours.std() / theirs.std())
    print(f"  the audio is {length:.2f} times as long as ONNX Runtime's, and {loudness:.2f} times as loud")
    return 0.7 < length < 1.4 and 0.7 < loudness < 1.4


def piper_agrees() -> bool:
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    model = hf_hub_download("rhasspy/piper-voices", voice)
    table = json.loads(Path(hf_hub_download("rhasspy/piper-voices", f"{voice}.json")).read_bytes())
    ids = np.array([[table["phoneme_id_map"][letter][0] for letter in "_".join(f"^{PHONEMES}$")]])
    feed: Named = {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.array([0, 1, 0], "f")}
    agrees = whole_model_error("Piper without noise", model, feed) < 1e-3
    print("Piper with noise")
    return sounds_alike(model, feed | {"scales": np.array([0.667, 1, 0.8], "f")}) and agrees


def kokoro_agrees() -> bool:
    model = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    rng = np.random.default_rng(1)
    feed: Named = {
        "input_ids": np.array([[0, *rng.integers(43, 69, 6), 0]]),
        "style": rng.normal(0, 0.1, (1, 256)).astype("f"),
        "speed": np.ones(1, "f"),
    }
    # It takes the phase of a spectrum that is partly rounding noise, so no two runtimes give one waveform.
    whole_model_error("Kokoro", model, feed)
    return every_node_agrees(model, feed)


if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(3)
    if not all([minilm_agrees(), piper_agrees(), kokoro_agrees()]):
        sys.exit("An error is above its limit.")
