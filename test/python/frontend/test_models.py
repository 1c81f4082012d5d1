"""Whole models from other libraries, unchanged, against PyTorch."""

import re

import pytest
import torch
import torch.nn.functional as F
import torchvision
import transformers
from small_jobs import Job, assert_trains_like_pytorch

SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 24}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


def _gpt2():
    rates = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    config = transformers.GPT2Config(vocab_size=23, n_embd=16, n_layer=1, n_head=2, n_positions=8, **rates)
    return transformers.GPT2LMHeadModel(config)


LANGUAGE_MODELS = {
    "bert": lambda: transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=23, **SIZES, **NO_DROPOUT)),
    "gpt2": _gpt2,
    "llama": lambda: transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=23, num_key_value_heads=2, **SIZES)
    ),
}


@pytest.mark.parametrize("name", LANGUAGE_MODELS)
def test_language_model(name, tmp_path):
    mask = (torch.arange(7) < torch.tensor([[7], [3], [5]])).long()
    ids = torch.randint(1, 23, (3, 7)) * mask
    batch = {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}
    # These models round their logits or statistics to float32, even in float64.
    text = assert_trains_like_pytorch(LANGUAGE_MODELS[name](), batch, tmp_path, tolerance=1e-5)
    assert 'epl.output "logits"' in text
    assert "nn.attention" in text
    assert not re.search(r"nn\.gather.*xi1>", text), "the mask must keep its batch dimension"


def test_vision_transformer(tmp_path):
    config = transformers.ViTConfig(image_size=8, patch_size=4, num_labels=3, **SIZES)
    batch = {"pixel_values": torch.randn(2, 3, 8, 8), "labels": torch.tensor([2, 0])}
    assert_trains_like_pytorch(transformers.ViTForImageClassification(config), batch, tmp_path)


def _resnet():
    net = torchvision.models.resnet18(num_classes=3)
    net.layer3, net.layer4, net.fc = torch.nn.Identity(), torch.nn.Identity(), torch.nn.Linear(128, 3)
    return net


def _mobilenet_v3():
    block = torchvision.models.mobilenetv3.InvertedResidualConfig
    blocks = [block(8, 3, 8, 8, True, "RE", 1, 1, 1.0), block(8, 5, 16, 8, True, "HS", 2, 1, 1.0)]
    return torchvision.models.MobileNetV3(blocks, 16, num_classes=3, dropout=0.0)


IMAGE_MODELS = {
    "resnet": _resnet,
    "mobilenet_v2": lambda: torchvision.models.MobileNetV2(3, 0.25, [[1, 16, 1, 1], [2, 24, 2, 2]], dropout=0.0),
    "mobilenet_v3": _mobilenet_v3,
}


@pytest.mark.parametrize("name", IMAGE_MODELS)
def test_image_model(name, tmp_path):
    model = Job(lambda self, x, label: F.cross_entropy(self.net(x), label), net=IMAGE_MODELS[name]())
    batch = {"x": torch.randn(3, 3, 16, 16), "label": torch.tensor([2, 0, 1])}
    assert_trains_like_pytorch(model, batch, tmp_path, steps=1, tolerance=1e-5)


def test_pytorchs_own_layers(tmp_path):
    def forward(self, x, padding):
        states, _ = self.recurrent(self.encoder(x, src_key_padding_mask=padding))
        return states.square().mean()

    encoder = torch.nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, batch_first=True)
    model = Job(forward, encoder=encoder, recurrent=torch.nn.LSTM(4, 3, batch_first=True))
    batch = {"x": torch.randn(2, 3, 4), "padding": torch.tensor([[False, False, True], [False] * 3])}
    assert_trains_like_pytorch(model, batch, tmp_path)
