"""The peers of the rows that run an ONNX file: ONNX Runtime for inference, and eager PyTorch for a step.

It answers the lines that main.cpp does, but that `set_up KIND MODEL BATCH FOLDER` also writes the two files.
"""

import copy
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path

import huggingface_hub
import numpy
import onnxruntime
import torch
import torchvision
import transformers
from least_time import least_microseconds
from torch import Tensor

Inputs = dict[str, Tensor]
Step = Callable[[], object]
TOKENS, SIDE = 128, 224


def minilm(batch: int, path: Path) -> tuple[torch.nn.Module, Inputs]:
    path.symlink_to(huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    model = transformers.AutoModel.from_pretrained(
        "sentence-transformers/all-MiniLM-L6-v2", add_pooling_layer=False
    )
    ids = torch.randint(model.config.vocab_size, (batch, TOKENS))
    return model.eval(), {"input_ids": ids, "attention_mask": torch.ones_like(ids), "token_type_ids": 0 * ids}


def image_model(name: str, batch: int, path: Path, trained: bool) -> tuple[torch.nn.Module, Inputs]:
    """The weights are random, and the batch statistics fit them. A step needs the normalisations unmerged."""
    model = torchvision.models.get_model(name)
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = 1
            torch.nn.init.uniform_(norm.weight, 0.5, 1.5)
            torch.nn.init.normal_(norm.bias, std=0.2)
    with torch.no_grad():
        model(torch.randn(8, 3, SIDE, SIDE))
    x = torch.randn(batch, 3, SIDE, SIDE)
    torch.onnx.export(model.eval(), (x,), path, input_names=["x"], optimize=not trained, verbose=False)
    return model, {"x": x}


def inference(path: Path, inputs: Inputs) -> Step:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options)
    arrays = {name: x.numpy() for name, x in inputs.items()}
    return lambda: session.run(None, arrays)[0]


def fine_tuning(model: torch.nn.Module, inputs: Inputs) -> Step:
    sgd = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9, fused=True)

    def step() -> Tensor:
        output = model(**inputs)
        loss: Tensor = (output if isinstance(output, Tensor) else output[0]).square().mean()
        torch.autograd.backward(loss)
        sgd.step()
        sgd.zero_grad()
        return loss.detach()

    return step


def set_up(kind: str, name: str, batch: str, folder: str) -> list[Step]:
    """Return each way in which the peer can do the work. The fastest counts."""
    torch.manual_seed(1)
    path = Path(folder) / "model.onnx"
    is_text, trained = name == "minilm", kind == "step"
    model, inputs = minilm(int(batch), path) if is_text else image_model(name, int(batch), path, trained)
    numpy.savez(path.with_name("inputs.npz"), **{key: x.numpy() for key, x in inputs.items()})
    if not trained:
        return [inference(path, inputs)]
    if is_text:
        return [fine_tuning(model, inputs)]
    turned = copy.deepcopy(model).to(memory_format=torch.channels_last)
    turned_inputs = {"x": inputs["x"].contiguous(memory_format=torch.channels_last)}
    return [fine_tuning(model, inputs), fine_tuning(turned, turned_inputs)]


def main() -> None:
    torch.set_num_threads(int(sys.argv[1]))
    print(f"ONNX Runtime {onnxruntime.__version__}, PyTorch {torch.__version__}", flush=True)
    for line in sys.stdin:
        command, _, argument = line.rstrip("\n").partition(" ")
        if command == "set_up":
            with redirect_stdout(sys.stderr):
                steps = set_up(*argument.split(" ", 3))
            print(flush=True)
        elif command == "check":
            print(*numpy.asarray(steps[0]()).ravel()[-1000:], flush=True)
        else:
            print(min(least_microseconds(step, float(argument)) for step in steps), flush=True)


if __name__ == "__main__":
    main()
