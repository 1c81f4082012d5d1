"""Softmax, normalisation, cross-entropy and attention."""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

from numerics import randomness
from numerics.cases.table import SEED, Table

table = Table()
add, floats, integers = table.add, table.floats, table.integers

EPSILON = 1e-3


def norm(x, kind, axis):
    rows = x.movedim(axis, -1)
    result = (F.layer_norm if kind == "layer" else F.rms_norm)(rows, rows.shape[-1:], eps=EPSILON)
    square = rows.var(-1, correction=0) if kind == "layer" else rows.square().mean(-1)
    return result.movedim(-1, axis), (square + EPSILON).rsqrt()


# The offset would overflow a plain exponential, and cancel in a variance made from the mean square.
ROWS = {"0": (floats(5, 3, 19), 0), "1": (floats(5, 3, 19), 1), "2": (floats(5, 3, 19), 2), "unit": (floats(3, 1), 1)}
ROWS["offset"] = (floats(3, 19, low=-8, high=8) + 100, 1)
for name, (operand, axis) in ROWS.items():
    add(f"softmax_{name}", lambda g, x, a=axis: g.softmax(x, a), partial(torch.softmax, dim=axis), operand)
    add(
        f"log_softmax_{name}", lambda g, x, a=axis: g.softmax(x, a, log=True), partial(F.log_softmax, dim=axis), operand
    )
    for kind in ("layer", "rms"):
        reference = partial(norm, kind=kind, axis=axis)
        add(f"norm_{kind}_{name}", lambda g, x, k=kind, a=axis: g.norm(k, x, a, EPSILON), reference, operand)
MASKED = np.where(np.tri(4, 6, dtype=bool), floats(4, 6), np.float32(-np.inf))
add("softmax_masked", lambda g, x: g.softmax(x, 1), partial(torch.softmax, dim=1), MASKED)


def cross_entropy(x, labels):
    losses = F.cross_entropy(x.reshape(-1, x.shape[-1]), labels.long().flatten(), reduction="none")
    return losses.reshape(labels.shape), x.logsumexp(-1)


LOGITS = {
    "rows": (floats(6, 19), integers(6, low=0, high=19)),
    "tokens": (floats(2, 3, 5), integers(2, 3, low=0, high=5, dtype=np.int32)),
    "one": (floats(5), integers(low=0, high=5)),
    "offset": (floats(4, 7, low=-8, high=8) + 100, integers(4, low=0, high=7)),
    "masked": (MASKED, np.arange(4)),
}
for name, operands in LOGITS.items():
    add(f"cross_entropy_{name}", lambda g, x, labels: g.cross_entropy(x, labels), cross_entropy, *operands)


def add_attention(name, t, s, causal=False, bias=None, rate=None, differentiable=True):
    b, h, d, e, scale = 2, 3, 4, 5, 0.375
    positions = np.arange(b * h).reshape(b, h) + 2

    def options(g):
        dropout = (rate, g.key(4), g.constant(positions)) if rate else None
        return {"causal": causal, "bias": None if bias is None else g.constant(bias), "dropout": dropout}

    def forward(q, k, v, added=None if bias is None else torch.from_numpy(bias)):  # noqa: B008
        scores = scale * q @ k.mT + (0 if added is None else added)
        scores = scores.masked_fill(~torch.ones(t, s, dtype=bool).tril(), -np.inf) if causal else scores
        empty = scores.isneginf().all(-1, keepdim=True)
        scores = scores.masked_fill(empty, 0)
        weights = scores.softmax(-1) * ~empty
        if rate:
            entries = positions[..., None, None] * t * s + np.arange(t * s).reshape(t, s)
            key = randomness.stream_key(SEED, 1, 4)
            weights = weights * torch.from_numpy(randomness.dropout_factors(key, entries, rate))
        return weights @ v, scores.logsumexp(-1) * ~empty[..., 0]

    def build(g, q, k, v):
        return g.attention(q, k, v, scale, **options(g))

    def build_grad(g, q, k, v, grad):
        given = options(g)
        return g.attention_grad(q, k, v, *g.attention(q, k, v, scale, **given), grad, scale, **given)

    def backward(q, k, v, grad):
        return torch.autograd.functional.vjp(lambda *qkv: forward(*qkv)[0], (q, k, v), grad)[1]

    qkv = floats(b, h, t, d), floats(b, h, s, d), floats(b, h, s, e)
    add(f"attention_{name}", build, forward, *qkv, differentiable=differentiable)
    add(f"attention_grad_{name}", build_grad, backward, *qkv, floats(b, h, t, e), differentiable=False)
    if bias is not None and differentiable:
        add(
            f"attention_{name}_trained",
            lambda g, q, k, v, added: g.attention(q, k, v, scale, **options(g) | {"bias": added}),
            forward,
            *qkv,
            bias,
        )


HIDING = np.where(table.mask(2, 3, 6, 6), floats(2, 3, 6, 6), np.float32(-np.inf))
HIDING[1, 1, 3] = -np.inf
add_attention("plain", 6, 7)
add_attention("causal", 6, 6, causal=True)
add_attention("causal_short", 3, 7, causal=True)
add_attention("causal_long", 7, 3, causal=True)
add_attention("bias", 3, 7, bias=floats(2, 3, 3, 7))
add_attention("hidden_rows", 6, 6, bias=HIDING)
# Rounding makes a row that is all at the lowest float uniform, so finite differences see no slope there.
add_attention("lowest_rows", 6, 6, bias=np.nan_to_num(HIDING), differentiable=False)
add_attention("dropout", 6, 7, rate=0.25)
add_attention("everything", 6, 6, causal=True, bias=HIDING, rate=0.25)


def batch_norm(x, weight, runs):
    parts = x.chunk(runs)
    result = torch.cat([F.batch_norm(part, None, None, weight, training=True, eps=EPSILON) for part in parts])
    return result, x.mean((0, 2)), torch.stack([part.var((0, 2)) for part in parts]).mean(0)


def build_batch_norm(g, x, weight, runs):
    text = f"nn.batch_norm {x}, {weight} epsilon {EPSILON:.1e} runs {runs} : {x.type}, {weight.type}"
    return g.emit_many(text, (x.shape, "f32"), (weight.shape, "f32"), (weight.shape, "f32"))


for runs in (1, 3):
    functions = partial(build_batch_norm, runs=runs), partial(batch_norm, runs=runs)
    add(f"batch_norm_{runs}", *functions, floats(6, 4, 5), floats(4))
