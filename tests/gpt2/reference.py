"""GPT-2's forward pass in plain Python, which shares no code with the example."""

import math

from tiny_model import EPSILON, HEADS, LAYERS, WIDTH, Tensor

Vector = list[float]


def dot(a: Vector, b: Vector) -> float:
    return sum(x * y for x, y in zip(a, b, strict=True))


def add(a: Vector, b: Vector) -> Vector:
    return [x + y for x, y in zip(a, b, strict=True)]


def gelu(x: float) -> float:
    return 0.5 * x * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def attend(history: list[Vector]) -> Vector:
    """Mix the values for the last position. Each entry is a query, a key and a value, end to end."""
    size, mixed = WIDTH // HEADS, []
    for head in range(0, WIDTH, size):
        query = history[-1][head:][:size]
        shares = [math.exp(dot(query, entry[WIDTH + head :][:size]) / math.sqrt(size)) for entry in history]
        for feature in range(head, head + size):
            mixed.append(dot(shares, [entry[2 * WIDTH + feature] for entry in history]) / sum(shares))
    return mixed


def logits(weights: dict[str, Tensor], ids: list[int]) -> list[Vector]:
    def norm(name: str, x: Vector) -> Vector:
        centred = [value - sum(x) / WIDTH for value in x]
        deviation = math.sqrt(dot(centred, centred) / WIDTH + EPSILON)
        gains = weights[f"{name}.weight"].values
        scaled = [value / deviation * gain for value, gain in zip(centred, gains, strict=True)]
        return add(scaled, weights[f"{name}.bias"].values)

    def project(name: str, x: Vector) -> Vector:
        matrix, bias = weights[f"{name}.weight"].values, weights[f"{name}.bias"].values
        return [dot(x, matrix[column :: len(bias)]) + offset for column, offset in enumerate(bias)]

    embeddings = weights["wte.weight"].rows()
    histories: dict[str, list[Vector]] = {f"h.{layer}": [] for layer in range(LAYERS)}
    results = []
    for token, position in zip(ids, weights["wpe.weight"].rows(), strict=False):
        x = add(embeddings[token], position)
        for block, history in histories.items():
            history.append(project(f"{block}.attn.c_attn", norm(f"{block}.ln_1", x)))
            x = add(x, project(f"{block}.attn.c_proj", attend(history)))
            inner = project(f"{block}.mlp.c_fc", norm(f"{block}.ln_2", x))
            x = add(x, project(f"{block}.mlp.c_proj", list(map(gelu, inner))))
        x = norm("ln_f", x)
        results.append([dot(x, row) for row in embeddings])
    return results
