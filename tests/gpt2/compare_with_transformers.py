"""Compares the GPT-2 example with transformers, on a real model. It needs PyTorch, so CI does not run it.

Usage: compare_with_transformers.py BUILD_DIR MODEL_DIR
"""

import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer, logging

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(sys.argv[1]).resolve() / "examples/gpt2"
MODEL = Path(sys.argv[2]).resolve()
TOLERANCE = 1e-4
PROSE = ROOT / "README.md"

# A line of the report, and whether it is within its limit, if it has one.
Finding = tuple[str, bool | None]


def run(program: str, *arguments: object, request: object = None) -> str:
    command = [str(PROGRAMS / program), *map(str, arguments)]
    return subprocess.check_output(command, input=json.dumps(request), encoding="utf-8")


def varied_texts() -> list[str]:
    pieces = [
        *[
            "the",
            "The",
            "naïve",
            "e\u0301",
            "don't",
            "I'LL",
            "'s",
            "'re",
            "\u2019s",
            "3.14",
            "1000000",
            "²½Ⅷ٣",
        ],
        *[
            "你好，世界",
            "こんにちは",
            "한국어",
            "Привет",
            "مرحبا",
            "שלום",
            "नमस्ते",
            "ไทย",
            "🙂",
            "👩\u200d💻",
            "🇳🇴",
        ],
        *[" ", "  ", "     ", "\t", "\n", "\n\n", "\r\n", "\v", "\f", "\0", "\x1c", "\x85", "\xa0", "\u180e"],
        *[
            "\u2003",
            "\u2028",
            "\u200b",
            "\u3000",
            "\ufeff",
            "<|endoftext|>",
            "<|endoftext",
            "|>",
            "...",
            "#",
            "_",
        ],
    ]
    generator = random.Random(1)
    texts = ["".join(generator.choices(pieces, k=generator.randrange(12))) for _ in range(20_000)]
    texts += [piece * 100_000 + "x" for piece in ["a", " ", "\n", "7", "=", "中"]]
    texts.append("".join(generator.choices("abcdefghijklmnopqrstuvwxyz", k=300_000)))
    return texts + [path.read_text(encoding="utf-8") for path in sorted(ROOT.glob("docs/*.md"))]


def every_character() -> list[str]:
    """Put each code point of the planes that have characters where its class decides the split."""
    characters = map(chr, [*range(0xD800), *range(0xE000, 0x40000), *range(0xE0000, 0xF0000)])
    return [f"{character}'s\n\n{character}" for character in characters]


def compare_ids(label: str, folder: Path, texts: list[str]) -> Finding:
    expected = AutoTokenizer.from_pretrained(folder)(texts)["input_ids"]
    actual = json.loads(run("gpt2_probe", "encode", folder, request=texts))
    wrong = [text for text, ours, theirs in zip(texts, actual, expected, strict=True) if ours != theirs]
    example = f", such as {wrong[0][:40]!a}" if wrong else ""
    return f"{label}: {len(wrong)} of {len(texts)} texts differ{example}", not wrong


def compare_tensors(label: str, pairs: list[tuple[torch.Tensor, torch.Tensor]]) -> Finding:
    """Judge each pair's largest difference as a part of its largest element."""
    absolute = torch.stack([(ours - theirs).abs().max() for ours, theirs in pairs])
    relative = (absolute / torch.stack([theirs.abs().max() for _, theirs in pairs])).max().item()
    return f"{label}: {relative:.1e} relative, {absolute.max().item():.1e} absolute", relative <= TOLERANCE


def load_model(folder: Path, dtype: torch.dtype = torch.float32) -> Any:
    model, report = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, output_loading_info=True)
    if report["missing_keys"] or report["mismatched_keys"]:
        sys.exit(f"transformers did not load all of {folder}: {report}")
    return model.eval()


def evaluate(scratch: Path, ids: torch.Tensor, *checkpoint_and_rank: object) -> dict[str, torch.Tensor]:
    path = scratch / "results.safetensors"
    run("gpt2_probe", "evaluate", MODEL, path, *checkpoint_and_rank, request=ids.tolist())
    return {name: tensor.clone() for name, tensor in load_file(path).items()}


