"""Mixed precision against `torch.autocast`, and the model's own regions and casts."""

import copy
import re

import pytest
import torch
import torch.nn.functional as F
import transformers as hf
from torch import nn

import epl
from support import tools
from support.interpreter import interpret

SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
SIZES |= {"initializer_range": 0.2}
STILL = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


def text(length, start=None):
    ids = torch.randint(61, (1, length))
    return {"input_ids": ids, "labels": ids} | ({"position_ids": torch.arange(length)[None] + start} if start else {})


def images():
    return {"pixel_values": torch.randn(16, 3, 16, 16), "labels": torch.randint(2, (16,))}


FAMILIES = {
    "llama": lambda: (hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=61, **SIZES)), text(2048, start=30_000)),
    "gpt2": lambda: (
        hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=61, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, **SIZES)),
        text(1024),
    ),
    "bert": lambda: (hf.BertForMaskedLM(hf.BertConfig(vocab_size=61, **SIZES, **STILL)), text(512)),
    "vit": lambda: (hf.ViTForImageClassification(hf.ViTConfig(image_size=16, patch_size=2, **SIZES)), images()),
    "resnet": lambda: (
        hf.ResNetForImageClassification(hf.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1])),
        images(),
    ),
}


def gradient(model, batch, autocast=False):
    model = copy.deepcopy(model)
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        loss = model(**batch)["loss"]
    loss.backward()
    return torch.cat([each.grad.flatten() for each in model.parameters()])


@pytest.mark.parametrize("family", FAMILIES)
def test_the_error_is_within_twice_that_of_autocast(family):
    torch.manual_seed(0)
    model, batch = FAMILIES[family]()
    epl.init(epl.Config({"amp.level": "O1", "amp.dtype": "bf16"}))
    with epl.compile(model, batch, torch.optim.SGD(model.parameters(), 1.0), cache=False, threads=1) as trainer:
        trainer.train([batch], progress=False)
        state = trainer.state_dict()
    got = torch.cat([(each.detach() - state[name]).flatten() for name, each in model.named_parameters()])
    exact = gradient(model, batch)
    assert 1e-4 * exact.norm() < (got - exact).norm() < 2 * (gradient(model, batch, autocast=True) - exact).norm()


class Regions(nn.Module):
    """Each product has a width of its own, by which the test finds it and its gradients."""

    def __init__(self):
        super().__init__()
        self.usual, self.exact, self.brain, self.wide = nn.Linear(4, 10), *(nn.Linear(10, n) for n in (14, 18, 22))
        self.register_buffer("table", torch.randn(4, 26))

    def forward(self, x):
        hidden = self.usual(x).tanh()
        with torch.autocast("cuda", enabled=False):
            parts = [hidden @ self.exact.weight.T]
        with torch.autocast("cpu", torch.bfloat16):
            parts.append(self.brain(hidden).float())
        parts += [F.linear(hidden.double(), self.wide.weight.double()).float(), x @ self.table]
        return {"loss": sum(part.half().float().square().mean() for part in parts)}


@pytest.mark.filterwarnings("ignore:float64 is computed in float32")
@pytest.mark.parametrize(
    ("options", "usual"),
    [
        ("", "f32"),
        ("amp.level=O1 amp.loss_scale=8 devices=2 pipeline.num_micro_batch=2 gradient_checkpoint.type=auto", "f16"),
    ],
)
def test_regions_and_casts_fix_the_type_of_a_product(options, usual, tmp_path):
    torch.manual_seed(0)
    epl.init()
    model, batch = Regions(), {"x": torch.randn(12, 4)}
    epl.export(model, batch, torch.optim.SGD(model.parameters(), 1.0), tmp_path)
    local = tools.parallelize(tmp_path / "model.mlir", tmp_path / "local.mlir", options)
    found = set()
    for element, rest in re.findall(r"nn\.contract .* : \(tensor<[\dx]+(\w+)>(.*)", local.read_text()):
        found.add((max(map(int, re.findall(r"(\d+)x", rest))) if re.search("14x|18x|22x|26x", rest) else None, element))
    assert {(14, "f32"), (18, "bf16"), (22, "f32"), (26, "f32"), (None, usual)} <= found
    assert len({width for width, _ in found if width}) == len([width for width, _ in found if width])
    results = interpret(local, tmp_path / "weights.safetensors", {"x": batch["x"].numpy()})
    model(**batch)["loss"].backward()
    for name in ("usual", "exact", "brain", "wide"):
        expected = getattr(model, name).weight.grad
        assert (torch.tensor(results[f"gradient/{name}.weight"]) - expected).norm() < 0.01 * expected.norm()


class Rounding(nn.Linear):
    def forward(self, x):
        return {"loss": super().forward(x).double().sum(), "half": x.half().float(), "brain": x.bfloat16().float()}


def test_a_cast_rounds_and_float64_is_warned_of():
    epl.init()
    model, batch = Rounding(4, 2), {"x": torch.tensor([[1.0001, 7e4, 1e-3, -0.3]])}
    with pytest.warns(UserWarning, match="float64 is computed in float32"):
        trainer = epl.compile(model, batch, torch.optim.SGD(model.parameters(), 1.0), cache=False, threads=1)
    expected = {name: each for name, each in model(**batch).items() if name != "loss"}
    torch.testing.assert_close(trainer.predict(batch, progress=False), expected, rtol=0, atol=0)
