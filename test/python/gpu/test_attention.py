"""Attention's three algorithms on the emulator, against the interpreter and PyTorch."""

import copy
import json
import re

import numpy as np
import pytest
import torch
import transformers as hf
from numerics.cases.table import Table

import epl
from gpu.emulation import Compiled
from support import tools

BF16 = "amp.level=O1 amp.dtype=bf16 amp.loss_scale=16"
F16 = "amp.level=O1 amp.dtype=f16 amp.loss_scale=16"


def runs(*lengths):
    """Segment numbers that differ only beyond 32 bits."""
    return np.repeat(np.arange(len(lengths)) << 32, lengths)


def add_case(table, queries, keys, width, *, batch=1, heads=2, group=1, value_width=None, **mask):
    """Heads lie token by token. `biased` also hides rows in both ways, and `segments` has a row for each head."""
    bias = np.where(table.mask(1, 2, queries, keys), table.floats(1, 2, queries, keys), np.float32(-np.inf))
    bias[0, 0, 3], bias[0, 1, 5] = -np.inf, np.finfo(np.float32).min

    def attend(g, *qkv):
        options = dict(mask)
        if options.pop("biased", False):
            options["bias"] = g.constant(bias)
        if options.pop("drops", False):
            options["dropout"] = (0.25, g.key(1), g.constant(np.array([[5, 1, 8, 2][:heads]])))
        if "segments" in options:
            options["segments"] = [g.constant(np.stack(side)[None]) for side in options["segments"]]
        q, k, v = (g.transpose(x, (0, 2, 1, 3)) for x in qkv)
        if group > 1:
            k, v = (g.broadcast(x, (batch, heads // group, group, *x.shape[2:]), (0, 1, 3, 4)) for x in (k, v))
            k, v = (g.reshape(x, (batch, heads, *x.shape[3:])) for x in (k, v))
        return g.attention(q, k, v, width**-0.5, **options)

    shapes = [(queries, heads, width), (keys, heads // group, width), (keys, heads // group, value_width or width)]
    table.add(f"case{len(table.cases)}", attend, None, *(table.floats(batch, *shape) for shape in shapes))


def compile_cases(folder, options, cases, flags=()):
    table = Table()
    for *sizes, mask in cases:
        add_case(table, *sizes, **mask)
    return Compiled(table.model(), folder, options, flags)


def calls_of(local, *flags):
    manifest = json.loads(tools.run("epl-translate", local, "--target=cuda", "--emit=manifest", *flags))
    steps = [each for stage in manifest["stages"] for each in stage["functions"]["train"]["instructions"]]
    return [each for each in steps if each.get("routine", "").startswith("attention")]


def algorithms_of(local, *flags):
    return {call["attributes"]["algorithm"] for call in calls_of(local, *flags)}


def assert_gradients(compiled, tolerance):
    _, saved = compiled.train()
    for name, array in saved.items():
        # A weight has moved by its gradient.
        moved, expected = (each - compiled.model.weights[name] for each in (array, compiled.expected[name]))
        np.testing.assert_allclose(moved, expected, atol=tolerance * np.abs(expected).max(), err_msg=name)


PACKED = [runs(70, 3, 77), runs(150)]
# Padding on the left and on the right, and a hole. No query has the padding's number.
PADDED = [runs(20)] * 2, [(np.arange(200) < 70) | (np.arange(200) > 140), np.arange(200) % 50 == 7]
MASKS = [
    (150, 150, {"causal": True}),
    (150, 150, {"causal": True, "segments": (PACKED, PACKED), "group": 2}),
    (20, 200, {"segments": (PADDED[0], [side.astype(np.int64) for side in PADDED[1]]), "drops": True}),
    (200, 140, {"left": 37, "right": 5, "group": 2, "drops": True}),
    (9, 70, {"causal": True, "right": -2, "biased": True, "drops": True}),
]
FUSED = {
    64: (F16, [(t, s, 64, mask) for t, s, mask in MASKS] + [(70, 130, 40, {"biased": True})]),
    128: (BF16, [(100, 70, 128, {"causal": True, "biased": True, "drops": True}), (64, 33, 104, {"group": 2})]),
    32: (BF16, [(70, 70, 8, {"left": 3, "value_width": 24}), (150, 150, 32, MASKS[1][2])]),
    96: (F16, [(70, 45, 80, {"heads": 4, "group": 2, "batch": 2, "left": 40})]),
    256: (F16, [(35, 70, 256, {"right": 40, "drops": True}), (20, 20, 192, {"value_width": 128, "group": 2})]),
}  # fmt: skip


@pytest.mark.parametrize("width", FUSED)
def test_fused_kernels(tmp_path, monkeypatch, width):
    options, cases = FUSED[width]
    compiled = compile_cases(tmp_path, f"{options} attention.cudnn=false", cases)
    monkeypatch.setenv("EMULATED_FAULT", "transpose")  # which would spoil any matmul through cuBLAS
    for order in ("forward", "reverse"):
        monkeypatch.setenv("EMULATED_ORDER", order)
        assert_gradients(compiled, 5e-3 if options == F16 else 2e-2)
    assert set(re.findall(r"\.entry eplKeyGrad_b?f16x(\d+)", compiled.ptx)) == {str(width)}


def test_unfused_blocks(tmp_path):
    """The last case has more queries than a block, and a second block whose keys start late."""
    cases = [(t, s, 5, mask) for t, s, mask in MASKS] + [(300, 300, 4, {"left": 20, "causal": True, "drops": True})]
    compiled = compile_cases(tmp_path, "", cases)
    assert algorithms_of(compiled.local) == {"unfused"}
    assert_gradients(compiled, 2e-5)


@pytest.fixture(scope="module")
def by_cudnn(tmp_path_factory):
    cases = [
        (70, 70, 64, {"causal": True, "batch": 2, "heads": 4, "group": 2}),
        (9, 33, 80, {"heads": 1}),
        # Their gradients take two examples and then one, and half the heads of one example.
        (6, 256, 8, {"batch": 5, "heads": 32}),
        (6, 200, 8, {"heads": 128, "group": 2}),
    ]
    return compile_cases(tmp_path_factory.mktemp("cudnn"), BF16, cases)


def test_cudnn_takes_some_heads_at_a_time(by_cudnn):
    calls = calls_of(by_cudnn.local)
    assert {call["attributes"]["algorithm"] for call in calls} == {"cudnn"}
    at_once = [call["attributes"]["heads_at_once"] for call in calls if call["routine"] == "attention_grad"]
    assert sorted(at_once) == [1, 8, 64, 64]
    assert "eplAttend" not in by_cudnn.ptx
    assert_gradients(by_cudnn, 2e-2)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("no-attention", "cuDNN refused this attention: no engine takes"),
        ("large-workspace", "cuDNN wants 1099511627776"),
    ],
)
def test_a_refusal_gives_the_reason_and_the_way_out(by_cudnn, monkeypatch, fault, reason):
    monkeypatch.setenv("EMULATED_FAULT", fault)
    with pytest.raises(tools.ToolError, match=f"{reason}.*attention.cudnn=false"):
        by_cudnn.train()


def test_turing_has_no_tensor_core_attention(by_cudnn):
    assert algorithms_of(by_cudnn.local, "--arch=sm_75,sm_90") == {"unfused"}


class Decoder(torch.nn.Module):
    """Heads of 64, in groups of two."""

    def __init__(self):
        super().__init__()
        sizes = {"vocab_size": 24, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "head_dim": 64}
        heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
        self.net = hf.LlamaForCausalLM(hf.LlamaConfig(**sizes, **heads, initializer_range=0.2, use_cache=False))

    def forward(self, input_ids, attention_mask=None):
        return self.net(input_ids=input_ids, attention_mask=attention_mask, labels=input_ids).loss


@pytest.mark.parametrize(
    ("algorithm", "layout"),
    [
        ("fused", "split.device_count=2 pipeline.num_stages=2 pipeline.num_micro_batch=2"),
        ("fused", "devices=2 zero.level=v2 gradient_checkpoint.type=auto"),
        ("cudnn", "devices=8 split.device_count=2 pipeline.num_stages=2 pipeline.num_micro_batch=2 zero.level=v1"),
    ],
)
def test_a_decoder_trains_like_pytorch_under_each_layout(tmp_path, algorithm, layout):
    epl.init()
    torch.manual_seed(0)
    model, batch = Decoder(), {"input_ids": torch.randint(24, (4, 20))}
    if algorithm == "fused":
        batch["attention_mask"] = (torch.arange(20) >= torch.tensor([[0], [3], [11], [0]])).long()
    epl.export(model, batch, torch.optim.SGD(model.parameters(), 1.0), tmp_path)
    local = tools.parallelize(tmp_path / "model.mlir", tmp_path / "local.mlir", f"{layout} {F16}")
    for call in calls_of(local):
        q, k = (each["shape"][1] for each in call["inputs"][:2])
        assert (call["attributes"]["algorithm"], q) == (algorithm, 2 * k)

    data = {name: column.numpy() for name, column in batch.items()}
    executable = tools.translate(local, tmp_path / "model", "--arch=sm_90")
    _, saved = tools.train(executable, tmp_path / "weights.safetensors", data)
    twin = copy.deepcopy(model).double()
    twin(**batch).backward()
    for name, weight in twin.named_parameters():
        moved = weight.detach().numpy() - saved[name]
        np.testing.assert_allclose(moved, weight.grad, atol=1e-2 * weight.grad.abs().max().item(), err_msg=name)
