"""Runs docs/fine-tuning.md, with a tiny bf16 model in the place of the pretrained one."""

import importlib
import re
import shlex
import sys
from pathlib import Path

import peft
import pytest
import torch
import transformers

ROOT = Path(__file__).parents[3]
PAGE = (ROOT / "docs/fine-tuning.md").read_text()
NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORDS = "[PAD] [UNK] [CLS] [SEP] [MASK] user assistant is odd an even number a the it what of . ? ,".split()


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


@pytest.fixture
def base(tmp_path, monkeypatch):
    torch.manual_seed(0)
    folder = tmp_path / "base"
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=len(WORDS), tie_word_embeddings=True, **sizes)
    transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    tokenizer = transformers.BertTokenizer(
        {word: number for number, word in enumerate(WORDS)}, model_input_names=["input_ids", "attention_mask"]
    )
    tokenizer.chat_template = "{% for each in messages %}{{ each.role }} {{ each.content }} {% endfor %}"
    tokenizer.save_pretrained(folder)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return folder


@pytest.fixture
def run(monkeypatch):
    def run(*words):
        monkeypatch.setattr(sys, "argv", ["finetune.py", *map(str, words)])
        importlib.import_module("finetune").main()

    return run


def test_the_commands_give_a_model_and_an_adapter(base, run, capsys):
    for command in re.findall(r"^tools/dev run python examples/finetune.py (.*)", PAGE, re.MULTILINE):
        run(*shlex.split(command.replace(NAME, str(base))), "--length=16", "--rate=0.03", "--target=cpu")
        assert re.search(r"step 2/2  loss \d\.\d+  [\d,]+ tokens/s", capsys.readouterr().err)
    tokenizer = transformers.AutoTokenizer.from_pretrained("tuned")
    ids = tokenizer("user what is a thing ? assistant", add_special_tokens=False, return_tensors="pt")["input_ids"]
    before = load(base)(ids, labels=ids).loss
    for tuned in (load("tuned"), peft.PeftModel.from_pretrained(load(base), "adapter")):
        assert tuned.dtype == torch.bfloat16
        assert tuned(ids, labels=ids).loss < before - 0.01


def test_the_script_saves_what_it_has_trained(base):
    names = {}
    exec(PAGE.partition("```python\n")[2].partition("```")[0].replace(NAME, str(base)), names)
    assert [each["step"] for each in names["history"] if "eval_loss" in each] == [5, 10]
    loss = load("tuned").float()(**next(iter(names["held_out"]))).loss.item()
    assert loss == pytest.approx(names["history"][-1]["eval_loss"], rel=2e-3)
    assert names["history"][-1]["eval_loss"] < names["history"][4]["eval_loss"]


def test_bad_data_is_named_with_its_line(base, run):
    for content, words in [
        ('{"text": "a is"}\n\n{"text": 3}\n', r"data\.jsonl:3: a line must be an object with 'text'"),
        ('{"text": "a\n', r"data\.jsonl:1: Unterminated string"),
        (" \n", "has no text to train on"),
    ]:
        Path("data.jsonl").write_text(content)
        with pytest.raises(SystemExit, match=words):
            run(base, "data.jsonl")
