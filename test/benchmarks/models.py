"""The training jobs that are timed. Each comes in a full size and a small one."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
import transformers
from torch import nn


@dataclass
class Job:
    model: nn.Module
    batch: dict[str, torch.Tensor]
    clip_norm: float | None = None

    def optimizer(self, **options):
        return torch.optim.AdamW(self.model.parameters(), 1e-4, **options)


class Transformer(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, tokens, mask, labels):
        return self.net(input_ids=tokens, attention_mask=mask, labels=labels).loss


class Decoder(Transformer):
    def forward(self, tokens):
        return self.net(input_ids=tokens, labels=tokens).loss


class Convnet(nn.Module):
    def __init__(self, channels, hidden):
        super().__init__()
        self.first = nn.Conv2d(1, channels, 5, padding=2)
        self.second = nn.Conv2d(channels, 2 * channels, 5, padding=2)
        self.head = nn.Sequential(
            nn.Linear(2 * channels * 7 * 7, hidden), nn.ReLU(), nn.Dropout(0.4), nn.Linear(hidden, 10)
        )

    def forward(self, images, labels):
        for conv in (self.first, self.second):
            images = F.max_pool2d(conv(images).relu(), 2)
        return F.cross_entropy(self.head(images.flatten(1)), labels)


def _text(vocabulary, length):
    """Eight sequences, of which the last is full and the first is about half padding."""
    mask = torch.arange(length) < torch.linspace(length // 2, length, 8).unsqueeze(1)
    return {"tokens": torch.randint(vocabulary, mask.shape), "mask": mask.long()}


def bert(small, layers=6):
    layers, width, vocabulary, length = (2, 128, 500, 16) if small else (layers, 768, 30522, 128)
    config = transformers.BertConfig(
        num_hidden_layers=layers,
        hidden_size=width,
        num_attention_heads=width // 64,
        intermediate_size=4 * width,
        vocab_size=vocabulary,
    )
    batch = _text(vocabulary, length) | {"labels": torch.randint(2, (8,))}
    return Job(Transformer(transformers.BertForSequenceClassification(config)), batch)


def gpt2(small, layers=6):
    layers, width, vocabulary, length = (2, 128, 500, 16) if small else (layers, 384, 8192, 256)
    sizes = {"n_layer": layers, "n_embd": width, "n_head": width // 64, "n_positions": length, "vocab_size": vocabulary}
    no_dropout = dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], 0.0)
    config = transformers.GPT2Config(**sizes, **no_dropout, use_cache=False)
    batch = _text(vocabulary, length)
    batch["labels"] = torch.where(batch["mask"] == 1, batch["tokens"], -100)
    return Job(Transformer(transformers.GPT2LMHeadModel(config)), batch, clip_norm=1.0)


def mixtral(small, layers=4):
    layers, width, vocabulary, length = (1, 128, 500, 16) if small else (layers, 384, 8192, 256)
    config = transformers.MixtralConfig(
        num_hidden_layers=layers,
        hidden_size=width,
        intermediate_size=2 * width,
        num_attention_heads=width // 64,
        num_key_value_heads=2,
        num_local_experts=8,
        vocab_size=vocabulary,
        use_cache=False,
    )
    return Job(Decoder(transformers.MixtralForCausalLM(config)), {"tokens": torch.randint(vocabulary, (8, length))})


def convnet(small):
    channels, hidden, examples = (4, 32, 16) if small else (32, 1024, 128)
    batch = {"images": torch.rand(examples, 1, 28, 28), "labels": torch.randint(10, (examples,))}
    return Job(Convnet(channels, hidden), batch)


def _on_meta(architecture, examples, length, **sizes):
    """Without any weights or data."""
    config = architecture.config_class(num_key_value_heads=8, max_position_embeddings=length, use_cache=False, **sizes)
    with torch.device("meta"):
        tokens = torch.zeros(examples, length, dtype=torch.int64)
        return Job(Decoder(architecture(config)), {"tokens": tokens}, clip_norm=1.0)


def llama_70b(examples, length):
    sizes = {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80, "num_attention_heads": 64}
    return _on_meta(transformers.LlamaForCausalLM, examples, length, vocab_size=128256, **sizes)


def llama_8b(examples, length):
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32}
    return _on_meta(transformers.LlamaForCausalLM, examples, length, vocab_size=128256, **sizes)


def mixtral_8x22b(examples, length):
    sizes = {"hidden_size": 6144, "intermediate_size": 16384, "num_hidden_layers": 56, "num_attention_heads": 48}
    return _on_meta(transformers.MixtralForCausalLM, examples, length, vocab_size=32768, num_local_experts=8, **sizes)


MODELS = {"bert": bert, "gpt2": gpt2, "mixtral": mixtral, "convnet": convnet}


def make_job(name, small=False, **sizes):
    """The same weights and batch in every process."""
    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    return MODELS[name](small, **sizes)
