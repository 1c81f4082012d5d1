"""The proof that padding changes nothing. What it accepts is checked against PyTorch on the unpadded batch."""

import pytest
import torch
import torch.nn.functional as F
import transformers as hf

import epl
from epl.pytorch.export import Exporter
from epl.trainer.examples import Example
from epl.trainer.proofs import Prover
from epl.trainer.shapes import padded, shapes_of

VOCAB = 23
SIZES = {
    "vocab_size": VOCAB,
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


def text(rows, length, left=False):
    ids = torch.randint(3, VOCAB, (rows, length))
    mask = (torch.arange(length) < length - torch.arange(rows)[:, None] % 3).long()
    mask = mask.flip(1) if left else mask
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


def unmasked(rows, length):
    return {name: text(rows, length)["input_ids"] for name in ("input_ids", "labels")}


def classified(rows, length):
    return text(rows, length) | {"labels": torch.arange(rows) % 2}


def pairs(rows, length):
    return text(rows, length) | {"labels": text(rows, 2 * length + 1)["labels"]}


def llama(**options):
    return hf.LlamaForCausalLM(hf.LlamaConfig(**SIZES, num_key_value_heads=1, use_cache=False, **options))


def bert(kind, **options):
    return kind(hf.BertConfig(**SIZES, hidden_dropout_prob=0, attention_probs_dropout_prob=0, **options))


def t5():
    sizes = {
        "vocab_size": VOCAB,
        "d_model": 8,
        "d_kv": 4,
        "d_ff": 8,
        "num_layers": 1,
        "num_heads": 2,
        "dropout_rate": 0.0,
    }
    return hf.T5ForConditionalGeneration(hf.T5Config(**sizes, decoder_start_token_id=0, use_cache=False))


class Head(torch.nn.Module):
    def __init__(self, loss):
        super().__init__()
        self.embedding, self.loss = torch.nn.Embedding(VOCAB, VOCAB), loss

    def forward(self, input_ids, attention_mask, labels):
        return {"loss": self.loss(self.embedding(input_ids), attention_mask, labels)}


def entropy(x, labels, **options):
    return F.cross_entropy(x.flatten(0, 1), labels.flatten(), **options)


def head(loss):
    return lambda: Head(loss)


def pooled(x, mask, labels):
    return F.cross_entropy((x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True), labels)


def balanced(x, weights, labels):
    """As the balancing loss of a mixture of experts counts each one's tokens."""
    counts = torch.zeros(VOCAB).scatter_add(0, x.argmax(2).flatten(), weights.flatten().float())
    return entropy(x * counts, labels)


SAFE = {
    "causal, padded on the left": (llama, lambda *shape: text(*shape, left=True)),
    "causal without a mask": (llama, unmasked),
    "eager attention": (lambda: llama(attn_implementation="eager"), text),
    "all of BERT's positions": (lambda: bert(hf.BertForSequenceClassification, max_position_embeddings=12), classified),
    "each row's last token": (
        lambda: hf.LlamaForSequenceClassification(hf.LlamaConfig(**SIZES, pad_token_id=1, use_cache=False)),
        classified,
    ),
    "two lengths": (t5, pairs),
    "a masked mean": (head(pooled), classified),
    "a count of labelled tokens": (head(lambda x, mask, labels: balanced(x, labels != -100, labels)), text),
}
UNSAFE = {
    "no mask": (lambda: bert(hf.BertForMaskedLM), unmasked),
    "a query that sees no key": (lambda: llama(attn_implementation="eager"), lambda *shape: text(*shape, left=True)),
    "a plain mean": (head(lambda x, mask, labels: x.mean()), text),
    "a count of all tokens": (head(lambda x, mask, labels: balanced(x, mask + 1, labels)), text),
    "a plain sum": (head(lambda x, mask, labels: x.sum()), text),
    "the length as a number": (head(lambda x, mask, labels: entropy(x, labels) / x.shape[1]), text),
    "a branch on the length": (head(lambda x, mask, labels: entropy(x.tanh() if x.shape[1] > 9 else x, labels)), text),
    "the last token": (head(lambda x, mask, labels: F.cross_entropy(x[:, -1], labels)), classified),
    "a reversal": (head(lambda x, mask, labels: entropy(x.flip(1), labels)), text),
    "a rotation": (head(lambda x, mask, labels: entropy(x.roll(1, 1), labels)), text),
    "a softmax over positions": (head(lambda x, mask, labels: entropy(x.softmax(1), labels)), text),
    "the next token's features": (head(lambda x, mask, labels: entropy(F.pad(x, (0, 0, 0, 1))[:, 1:], labels)), text),
    "a root of padding": (head(lambda x, mask, labels: entropy((x.exp() * mask[..., None]).sqrt(), labels)), text),
}


def padding_for(model, small, large):
    epl.init()
    exporter = Exporter(model, large, torch.optim.SGD(model.parameters(), 0.1), None, None, None, None)
    example = Example(model, large)
    prover, graphs, shapes = Prover(exporter, example), exporter.trace(large, None), shapes_of(example.arrays)
    prover.remember(shapes, graphs)
    return prover.padding_for("train", {name: each.numpy() for name, each in small.items()}, shapes, graphs)


def loss_and_gradients(model, batch):
    loss = model(**batch)["loss"]
    return loss, torch.autograd.grad(loss, list(model.parameters()), allow_unused=True)


@pytest.mark.parametrize("case", SAFE)
def test_what_is_proved_has_the_gradients_of_the_unpadded_batch(case):
    torch.manual_seed(0)
    make, batch = SAFE[case]
    model, small, large = make(), batch(3, 7), batch(4, 12)
    padding = padding_for(model, small, large)
    assert padding
    columns = {name: each.numpy() for name, each in small.items()}
    columns = padded(columns, {name: tuple(each.shape) for name, each in large.items()}, padding.values, True)
    got = loss_and_gradients(model, {name: torch.from_numpy(each) for name, each in columns.items()})
    torch.testing.assert_close(got, loss_and_gradients(model, small))


@pytest.mark.parametrize("case", UNSAFE)
def test_what_padding_would_change_is_not_proved(case):
    make, batch = UNSAFE[case]
    assert padding_for(make(), batch(4, 7), batch(4, 12)) is None
