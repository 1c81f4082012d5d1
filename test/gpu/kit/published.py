"""Models of Transformers and torchvision, unchanged, each with its loss and with examples to train on."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

IMAGE_SHAPE, IMAGE_CLASSES = (3, 224, 224), 1000


def words(count: int, length: int, vocabulary: int) -> Tensor:
    """A few words are frequent, as in text, so that many tokens add to one row of the embedding's gradient."""
    return (vocabulary ** torch.rand(count, length)).long().clamp(max=vocabulary) - 1


class LanguageModel(nn.Module):
    def __init__(self, architecture: str, length: int, **settings: object) -> None:
        import transformers

        super().__init__()
        config = transformers.AutoConfig.for_model(architecture, use_cache=False, **settings)
        self.length, self.vocabulary = length, config.vocab_size
        self.inner = transformers.AutoModelForCausalLM.from_config(config)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.inner(tokens, labels=tokens).loss

    def examples(self, count: int) -> dict[str, Tensor]:
        return {"tokens": words(count, self.length, self.vocabulary)}


class Bert(nn.Module):
    """It classifies padded sentences, with dropout."""

    def __init__(self, length: int, **settings: object) -> None:
        import transformers

        super().__init__()
        config = transformers.AutoConfig.for_model("bert", **settings)
        self.length, self.vocabulary = length, config.vocab_size
        self.inner = transformers.AutoModelForSequenceClassification.from_config(config)

    def forward(self, tokens: Tensor, mask: Tensor, labels: Tensor) -> Tensor:
        return self.inner(tokens, attention_mask=mask, labels=labels).loss

    def examples(self, count: int) -> dict[str, Tensor]:
        padding = torch.randint(self.length // 2 + 1, (count, 1))
        is_real = torch.arange(self.length) + padding < self.length
        tokens = words(count, self.length, self.vocabulary).where(is_real, 0)
        return {"tokens": tokens, "mask": is_real.long(), "labels": torch.randint(2, (count,))}


class ImageClassifier(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        result = self.inner(images)
        return F.cross_entropy(result if isinstance(result, Tensor) else result.logits, labels)

    def examples(self, count: int) -> dict[str, Tensor]:
        return {"images": torch.randn(count, *IMAGE_SHAPE), "labels": torch.randint(IMAGE_CLASSES, (count,))}


def gpt2() -> LanguageModel:
    return LanguageModel("gpt2", 1024, **dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], 0.0))


def llama() -> LanguageModel:
    """Layers as wide as an 8B model's, with grouped keys."""
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8}
    return LanguageModel("llama", 4096, num_hidden_layers=4, max_position_embeddings=4096, **sizes)


def vit() -> ImageClassifier:
    import transformers

    config = transformers.AutoConfig.for_model("vit", num_labels=IMAGE_CLASSES)
    return ImageClassifier(transformers.AutoModelForImageClassification.from_config(config))


def resnet50() -> ImageClassifier:
    import torchvision

    return ImageClassifier(torchvision.models.resnet50(num_classes=IMAGE_CLASSES))
