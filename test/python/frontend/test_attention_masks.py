"""Masks as models spell them: what the compiler makes of each, and that its numbers stay PyTorch's."""

import copy
import math
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers as hf
from small_jobs import Job, export, sgd

from support import tools

BATCH, HEADS, LENGTH, WIDTH = 4, 2, 70, 4
LOWEST = torch.finfo(torch.float32).min


def ones():
    return torch.ones(LENGTH, LENGTH, dtype=torch.bool)


def rows():
    return torch.arange(LENGTH)[:, None]


def distance():
    return torch.arange(LENGTH) - rows()


def keys(x):
    return x[:, None, None, :]


def queries(x):
    return x[:, None, :, None]


def same(x):
    return queries(x) == keys(x)


def additive(visible, hidden=-math.inf):
    return torch.where(visible, 0.0, hidden)


RUNS = torch.arange(LENGTH) // 24
LITERALS = {"band": ones().tril(2).triu(-9), "blocks": additive((RUNS[:, None] == RUNS) & ones().tril())}
LITERALS["noise"] = torch.rand(LENGTH, LENGTH, generator=torch.Generator().manual_seed(0)) < 0.5

# A function of the padding mask and the document numbers, and the structure that it must become.
SPELLINGS = {
    "all true": (lambda pad, doc: (rows() >= 0).expand(-1, LENGTH), ""),
    "zeros": (lambda pad, doc: torch.zeros(LENGTH, LENGTH), ""),
    "tril": (lambda pad, doc: ones().tril(), "causal"),
    "not triu": (lambda pad, doc: ~ones().triu(1), "causal"),
    "triu of infinities": (lambda pad, doc: torch.full((LENGTH, LENGTH), -math.inf).triu(1), "causal"),
    "log": (lambda pad, doc: ones().float().tril().log(), "causal"),
    "cropped": (lambda pad, doc: torch.ones(1, 1, 99, 99).tril()[:, :, 5:75, 3:73] != 0, "right 2"),
    "transposed": (lambda pad, doc: ones().tril().T, "left 0"),
    "strictly earlier": (lambda pad, doc: distance() < 0, "causal right -1"),
    "sliding": (lambda pad, doc: (distance() <= 0) & (torch.arange(LENGTH) > rows() - 8), "causal left 7"),
    "both ways": (lambda pad, doc: distance().abs() <= 5, "left 5 right 5"),
    "lowest": (lambda pad, doc: (1 - ones().tril().float()) * LOWEST, "causal"),
    "padding": (lambda pad, doc: keys(pad).bool(), "segments"),
    "filled": (lambda pad, doc: torch.zeros(BATCH, 1, 1, LENGTH).masked_fill(keys(pad) == 0, -math.inf), "segments"),
    "padding both sides": (lambda pad, doc: queries(pad.bool()) & keys(pad.bool()), "segments"),
    "product": (lambda pad, doc: (ones().long().tril() * keys(pad)) != 0, "causal segments"),
    "sum": (lambda pad, doc: additive(ones().tril()) + additive(keys(pad) > 0), "causal segments"),
    "documents": (lambda pad, doc: same(doc) & ones().tril() & keys(pad).bool(), "causal segments"),
    "lowest documents": (lambda pad, doc: additive(same(doc), LOWEST), "segments"),
    "chunks": (lambda pad, doc: rows() // 16 == torch.arange(LENGTH) // 16, "segments"),
    "literal band": (lambda pad, doc: LITERALS["band"], "bias"),
    "literal blocks": (lambda pad, doc: LITERALS["blocks"], "bias"),
    "alibi": (lambda pad, doc: (distance() * 0.125).masked_fill(distance() > 0, -math.inf), "causal bias"),
    "two numberings": (lambda pad, doc: same(doc) & same(pad), "segments bias"),
    # No band or segments describe these.
    "dilated": (lambda pad, doc: distance() % 2 == 0, "bias"),
    "prefix": (lambda pad, doc: ones().tril() | (torch.arange(LENGTH) < 9), "bias"),
    "finite": (lambda pad, doc: additive(ones().tril(), -3.0), "bias"),
    "literal noise": (lambda pad, doc: LITERALS["noise"] | (distance().abs() > 60), "bias"),
    # A row of nothing but the lowest float attends evenly, to later keys too.
    "lowest padding": (lambda pad, doc: additive(ones().tril() & keys(pad).bool(), LOWEST), "bias"),
}


def padding(length=LENGTH):
    """On the right, on the left, none and a hole."""
    mask = torch.ones(BATCH, length, dtype=torch.long)
    mask[0, length // 2 :] = mask[1, : length // 2] = mask[3, 3:7] = 0
    return mask


def structures(local):
    """For each attention of the training step, its scale and what describes its mask."""
    found = re.findall(r"nn\.attention %.*? scale (\S+)(.*?) [:{]", local.read_text().split("epl.function eval")[0])
    assert found
    return [(float(scale), " ".join(re.sub(r"%\S+", "", rest).split())) for scale, rest in found]


def assert_step(folder, model, batch, layout, tolerance=2e-5):
    """Compiles the export for the CPU, and compares the step of each weight with PyTorch's."""
    local = tools.parallelize(folder / "model.mlir", folder / "local.mlir", layout)
    data = {name: column.numpy() for name, column in batch.items()}
    _, saved = tools.train(tools.translate(local, folder / "model"), folder / "weights.safetensors", data)
    twin = copy.deepcopy(model)
    twin(**batch).backward()
    sgd(twin).step()
    for name, weight in twin.named_parameters():
        np.testing.assert_allclose(saved[name], weight.detach(), rtol=tolerance, atol=tolerance, err_msg=name)
    return local


def test_each_spelling_becomes_its_structure_and_keeps_its_numbers(tmp_path):
    def forward(self, x, pad, doc):
        loss = 0
        for number, (name, (spell, _)) in enumerate(SPELLINGS.items()):
            q, k, v = (x * self.gains[name]).unbind(1)
            mask, scale = spell(pad, doc), (number + 1) / 64
            if name == "lowest padding":
                # PyTorch's fused gradient takes each probability of such a row for 1.
                q, k, v = q.detach(), k.detach(), v.detach()
            out = F.scaled_dot_product_attention(q, k, v, mask, scale=scale)
            loss = loss + (out * (x * self.gains[name])[:, 0]).sum() / 16
        return loss

    gains = torch.nn.ParameterDict({name: torch.randn(3, 1, LENGTH, WIDTH) for name in SPELLINGS})
    model = Job(forward, gains=gains)
    documents = (torch.rand(BATCH, LENGTH) < 0.05).cumsum(1)
    batch = {"x": torch.randn(BATCH, 3, HEADS, LENGTH, WIDTH), "pad": padding(), "doc": documents}
    export(model, tmp_path, batch)
    found = dict(structures(assert_step(tmp_path, model, batch, "devices=2")))
    assert {name: found[(number + 1) / 64] for number, name in enumerate(SPELLINGS)} == {
        name: structure for name, (_, structure) in SPELLINGS.items()
    }


def test_multihead_attention_merges_its_two_masks(tmp_path):
    def forward(self, x, pad):
        future = torch.nn.Transformer.generate_square_subsequent_mask(LENGTH)
        hidden = additive(pad != 0)
        return self.net(x, x, x, key_padding_mask=hidden, attn_mask=future, need_weights=False)[0].square().mean()

    model = Job(forward, net=torch.nn.MultiheadAttention(8, HEADS, batch_first=True))
    batch = {"x": torch.randn(BATCH, LENGTH, 8), "pad": padding()}
    export(model, tmp_path, batch)
    assert [structure for _, structure in structures(assert_step(tmp_path, model, batch, ""))] == ["causal segments"]


SIZES = {"vocab_size": 23, "hidden_size": 32, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4}
DECODER = SIZES | {"num_key_value_heads": 2, "use_cache": False}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
NETS = {
    "gpt2": lambda: hf.GPT2LMHeadModel(
        hf.GPT2Config(vocab_size=23, n_embd=32, n_layer=1, n_head=4, attn_pdrop=0.0, use_cache=False)
    ),
    "llama": lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**DECODER)),
    "mistral": lambda: hf.MistralForCausalLM(hf.MistralConfig(**DECODER, sliding_window=9)),
    "bert": lambda: hf.BertForMaskedLM(hf.BertConfig(**SIZES, **NO_DROPOUT)),
}
PIPELINE = "pipeline.num_stages=2 pipeline.num_micro_batch=2"


