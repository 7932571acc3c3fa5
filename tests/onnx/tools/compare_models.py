"""Runs published models, as they are shipped, in tape and in ONNX Runtime. It fails if they disagree.

Usage: compare_models.py ONNX_RUN_MODEL
"""

import json
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

Array = NDArray[np.generic]
Floats = NDArray[np.float32]
Feed = dict[str, Array]

PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ."


def in_tape(model: str, feed: Feed, mode: str = "eager") -> tuple[Floats, float]:
    """The model's one output, and the milliseconds of a call."""
    with tempfile.TemporaryDirectory() as folder:
        inputs, outputs = Path(folder, "inputs.safetensors"), Path(folder, "outputs.safetensors")
        save_file(feed, inputs)
        milliseconds = subprocess.check_output([sys.argv[1], model, inputs, outputs, mode])
        (output,) = load_file(outputs).values()
        return output, float(milliseconds)


def in_runtime(model: str, feed: Feed, optimized: bool = True) -> tuple[Floats, float]:
    options = onnxruntime.SessionOptions()
    # Without this, its 8-bit products saturate on processors that lack VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options)
    output = session.run(None, feed)[0]
    return output, 1000 * min(timeit.repeat(lambda: session.run(None, feed), number=1, repeat=5))


def relative_error(actual: Floats, expected: Floats) -> float:
    if actual.shape != expected.shape:
        sys.exit(f"the shapes {actual.shape} and {expected.shape} differ")
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def compare(name: str, model: str, feed: Feed, limit: float, modes: tuple[str, ...] = ("eager",)) -> bool:
    expected, their_time = in_runtime(model, feed)
    own_error = relative_error(in_runtime(model, feed, optimized=False)[0], expected)
    print(f"{name}, giving {expected.shape}")
    print(f"  ONNX Runtime {their_time:7.1f} ms, and unoptimised it differs from itself by {own_error:.1e}")
    errors = []
    for mode in modes:
        actual, our_time = in_tape(model, feed, mode)
        errors.append(relative_error(actual, expected))
        print(f"  {mode:12} {our_time:7.1f} ms, error {errors[-1]:.1e}", flush=True)
    return all(error <= limit for error in errors)


def minilm_agrees() -> bool:
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    agrees = True
    for batch, length in (1, 32), (8, 128):
        ids = np.random.default_rng(1).integers(1000, 20000, (batch, length))
        ids[:, 0], ids[:, -1] = 101, 102
        feed: Feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
        # A last bit can move an activation to the next of its 256 levels, and later layers spread that.
        agrees &= compare("Quantised MiniLM", model, feed, 0.1, ("eager", "compiled"))
    return agrees


def loudness(audio: Floats) -> float:
    return float(np.sqrt(np.mean(audio**2)))


def piper_agrees() -> bool:
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    model = hf_hub_download("rhasspy/piper-voices", voice)
    table = json.loads(Path(hf_hub_download("rhasspy/piper-voices", f"{voice}.json")).read_bytes())
    ids = np.array([[table["phoneme_id_map"][letter][0] for letter in "_".join(f"^{PHONEMES}$")]])
    feed: Feed = {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.array([0, 1, 0], "f")}
    agrees = compare("Piper without noise", model, feed, 1e-3)

    feed["scales"] = np.array([0.667, 1, 0.8], "f")
    ours, theirs = in_tape(model, feed)[0], in_runtime(model, feed)[0]
    print("Piper with noise, which differs")
    for name, audio in ("ONNX Runtime", theirs), ("eager", ours):
        print(f"  {name:12} {audio.size / 22050:.2f} s of audio, of root mean square {loudness(audio):.3f}")
    return agrees and 0.7 < ours.size / theirs.size < 1.4 and 0.5 < loudness(ours) / loudness(theirs) < 2


def kokoro_agrees() -> bool:
    model = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    rng = np.random.default_rng(1)
    feed: Feed = {
        "input_ids": np.array([[0, *rng.integers(43, 69, 20), 0]]),
        "style": rng.normal(0, 0.1, (1, 256)).astype("f"),
        "speed": np.ones(1, "f"),
    }
    return compare("Kokoro", model, feed, 0.1)


if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(3)
    if not all([minilm_agrees(), piper_agrees(), kokoro_agrees()]):
        sys.exit("An error is above its limit.")
