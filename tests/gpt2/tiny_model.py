"""Makes a tiny GPT-2 in Hugging Face's files, with the standard library alone."""

import array
import json
import math
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

END = "<|endoftext|>"
# The later ones join bytes across the borders between words, where the pattern must keep them from applying.
MERGES = [
    (b"h", b"e"),
    (b"t", b"he"),
    (b" ", b"the"),
    (b"a", b"a"),
    (b"aa", b"aa"),
    (b"a", b"t"),
    (b"'", b"s"),
    (b" ", b" "),
    (b"\n", b"\n"),
    (b"\xc3", b"\xa9"),
    (b"x", b"1"),
    (b"1", b"2"),
    (b"x", b"\xc3\xa9"),
    (b"x", b"\xe4"),
    (b"x", b"\xf0"),
    (b"1", b"\xd9"),
    (b"!", b"\xf0"),
    (b"!", b"\xc2"),
    (b"!", b"\xe1"),
]
TOKENS = [bytes([byte]) for byte in range(256)] + [left + right for left, right in MERGES] + [END.encode()]
WIDTH, INNER, HEADS, LAYERS, POSITIONS = 24, 40, 3, 2, 16
EPSILON = 1e-3
CONFIG = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "vocab_size": len(TOKENS),
    "n_positions": POSITIONS,
    "n_embd": WIDTH,
    "n_inner": INNER,
    "n_head": HEADS,
    "n_layer": LAYERS,
    "layer_norm_epsilon": EPSILON,
    "eos_token_id": len(TOKENS) - 1,
}


@dataclass
class Tensor:
    shape: list[int]
    values: list[float]

    def rows(self) -> list[list[float]]:
        length = self.shape[-1]
        return [self.values[start : start + length] for start in range(0, len(self.values), length)]


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    header, data = {}, b""
    for name, tensor in tensors.items():
        start, data = len(data), data + array.array("f", tensor.values).tobytes()
        header[name] = {"dtype": "F32", "shape": tensor.shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def read_tensors(path: Path) -> dict[str, Tensor]:
    contents = path.read_bytes()
    start = 8 + int.from_bytes(contents[:8], "little")
    tensors = {}
    for name, entry in json.loads(contents[8:start]).items():
        if name != "__metadata__":
            first, last = entry["data_offsets"]
            values = array.array(
                {"F32": "f", "I64": "q"}[entry["dtype"]], contents[start + first : start + last]
            )
            tensors[name] = Tensor(entry["shape"], list(values))
    return tensors


def random_weights(seed: int = 1) -> dict[str, Tensor]:
    generator = random.Random(seed)

    def draw(*shape: int, mean: float = 0) -> Tensor:
        return Tensor(list(shape), [generator.gauss(mean, 0.2) for _ in range(math.prod(shape))])

    weights = {"wte.weight": draw(len(TOKENS), WIDTH), "wpe.weight": draw(POSITIONS, WIDTH)}
    for norm in ["ln_f", *(f"h.{layer}.ln_{i}" for layer in range(LAYERS) for i in [1, 2])]:
        weights |= {f"{norm}.weight": draw(WIDTH, mean=1), f"{norm}.bias": draw(WIDTH)}
    for layer in range(LAYERS):
        for name, inputs, outputs in [
            ("attn.c_attn", WIDTH, 3 * WIDTH),
            ("attn.c_proj", WIDTH, WIDTH),
            ("mlp.c_fc", WIDTH, INNER),
            ("mlp.c_proj", INNER, WIDTH),
        ]:
            weights[f"h.{layer}.{name}.weight"] = draw(inputs, outputs)
            weights[f"h.{layer}.{name}.bias"] = draw(outputs)
    return weights


def spell(token: bytes) -> str:
    unprintable = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
    return "".join(chr(0x100 + unprintable.index(byte) if byte in unprintable else byte) for byte in token)


def spelled_ids() -> dict[str, int]:
    return {spell(token): number for number, token in enumerate(TOKENS)}


def single_file_tokenizer() -> dict[str, Any]:
    return {
        "added_tokens": [{"id": len(TOKENS) - 1, "content": END}],
        "normalizer": None,
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
        "model": {
            "type": "BPE",
            "vocab": spelled_ids(),
            "merges": [list(map(spell, pair)) for pair in MERGES],
        },
    }


def write_model(folder: Path) -> None:
    """Write the layout of the first GPT-2 files: vocab.json, merges.txt, and names with no prefix."""
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(CONFIG))
    (folder / "vocab.json").write_text(json.dumps(spelled_ids()))
    merges = "".join(f"{spell(left)} {spell(right)}\n" for left, right in MERGES)
    (folder / "merges.txt").write_text("#version: 0.2\n" + merges, encoding="utf-8")
    write_tensors(folder / "model.safetensors", random_weights())