def their_pass(ids: torch.Tensor, dtype: torch.dtype, loss_dtype: torch.dtype) -> dict[str, torch.Tensor]:
    model = load_model(MODEL, dtype)
    logits = model(ids).logits
    loss = torch.nn.functional.cross_entropy(
        logits[:, :-1].flatten(0, 1).to(loss_dtype), ids[:, 1:].flatten()
    )
    loss.backward()
    gradients = {f"gradients.{name}": weight.grad for name, weight in model.transformer.named_parameters()}
    return {"logits": logits.detach(), "loss": loss.detach(), **gradients}


def compare_gradients(
    label: str, actual: dict[str, torch.Tensor], expected: dict[str, torch.Tensor]
) -> Finding:
    pairs = [(actual[name], tensor) for name, tensor in expected.items() if name.startswith("gradients.")]
    return compare_tensors(f"{len(pairs)} gradients, {label}", pairs)


def compare_passes(scratch: Path, ids: torch.Tensor) -> Iterator[Finding]:
    ours = {name.replace("/", "."): tensor for name, tensor in evaluate(scratch, ids).items()}
    theirs = their_pass(ids, torch.float32, torch.float32)
    yield compare_tensors("logits", [(ours["logits"], theirs["logits"])])
    cached = theirs["logits"][:, ours["cached_positions"]]
    yield compare_tensors("logits with the KV cache", [(ours["cached_logits"], cached)])
    yield compare_tensors("loss", [(ours["loss"], theirs["loss"])])

    exact = their_pass(ids, torch.float64, torch.float64)
    yield compare_gradients("against float64", ours, exact)
    yield compare_gradients(
        "against float32 with a float64 loss", ours, their_pass(ids, torch.float32, torch.float64)
    )
    # PyTorch's float32 cross entropy over 50,257 classes can itself be further off than the tolerance.
    yield compare_gradients("against float32", ours, theirs)[0], None
    yield compare_gradients("their float32 against their float64", theirs, exact)[0], None


def compare_greedy_text() -> Finding:
    prompt, tokenizer = "The derivative of a function is", AutoTokenizer.from_pretrained(MODEL)
    ids = load_model(MODEL).generate(
        **tokenizer(prompt, return_tensors="pt"), max_new_tokens=40, do_sample=False
    )
    theirs = tokenizer.decode(ids[0], skip_special_tokens=True, clean_up_tokenization_spaces=False)
    same = (
        run("gpt2", "--model", MODEL, "--prompt", prompt, "--tokens", 40, "--temperature", 0) == theirs + "\n"
    )
    return f"40 greedy tokens: {'the same' if same else 'they differ'}", same


def compare_saved_folder(scratch: Path, ids: torch.Tensor, rank: int) -> Iterator[Finding]:
    """Compare transformers on the saved folder with our model as it was trained, adapters unmerged."""
    label, output, checkpoint = "LoRA" if rank else "whole", scratch / f"output{rank}", scratch / f"run{rank}"
    options = [
        "--steps",
        3,
        "--batch",
        2,
        "--context",
        32,
        "--tokens",
        0,
        *(["--lora", rank] if rank else []),
    ]
    run("gpt2", "--model", MODEL, "--text", PROSE, "--output", output, "--checkpoint", checkpoint, *options)
    with torch.no_grad():
        theirs, untrained = load_model(output)(ids).logits, load_model(MODEL)(ids).logits
    yield compare_tensors(
        f"saved {label}, logits", [(evaluate(scratch, ids, checkpoint, rank)["logits"], theirs)]
    )
    change, unchanged = compare_tensors(f"saved {label}, change by training", [(theirs, untrained)])
    yield change, not unchanged
    yield compare_ids(f"saved {label}, ids", output, [PROSE.read_text(encoding="utf-8") + "<|endoftext|>"])


def findings(scratch: Path) -> Iterator[Finding]:
    yield compare_ids("ids of varied text", MODEL, varied_texts())
    yield compare_ids("ids of every character", MODEL, every_character())
    prose = AutoTokenizer.from_pretrained(MODEL)(PROSE.read_text(encoding="utf-8"))["input_ids"]
    ids = torch.tensor(prose[:128]).reshape(2, 64)
    yield from compare_passes(scratch, ids)
    yield compare_greedy_text()
    for rank in [0, 8]:
        yield from compare_saved_folder(scratch, ids, rank)


def main() -> None:
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        for line, passed in findings(Path(scratch)):
            print({True: "ok  ", False: "FAIL", None: "note"}[passed], line, flush=True)
            failures += passed is False
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
