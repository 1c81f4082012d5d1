"""Fine-tunes Hugging Face's GPT-2, unchanged, as two stages of two shards, beside PyTorch on one device."""

import argparse
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import epl

TOLERANCE = 1e-4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai-community/gpt2", help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("--text", type=Path, help="by default, the language reference that comes with Python")
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--length", type=int, default=64)
    parser.add_argument("--save", type=Path, help="a folder for the trained model")
    options = parser.parse_args()

    text = options.text.read_text(encoding="utf-8") if options.text else topics["execmodel"] + topics["types"]
    tokens = torch.tensor(AutoTokenizer.from_pretrained(options.model)(text, verbose=False)["input_ids"])
    rows = tokens.unfold(0, options.length, options.length)[: (options.steps + 1) * options.batch_size]
    *batches, held_out = ({"input_ids": ids, "labels": ids} for ids in torch.split(rows, options.batch_size))

    # Without dropout, whose masks are not PyTorch's.
    model = AutoModelForCausalLM.from_pretrained(options.model, attn_pdrop=0.0, embd_pdrop=0.0, resid_pdrop=0.0)
    optimizer = torch.optim.AdamW(model.parameters(), 5e-5)
    epl.init({"pipeline.num_stages": 2, "split.device_count": 2, "pipeline.num_micro_batch": 2})
    trainer = epl.compile(model, batches[0], optimizer, clip_norm=1.0)

    differences = []

    def compare(what: str, ours: float, theirs: float) -> None:
        differences.append(abs(ours - theirs))
        print(f"{what}: EPL {ours:.6f}, PyTorch {theirs:.6f}")

    for batch, record in zip(batches, trainer.train(batches), strict=True):
        loss = model(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        compare(f"Step {record['step']}", record["loss"], loss.item())
    expected = model(**held_out).loss.item()

    model.load_state_dict(trainer.state_dict())
    with tempfile.TemporaryDirectory() as scratch:
        model.save_pretrained(options.save or scratch)
        loaded = AutoModelForCausalLM.from_pretrained(options.save or scratch)
        compare("Saved and loaded, on other text", loaded(**held_out).loss.item(), expected)
    print(f"Largest difference: {max(differences):.1e}")
    if not all(difference <= TOLERANCE for difference in differences):
        sys.exit(f"that is more than {TOLERANCE}")


if __name__ == "__main__":
    main()
