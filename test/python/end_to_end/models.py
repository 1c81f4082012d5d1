"""Tiny models of several kinds, with data. Each returns the loss and its logits."""

import torch
import torch.nn.functional as F
import transformers
from torch import nn

BATCH, VOCABULARY, LENGTH = 6, 37, 9


class Language(nn.Module):
    """A Hugging Face model, with the loss taken outside it, where float64 is not rounded."""

    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, ids, mask, labels):
        logits = self.net(input_ids=ids, attention_mask=mask).logits
        return {"loss": F.cross_entropy(logits.flatten(0, 1), labels.flatten()), "logits": logits}

    @staticmethod
    def data(rows):
        """Lengths differ, so each rank has another number of real tokens."""
        mask = (torch.arange(LENGTH) < torch.randint(2, LENGTH + 1, (rows, 1))).long()
        ids, labels = torch.randint(1, VOCABULARY, (2, rows, LENGTH))
        return {"ids": ids * mask, "mask": mask, "labels": labels.masked_fill(mask == 0, -100)}


def bert(dropout=0.0):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 40}
    rates = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    config = transformers.BertConfig(
        vocab_size=VOCABULARY, max_position_embeddings=12, initializer_range=0.2, **sizes, **rates
    )
    return Language(transformers.BertForMaskedLM(config))


def gpt2():
    sizes = {"n_embd": 24, "n_layer": 2, "n_head": 3, "n_positions": LENGTH}
    rates = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    config = transformers.GPT2Config(vocab_size=VOCABULARY, initializer_range=0.2, use_cache=False, **sizes, **rates)
    return Language(transformers.GPT2LMHeadModel(config))


class ConvNet(nn.Module):
    """Batch norm's statistics span all ranks."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(2, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU())
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=2, bias=False), nn.BatchNorm2d(8))
        self.head = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(8, 4, 2, stride=2), nn.Flatten(), nn.Linear(16, 5))

    def forward(self, image, labels):
        features = self.stem(image)
        logits = self.head(F.relu(features + self.block(features)))
        return {"loss": F.cross_entropy(logits, labels), "logits": logits}

    @staticmethod
    def data(rows):
        return {"image": torch.randn(rows, 2, 10, 8), "labels": torch.randint(5, (rows,))}


class Experts(nn.Module):
    """Each token takes its two best experts. The balancing loss multiplies two means over the whole batch."""

    def __init__(self):
        super().__init__()
        self.router = nn.Linear(8, 4)
        self.up = nn.Parameter(torch.randn(4, 8, 12) / 3)
        self.down = nn.Parameter(torch.randn(4, 12, 5) / 3)

    def forward(self, tokens, labels):
        scores = self.router(tokens).softmax(-1)
        chosen = F.one_hot(scores.topk(2).indices, 4).sum(-2).to(scores.dtype)
        hidden = F.silu(torch.einsum("btd,edh->ebth", tokens, self.up))
        outputs = torch.bmm(hidden.flatten(1, 2), self.down).unflatten(1, tokens.shape[:2])
        logits = torch.einsum("ebtc,bte->bc", outputs, scores * chosen)
        balance = (chosen.mean((0, 1)) * scores.mean((0, 1))).sum()
        return {"loss": F.cross_entropy(logits, labels) + balance, "logits": logits}

    @staticmethod
    def data(rows):
        return {"tokens": torch.randn(rows, 3, 8), "labels": torch.randint(5, (rows,))}
