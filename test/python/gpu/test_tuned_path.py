"""What only the CUDA back end does to a model, against the interpreter, which runs the model as it was."""

import json

import numpy as np
import pytest
from numerics.cases.table import Table

from gpu.emulation import Compiled
from support import tools
from support.graph import Window
from support.model import Model

BF16 = "amp.level=O1 amp.dtype=bf16"


def add(table, name, build, *operands):
    table.add(name, build, None, *operands, differentiable=False)


def embedding_gradients():
    table = Table()
    frequent = np.minimum(table.rng.zipf(1.3, 1100) - 1, 49)
    for name, ids in [
        ("equal", np.full(1100, 7)),
        ("frequent", frequent),
        ("few", table.integers(257, low=0, high=50)),
    ]:
        add(table, name, lambda g, x, i: g.scatter_add(x, i, 50, 0), table.floats(len(ids), 12), ids)
    return table


def column_sums():
    """Short and long chunks, a last one that is cut off, and rows narrower and wider than a block."""
    table = Table()
    for rows, columns in [(2048, 8), (1031, 24), (300, 70), (70, 1100)]:
        add(table, f"sum{columns}", lambda g, x: [x * x, g.reduce("sum", x * x, [0])], table.floats(rows, columns))

    def beside_rows(g, x):
        normal = g.norm("layer", x, 1)[0]
        return [normal, g.reduce("sum", normal * x, [0]), g.reduce("sum", normal, [0])]

    add(table, "norm", beside_rows, table.floats(523, 96))

    def variance(g, x):
        centred = x - g.broadcast(g.reduce("mean", x, [0]), x.shape, [1])
        return g.reduce("mean", centred * centred, [0])

    # The mean of the squares, less the square of the mean, would lose all of these digits.
    add(table, "variance", variance, table.floats(1500, 16) + 1000)
    return table


def pooling():
    table = Table()
    windows = [
        ((3, 3), Window(strides=(2, 2), dilations=(1, 1), low=(1, 1), high=(1, 1))),
        ((2, 3), Window(strides=(1, 2), dilations=(2, 1), low=(0, 2), high=(1, 0))),
        ((2, 2), Window(strides=(3, 2), dilations=(1, 1), low=(0, 0), high=(0, 0))),
    ]
    for number, (sizes, window) in enumerate(windows):
        for kind in ("max", "sum"):
            ties = np.round(table.floats(2, 8, 9, 7))
            table.add(f"{kind}{number}", lambda g, x, at=(kind, sizes, window): g.pool(at[0], x, *at[1:]), None, ties)
    return table


@pytest.fixture(scope="module", params=[embedding_gradients, column_sums, pooling])
def kernels(request, tmp_path_factory):
    return Compiled(request.param().model(), tmp_path_factory.mktemp("kernels"))


def test_kernels(kernels, order):
    kernels.check(1e-4)


