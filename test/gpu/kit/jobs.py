"""The kit's training jobs, in plain PyTorch. Each has an executable of its name."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import published
import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Layer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width))

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.mix(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mlp(self.mlp_norm(x))


class Gpt2(nn.Module):
    def __init__(self, layers: int, width: int, vocabulary: int, length: int) -> None:
        super().__init__()
        self.words = nn.Parameter(0.02 * torch.randn(vocabulary, width))
        self.places = nn.Parameter(0.01 * torch.randn(length, width))
        self.layers = nn.Sequential(*(Layer(width, width // 64) for _ in range(layers)), nn.LayerNorm(width))

    def forward(self, tokens: Tensor, labels: Tensor) -> Tensor:
        logits = F.linear(self.layers(F.embedding(tokens, self.words) + self.places), self.words)
        return F.cross_entropy(logits.flatten(0, 1), labels.flatten())

    def examples(self, count: int) -> dict[str, Tensor]:
        text = torch.randint(len(self.words), (count, len(self.places) + 1))
        return {"tokens": text[:, :-1].contiguous(), "labels": text[:, 1:].contiguous()}


class Convnet(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(
            *(nn.Conv2d(3, 16, 3, padding=1), nn.GELU(), nn.AvgPool2d(2)),
            *(nn.Conv2d(16, 32, 3, stride=2, groups=2), nn.GELU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(128, 10)),
        )

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(super().forward(images), labels)

    def examples(self, count: int) -> dict[str, Tensor]:
        return {"images": torch.randn(count, 3, 20, 20), "labels": torch.randint(10, (count,))}


@dataclass(frozen=True)
class Job:
    make: Callable[[], nn.Module]
    batch_size: int
    options: str = ""
    is_timed: bool = False
    # For the executable's `train`.
    flags: tuple[str, ...] = ()

    @property
    def has_several_ranks(self) -> bool:
        return "devices=" in self.options

    @property
    def clip_norm(self) -> float | None:
        return 1.0 if self.is_timed else None

    def optimizer(self, model: nn.Module, **flags: bool) -> torch.optim.Optimizer:
        """Plain SGD, unlike Adam and clipping, shows a gradient of the wrong size."""
        if self.is_timed:
            return torch.optim.AdamW(model.parameters(), 3e-4, **flags)
        return torch.optim.SGD(model.parameters(), 0.05)


def small_gpt2() -> Gpt2:
    """Longer than one block of attention."""
    return Gpt2(layers=2, width=128, vocabulary=211, length=300)


BF16 = "amp.level=O1 amp.dtype=bf16"
PIPELINE = "pipeline.num_stages=2 pipeline.num_micro_batch=4"
GRAPHS = ("--cuda-graphs",)
JOBS = {
    "gpt2-f32": Job(small_gpt2, 2),
    "gpt2-bf16": Job(small_gpt2, 2, BF16),
    "gpt2-f16": Job(small_gpt2, 2, "amp.level=O1 amp.loss_scale=128 gradient_checkpoint.type=auto"),
    "gpt2-offload": Job(small_gpt2, 2, "offload.level=v0 pipeline.num_micro_batch=2"),
    "convnet-f32": Job(Convnet, 8),
    "convnet-bf16": Job(Convnet, 8, BF16),
    # Several ranks, which share the one GPU.
    "gpt2-data": Job(small_gpt2, 2, "devices=2"),
    "gpt2-zero": Job(small_gpt2, 2, "devices=2 zero.level=v2"),
    "gpt2-split": Job(small_gpt2, 2, f"devices=2 split.device_count=2 {BF16}"),
    "gpt2-pipeline": Job(small_gpt2, 4, f"devices=2 {PIPELINE}"),
    "gpt2-pipeline-data": Job(small_gpt2, 8, f"devices=4 {PIPELINE}"),
    "gpt2-data-graphs": Job(small_gpt2, 2, "devices=2", flags=GRAPHS),
    "gpt2-pipeline-graphs": Job(small_gpt2, 4, f"devices=2 {PIPELINE}", flags=GRAPHS),
    "gpt2": Job(published.gpt2, 16, BF16, is_timed=True),
    "bert": Job(lambda: published.Bert(128), 128, BF16, is_timed=True),
    "vit": Job(published.vit, 128, BF16, is_timed=True),
    "resnet50": Job(published.resnet50, 128, BF16, is_timed=True),
    "llama": Job(published.llama, 4, BF16, is_timed=True),
}
TINY = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1}
REHEARSAL = {
    "convnet-pipeline-graphs": Job(Convnet, 4, f"devices=2 {PIPELINE}", flags=GRAPHS),
    "bert-tiny": Job(lambda: published.Bert(8, max_position_embeddings=8, **TINY), 2, BF16, is_timed=True),
}
