"""Hugging Face's BERT, unchanged, as a pipeline of two stages with four micro-batches."""

import torch
from classifier import Examples
from parallel import train
from transformers import BertConfig, BertForSequenceClassification

import epl

TOPICS, WORDS_PER_TOPIC, LENGTH = 4, 25, 16
VOCABULARY = TOPICS * WORDS_PER_TOPIC


def sentences(count: int) -> Examples:
    """Half of a sentence's words come from its topic, and the others from anywhere. Lengths differ."""
    topic = torch.randint(TOPICS, (count, 1))
    on_topic = topic * WORDS_PER_TOPIC + torch.randint(WORDS_PER_TOPIC, (count, LENGTH))
    words = torch.where(torch.rand(count, LENGTH) < 0.5, on_topic, torch.randint(VOCABULARY, (count, LENGTH)))
    mask = (torch.arange(LENGTH) < torch.randint(LENGTH // 2, LENGTH + 1, (count, 1))).long()
    return {"input_ids": words, "attention_mask": mask, "labels": topic.flatten()}


def main() -> None:
    torch.manual_seed(0)
    epl.init(epl.Config({"pipeline.num_micro_batch": 4}))

    sizes = {"hidden_size": 64, "num_hidden_layers": 4, "num_attention_heads": 4, "intermediate_size": 128}
    config = BertConfig.from_dict(sizes | {"vocab_size": VOCABULARY, "num_labels": TOPICS})
    model = BertForSequenceClassification(config)  # type: ignore[no-untyped-call]

    # What runs before these layers is the first stage. The pooler, the classifier and the loss join the second.
    epl.annotate(model.bert.encoder.layer[2:], epl.replicate(1))

    train(model, sentences(4096), batch_size=32, steps=100, rate=1e-3)


if __name__ == "__main__":
    main()