@pytest.mark.parametrize(
    ("net", "column", "structure", "layout"),
    [
        ("gpt2", None, "causal", None),
        ("llama", None, "causal", None),
        ("bert", None, "", None),
        ("bert", "attention_mask", "segments", PIPELINE),
        ("llama", "position_ids", "causal segments", f"devices=4 {PIPELINE} zero.level=v2"),
        ("mistral", "attention_mask", "causal left 8 segments", "split.device_count=2 gradient_checkpoint.type=auto"),
    ],
)
def test_transformers_store_and_send_no_square(tmp_path, net, column, structure, layout):
    model = Job(lambda self, **batch: self.net(**batch, labels=batch["input_ids"]).loss, net=NETS[net]())
    positions = torch.stack([torch.arange(LENGTH) % period for period in (9, 33, 50, LENGTH)])
    batch = {"input_ids": torch.randint(23, (BATCH, LENGTH))}
    if column:
        batch[column] = padding() if column == "attention_mask" else positions
    export(model, tmp_path, batch)
    if layout:
        local = assert_step(tmp_path, model, batch, layout)
    else:
        local = tools.parallelize(tmp_path / "model.mlir", tmp_path / "local.mlir")
    assert {found for _, found in structures(local)} == {structure}
    assert f"{LENGTH}x{LENGTH}x" not in local.read_text()

    if net in ("llama", "mistral"):
        program = tools.run("epl-translate", local, "--target=cpu", "--emit=exec")
        calls = [line for line in program.splitlines() if "has_segments" in line]
        heads = [re.findall(rf"memref<\d+x(\d+)x{LENGTH}x8x", line)[:3] for line in calls]
        assert heads and all(int(q) == 2 * int(k) == 2 * int(v) for q, k, v in heads), "keys must not be repeated"
