"""The examples that fine-tune pretrained models, on tiny stand-ins, so that nothing is downloaded."""

import importlib
import random
import re
import sys

import pytest
import torch
import transformers

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "a", "film", "plot", "the"]


@pytest.fixture
def run(examples, tmp_path, monkeypatch, capsys):
    def run(name, model, *flags):
        model.save_pretrained(tmp_path)
        transformers.BertTokenizer({word: number for number, word in enumerate(WORDS)}).save_pretrained(tmp_path)
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        monkeypatch.setattr(sys, "argv", [name, "--model", str(tmp_path), *map(str, flags)])
        importlib.import_module(name).main()
        return capsys.readouterr().out

    torch.manual_seed(0)
    return run


def test_bert_learns_which_word_matters(run, tmp_path):
    generator = random.Random(0)
    rows = [f"{' '.join(generator.choices(WORDS[7:], k=3))} {WORDS[6 - i % 2]},{i % 2}" for i in range(200)]
    (tmp_path / "reviews.csv").write_text("\n".join(["text,label", *rows]))
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    model = transformers.BertModel(transformers.BertConfig(vocab_size=len(WORDS), **sizes))
    flags = "--data", tmp_path / "reviews.csv", "--length", 8, "--rate", 3e-3, "--test-size", 41, "--steps", 100
    losses, metrics = run("bert_reviews", model, *flags).splitlines()
    first, *_, last = map(float, re.findall(r"\d\.\d+", losses))
    assert last < first / 4
    assert metrics == "auc 1.000  f1 1.000  precision 1.000  recall 1.000"


def test_gpt2_follows_pytorch(run):
    config = transformers.GPT2Config(vocab_size=len(WORDS), n_embd=32, n_layer=2, n_head=2, n_positions=8)
    assert run("gpt2_pipeline", transformers.GPT2LMHeadModel(config), "--length", 8).count("PyTorch") == 6
