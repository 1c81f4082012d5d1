"""A small attention model, and checks of the trainer on batches of varying shape that both targets run."""

import copy

import pytest
import torch
import torch.nn.functional as F

import epl

VOCAB, WIDTH, POSITIONS = 19, 16, 40


class Decoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        nn = torch.nn
        self.tokens, self.positions = nn.Embedding(VOCAB, WIDTH), nn.Embedding(POSITIONS, WIDTH)
        self.mix, self.up = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, 2 * WIDTH)
        self.down, self.head = nn.Linear(2 * WIDTH, WIDTH), nn.Linear(WIDTH, VOCAB)

    def forward(self, ids, labels):
        x = self.tokens(ids) + self.positions(torch.arange(ids.shape[1]))
        heads = self.mix(x).unflatten(2, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2)
        logits = self.head(x + self.down(self.up(x).tanh())).float()
        return {"loss": F.cross_entropy(logits.flatten(0, 1), labels.flatten()), "logits": logits}


def text(rows, length):
    return {name: torch.randint(VOCAB, (rows, length)) for name in ("ids", "labels")}


def sgd(model):
    return torch.optim.SGD([each for each in model.parameters() if each.requires_grad], 0.3, momentum=0.9)


def check_steps(trainer, twin, batches, tolerance=1e-5):
    """Returns the shapes that the first column was computed at."""
    optimizer, records = sgd(twin), trainer.train(batches, progress=False)
    for record, batch in zip(records, batches, strict=True):
        optimizer.zero_grad()
        loss = twin(**batch)["loss"]
        loss.backward()
        optimizer.step()
        assert record["loss"] == pytest.approx(loss.item(), rel=tolerance)
    got = {name: each.to(twin.state_dict()[name].dtype) for name, each in trainer.state_dict().items()}
    torch.testing.assert_close(got, dict(twin.state_dict()), rtol=10 * tolerance, atol=tolerance)
    return [record["shapes"][next(iter(batch))] for record, batch in zip(records, batches, strict=True)]


def check_lengths(config, **options):
    torch.manual_seed(0)
    epl.init(config)
    model = Decoder()
    twin, batches = copy.deepcopy(model), [text(4, 7), text(4, 20), text(3, 5), text(4, 17), text(1, 30)]
    with epl.compile(model, batches[0], sgd(model), drop_last=False, cache=False, threads=1, **options) as trainer:
        assert check_steps(trainer, twin, batches) == [(4, 7), (4, 32), (4, 7), (4, 32), (4, 32)]
        with torch.no_grad():
            outputs = [twin(**batch) for batch in batches]
        counts = torch.tensor([batch["ids"].numel() for batch in batches])
        expected = (torch.stack([each["loss"] for each in outputs]) * counts).sum() / counts.sum()
        assert trainer.evaluate(batches, progress=False)["loss"] == pytest.approx(expected.item(), rel=1e-5)
        logits = trainer.predict([{"ids": batch["ids"]} for batch in batches], progress=False)["logits"]
        filled = [F.pad(each["logits"], (0, 0, 0, 30 - each["logits"].shape[1])) for each in outputs]
        torch.testing.assert_close(logits, torch.cat(filled), rtol=1e-4, atol=1e-4)


class Adapted(torch.nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base, self.scale = base, torch.nn.Parameter(torch.ones(base.out_features))

    def forward(self, x):
        y = self.base(x)
        return (y * self.scale).to(y.dtype)


def frozen_decoder(dtype=torch.bfloat16):
    torch.manual_seed(0)
    model = Decoder().to(dtype).requires_grad_(False)
    model.mix = Adapted(model.mix)
    return model


def check_frozen(config, dtype=torch.bfloat16, **options):
    epl.init(config)
    model = frozen_decoder(dtype)
    batches = [text(4, 7), text(4, 7), text(4, 12)]
    with epl.compile(model, batches[0], sgd(model), cache=False, threads=1, **options) as trainer:
        check_steps(trainer, copy.deepcopy(model).float(), batches, 5e-3)
        assert torch.equal(trainer.state_dict()["head.weight"], model.head.weight)