def language_model(vocabulary=261, width=16, rows=8, length=32, steps=3):
    """Three projections of one input, layers with each epilogue, and logits of a size that needs padding."""
    rng = np.random.default_rng(0)
    model = Model()
    g = model.function("train")

    def weight(name, *shape):
        return g.weight(name, (rng.normal(size=shape) / shape[-1] ** 0.5).astype(np.float32))

    def linear(name, x, size):
        y = g.contract("bti,oi->bto", x, weight(name, size, x.shape[-1]))
        return y + g.broadcast(weight(f"{name}.bias", size), y.shape, [2])

    def gelu(x):
        inner = (x + x * x * x * 0.044715) * 0.7978845608028654
        return x * 0.5 * (g.unary("tanh", inner) + 1.0)

    def rotate(x):
        half = (*x.shape[:-1], x.shape[-1] // 2)
        low, high = (g.slice(x, half, (0, 0, start)) for start in (0, half[-1]))
        return x * 0.6 + g.concat([g.unary("neg", high), low], 2) * 0.8

    ids, labels = (g.input(name, rng.integers(0, vocabulary, (rows * steps, length)), rows=rows) for name in "xy")
    table = weight("table", vocabulary, width)
    x = g.norm("layer", g.gather(table, ids, 0), 2)[0]
    heads = [g.reshape(linear(name, x, width), (rows, length, 2, width // 2)) for name in "qkv"]
    mixed = g.attention(*(g.transpose(each, (0, 2, 1, 3)) for each in heads), 0.3, causal=True)[0]
    x += g.reshape(g.transpose(mixed, (0, 2, 1, 3)), x.shape)
    x += linear("down", gelu(linear("up", x, 2 * width)), width)
    x += linear("out", g.unary("relu", linear("in", rotate(x), 2 * width)), width)
    logits = g.reshape(g.contract("bti,vi->btv", x, table), (rows * length, vocabulary))
    g.output("loss", g.reduce("mean", g.cross_entropy(logits, g.reshape(labels, (rows * length,)))[0]))
    model.optimizer("sgd", lr=0.5)
    return model


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return Compiled(language_model(), tmp_path_factory.mktemp("language"), BF16, steps=3)


def assert_same_changes(job, tolerance):
    """The weights themselves would hide a wrong gradient."""
    _, saved = job.train()
    assert saved.keys() >= job.model.weights.keys()
    for name, start in job.model.weights.items():
        change, expected = saved[name] - start, job.expected[name] - start
        assert np.linalg.norm(change - expected) <= tolerance * np.linalg.norm(expected) + 2e-4, name


def instructions_of(job, function="train"):
    manifest = json.loads(tools.run("epl-translate", job.local, "--target=cuda", "--emit=manifest"))
    return manifest["stages"][0]["functions"][function]["instructions"]


def test_a_language_model_takes_the_tuned_path(job):
    matmuls = [each for each in instructions_of(job) if each.get("routine") == "matmul"]
    assert {"relu", "gelu", "gelu_grad"} <= {each["attributes"].get("epilogue") for each in matmuls}
    widths = {each["outputs"][0]["shape"][-1] for each in matmuls}
    assert {3 * 16, 384} <= widths
    assert 261 not in widths
    assert sum(each["inputs"][0]["shape"][-1] == 3 * 16 for each in matmuls) == 1, "the projections' input gradient"
    assert instructions_of(job, "setup")


def test_it_computes_the_same_steps(job, order):
    assert_same_changes(job, 0.03)


@pytest.mark.parametrize("options", ["pipeline.num_micro_batch=2", "gradient_checkpoint.type=auto"])
def test_it_composes(tmp_path, options):
    assert_same_changes(Compiled(language_model(), tmp_path, f"{BF16} {options}", steps=3), 0.03)


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [("", 1e-3), (BF16, 0.03), (f"{BF16} pipeline.num_micro_batch=2", 0.03), ("devices=2 zero.level=v2", 1e-3)],
)
def test_logits_in_chunks_give_the_same_steps(tmp_path, options, tolerance):
    job = Compiled(language_model(), tmp_path, options, steps=3)
    chunked = tmp_path / "chunked.mlir"
    passes = ["--cuda-hoist-loss-weights", "--nn-decompose=before=fusion", "--cse", "--cuda-pad-matmuls"]
    tools.run("epl-opt", job.local, *passes, "--cuda-chunk-logits=chunk-bytes=30000", "-o", chunked)
    train = chunked.read_text().split("epl.function evaluate")[0]
    assert train.count("nn.reduce max") >= 4
    job.executable = tools.translate(chunked, tmp_path / "chunked", "--arch=sm_90")
    assert_same_changes(job, tolerance)


def test_strides_fold_into_channels(tmp_path):
    """A stem, patches that leave a border unseen, unequal strides and padding, and a waveform."""
    table = Table()
    for image, kernel, strides, low, high in [
        ((2, 3, 18, 15), (8, 3, 7, 7), (2, 2), (3, 3), (3, 3)),
        ((2, 3, 18, 13), (8, 3, 4, 4), (4, 4), (0, 0), (0, 0)),
        ((1, 5, 11, 9), (4, 5, 4, 3), (3, 1), (0, 2), (2, 1)),
        ((2, 1, 53), (8, 1, 10), (5,), (0,), (0,)),
    ]:
        window = Window(strides=strides, dilations=(1,) * len(strides), low=low, high=high)
        operands = table.floats(*image), table.floats(*kernel)
        table.add(f"conv{len(table.cases)}", lambda g, x, w, at=window: g.conv(x, w, at), None, *operands)
    compiled = Compiled(table.model(), tmp_path, BF16)
    forward = [each for each in instructions_of(compiled) if each.get("routine") == "conv"]
    assert [set(each["attributes"]["strides"]) for each in forward] == [{1}] * 3
    compiled.check(0.01)


def test_padding_is_exact_in_f32(tmp_path):
    assert_same_changes(Compiled(language_model(), tmp_path, steps=3), 1e-4)
