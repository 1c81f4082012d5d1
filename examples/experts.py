"""A mixture of experts on two devices. They divide the batch, except among the experts, of which each holds half."""

import torch
import torch.nn.functional as F
from classifier import Examples
from parallel import train
from torch import Tensor, nn

import epl

DEVICES, EXPERTS, CAPACITY = 2, 4, 8
VOCABULARY, LENGTH, WIDTH = 32, 16, 32


class Mixture(nn.Module):
    """Each token goes to its best expert, which takes up to CAPACITY tokens of a sequence."""

    def __init__(self) -> None:
        super().__init__()
        self.gate = nn.Linear(WIDTH, EXPERTS, bias=False)
        with epl.split(DEVICES):
            self.up = nn.Parameter(torch.randn(EXPERTS, WIDTH, 4 * WIDTH) / WIDTH**0.5)
            self.down = nn.Parameter(torch.randn(EXPERTS, 4 * WIDTH, WIDTH) / (4 * WIDTH) ** 0.5)

    def forward(self, x: Tensor) -> Tensor:
        # The indices are batch, token, expert, slot (c), width (d) and hidden width.
        scores = self.gate(x).softmax(-1)
        chosen = scores.argmax(-1, keepdim=True) == torch.arange(EXPERTS)
        slot = chosen.cumsum(1).unsqueeze(-1) - 1 == torch.arange(CAPACITY)
        dispatch = (chosen.unsqueeze(-1) & slot).to(x.dtype)
        inputs = torch.einsum("btec,btd->becd", dispatch, x)
        hidden = F.gelu(torch.einsum("becd,edh->bech", inputs, self.up))
        outputs = torch.einsum("bech,ehd->becd", hidden, self.down)
        return x + torch.einsum("btec,becd->btd", dispatch * scores.unsqueeze(-1), outputs)


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), Mixture(), Mixture(), nn.Linear(WIDTH, VOCABULARY))

    def forward(self, tokens: Tensor, tags: Tensor) -> Tensor:
        return F.cross_entropy(self.net(tokens).flatten(0, 1), tags.flatten())


def ciphertexts(count: int) -> Examples:
    """Each token's tag is what a fixed substitution makes of it."""
    tokens = torch.randint(VOCABULARY, (count, LENGTH))
    return {"tokens": tokens, "tags": torch.randperm(VOCABULARY)[tokens]}


def main() -> None:
    torch.manual_seed(0)
    epl.init(epl.Config({"cluster.colocate_split_and_replicate": True}))
    epl.set_default_strategy(epl.replicate(DEVICES))
    train(Tagger(), ciphertexts(2048), batch_size=32, steps=60, rate=3e-3)


if __name__ == "__main__":
    main()
